"""Latency of the fused ONNX model against the original, both on onnxruntime at full optimisation.

    python scripts/benchmark_fused_onnx.py MODEL.onnx ... [--repeat N]

Each model has its inputs beside it, as NAME.inputs.npz. The two take turns. A ratio above 1 means that fusing lost.
"""

import argparse
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import onnxruntime
from measure import CONVERT_MODEL, measure

from converter.runtime.npz import read_tensors


def latencies(model: Path, repeat: int) -> list[float]:
    """The median seconds of the original and of the fused model."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    # A session that has just run would otherwise keep the cores from the other.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    given = read_tensors(model.with_suffix(".inputs.npz"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "out")
        measure([CONVERT_MODEL, model, "-o", folder, "--emit", "onnx", "--no-check"])
        sessions = [onnxruntime.InferenceSession(path, settings) for path in (model, folder / "model.onnx")]
        feeds = {each.name: given[each.name] for each in sessions[0].get_inputs()}
        runs = [partial(session.run, None, feeds) for session in sessions]
        _warm_up, *rounds = ([timeit.timeit(run, number=1) for run in runs] for _ in range(repeat + 1))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--repeat", type=int, default=5)
    args = parser.parse_args()
    print("| Model | Original, ms | Fused, ms | Ratio |\n|---|---:|---:|---:|")
    ratios = []
    for model in args.models:
        original, fused = latencies(model, args.repeat)
        ratios.append(fused / original)
        print(f"| {model.stem} | {original * 1e3:.0f} | {fused * 1e3:.0f} | {ratios[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
