"""Times whole conversions, ours and two of onnxruntime's in turn, and prints the ratios as a Markdown table.

    python scripts/benchmark_conversion.py MODEL.onnx ... [--rounds 3] [--peer-python PYTHON]

The transformers optimiser needs sympy, and is slower to start where PyTorch is installed.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from measure import CONVERT_MODEL, Cost, measure, median

SESSION = """
import sys, onnxruntime as ort
settings = ort.SessionOptions()
settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
settings.optimized_model_filepath = sys.argv[2]
ort.InferenceSession(sys.argv[1], settings)
"""
TRANSFORMERS = """
import sys
from onnxruntime.transformers import optimizer
optimizer.optimize_model(sys.argv[1], sys.argv[3], opt_level=0).save_model_to_file(sys.argv[2])
"""
# That optimiser must be told the architecture.
MODEL_TYPES = {"gpt2": "gpt2", "smollm": "gpt2", "t5": "t5", "vit": "vit", "whisper": "bart"}


def cost_of(tool: str, model: Path, peer_python: str) -> Cost:
    model_type = next((kind for word, kind in MODEL_TYPES.items() if word in model.stem), "bert")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.onnx")
        commands: dict[str, list[object]] = {
            "ours": [CONVERT_MODEL, model, "-o", out.with_suffix(""), "--no-check"],
            "session": [peer_python, "-c", SESSION, model, out],
            "transformers": [peer_python, "-c", TRANSFORMERS, model, out, model_type],
        }
        return measure(commands[tool])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peers", nargs="+", choices=["session", "transformers"], default=["session", "transformers"])
    args = parser.parse_args()

    print(f"| Model | ScopeFuse | {' | '.join(f'{peer} optimiser | its time / ours' for peer in args.peers)} |")
    print("|---" * (2 + 2 * len(args.peers)) + "|")
    ratios: dict[str, list[float]] = {peer: [] for peer in args.peers}
    for model in args.models:
        rounds = [[cost_of(tool, model, args.peer_python) for tool in ("ours", *ratios)] for _ in range(args.rounds)]
        ours, *theirs = map(median, zip(*rounds, strict=True))
        cells = []
        for found, cost in zip(ratios.values(), theirs, strict=True):
            found.append(cost.seconds / ours.seconds)
            cells.append(f"{cost} | {found[-1]:.2f}")
        print(f"| {model.stem} | {ours} | {' | '.join(cells)} |", flush=True)
    means = (f"| {statistics.geometric_mean(found):.2f}" for found in ratios.values())
    print(f"| geometric mean | | {' | '.join(means)} |")
    print(f"\nconvert-model --help: {median([measure([CONVERT_MODEL, '--help']) for _ in range(5)])}")


if __name__ == "__main__":
    main()
