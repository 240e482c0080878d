"""Times the conversion of TensorFlow models against tf2onnx: whole processes, taking turns.

    python scripts/benchmark_tensorflow.py MODEL... --tf2onnx-python PYTHON [--repeat N]

Each MODEL is a frozen graph or a SavedModel folder. PYTHON is the interpreter of an environment with tf2onnx and
TensorFlow. Neither tool checks accuracy here. The table gives medians, and tf2onnx's cost as a multiple of ours.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CONVERT_MODEL, Cost, measure, median

# In a process of its own: a child starts with its parent's memory, which must therefore stay small.
_BOUNDARY = """
import sys
from converter import frontend
model = frontend.load(sys.argv[1], frontend.ImportOptions())
for names in ([value.name for value in model.graph.inputs], model.output_names):
    print(",".join(name if ":" in name else name + ":0" for name in names))
"""


def commands(model: Path, python: Path) -> dict[str, list[object]]:
    """Each still lacks the path of its output. tf2onnx must be told a frozen graph's inputs and outputs."""
    source: list[object] = ["--saved-model", model]
    if not model.is_dir():
        inputs, outputs = subprocess.check_output([sys.executable, "-c", _BOUNDARY, model], text=True).splitlines()
        source = ["--graphdef", model, "--inputs", inputs, "--outputs", outputs]
    return {
        "tf2onnx": [python, "-m", "tf2onnx.convert", *source, "--opset", 18, "--output"],
        "to ONNX": [CONVERT_MODEL, model, "--no-check", "--emit", "onnx", "-o"],
        "to HLIR": [CONVERT_MODEL, model, "--no-check", "-o"],
    }


def costs(model: Path, python: Path, repeat: int) -> dict[str, Cost]:
    tools = commands(model, python)
    found: dict[str, list[Cost]] = {name: [] for name in tools}
    for _ in range(1 + repeat):
        for name, command in tools.items():
            with tempfile.TemporaryDirectory() as scratch:
                found[name].append(measure([*command, Path(scratch, "out")]))
    # The first round fills the caches of the file system and of Python's byte code.
    return {name: median(runs[1:]) for name, runs in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--tf2onnx-python", type=Path, required=True)
    parser.add_argument("--repeat", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | tf2onnx | ScopeFuse | | Time ratio | Memory ratio |\n|---|---|---|---|---|---|")
    for model in arguments.models:
        found = costs(model, arguments.tf2onnx_python, arguments.repeat)
        peer = found.pop("tf2onnx")
        for target, cost in found.items():
            ratios = f"{peer.seconds / cost.seconds:.1f} | {peer.megabytes / cost.megabytes:.1f}"
            print(f"| {model.stem} | {peer} | {target} | {cost} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
