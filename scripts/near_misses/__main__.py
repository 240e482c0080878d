"""Converts seeded look-alikes of the fused blocks, and reports each wrong number and traceback.

python -m scripts.near_misses [--count 50000] [--first 0] [--layers] [--show]

Every ninth is written as HLIR and run on XLA, the others as ONNX and run on onnxruntime.
"""

import argparse
import sys
import traceback
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from .trial import NearMiss, Outcome, format_for, trial


def _summary(tally: Counter[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in tally.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--layers", action="store_true", help="only the seeds of whole layers")
    parser.add_argument("--show", action="store_true", help="print the model of each fault")
    options = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.count):
        case, emit = NearMiss(seed), format_for(seed)
        if options.layers and not case.enable:
            continue
        with TemporaryDirectory() as folder:
            try:
                verdict, fault = trial(case, Path(folder), emit)
            except Exception:
                verdict, fault = Outcome("wrong", traceback.format_exc(limit=-3))
        tally[verdict] += 1
        if fault:
            print(f"seed {seed}, {emit}, {case.dtype.__name__}: {fault}", flush=True)
            if options.show:
                print(onnx.printer.to_text(case.model()))
        if tally.total() % 5000 == 0:
            print(f"up to seed {seed}: {_summary(tally)}", flush=True)
    print(_summary(tally))
    return int(tally["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
