"""Converts seeded look-alikes of the fused blocks, and reports each wrong number and traceback.

python -m scripts.near_misses [--count 50000] [--first 0] [--layers] [--show]

Every eleventh is written as HLIR and run on XLA, the others as ONNX and run on onnxruntime.
"""

import argparse
import sys
import traceback
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from .trial import NearMiss, fault, format_for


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
                found = fault(case, Path(folder), emit)
            except Exception:
                found = traceback.format_exc(limit=-3)
        tally["not run by onnxruntime" if found is None else "wrong" if found else "right"] += 1
        if found:
            print(f"seed {seed}, {emit}, {case.dtype.__name__}: {found}", flush=True)
            if options.show:
                print(onnx.printer.to_text(case.model()))
    print(", ".join(f"{count} {verdict}" for verdict, count in tally.items()))
    return int(tally["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
