"""Times the built-in passes on chains of layers, to show that their cost is in proportion to the graph.

python scripts/benchmark_matching.py [--nodes 10000] [--repeat 3]
"""

import argparse
import gc
import sys
import time

import numpy as np

from converter import dims
from converter.fusion import fuse
from converter.graph import op
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model
from converter.scope import load_passes

MOST_RATIO = 12
NODES_PER_LAYER = 16


def chain(layers: int, *, named: bool) -> Model:
    """Each layer is a layer norm, a product, a GELU and a residual sum."""
    with GraphBuilder() as builder:
        x = builder.input("x", np.float32, (dims.symbol("batch"), 16))
        for index in range(layers):
            with builder.at((f"layer.{index}", "norm") if named else ()):
                centred = x - op.ReduceMean(x, [1])
                normal = centred / op.Sqrt(op.ReduceMean(centred * centred, [1]) + 1e-5)
                normal = normal * np.full(16, 2 + index, np.float32) + np.full(16, 1 + index, np.float32)
            with builder.at((f"layer.{index}", "mlp") if named else ()):
                hidden = normal @ np.eye(16, dtype=np.float32)
                x = x + hidden * (op.Erf(hidden / 2**0.5) + 1) * 0.5
        return Model(builder.finish([x]), ["y"])


def seconds(nodes: int, *, named: bool) -> float:
    """Processor time, which other work on the machine disturbs less than the clock's."""
    layers = nodes // NODES_PER_LAYER
    model, passes = chain(layers, named=named), load_passes()
    gc.collect()
    start = time.process_time()
    log = fuse(model, passes)
    elapsed = time.process_time() - start
    if log.counts() != {"layer_norm": layers, "gelu": layers}:
        sys.exit(f"expected {layers} layer norms and GELUs, found {dict(log.counts())}")
    return elapsed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller graph")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    seconds(NODES_PER_LAYER, named=True)  # Pays for the imports.
    ratios = []
    for named in (True, False):
        sizes = options.nodes, 10 * options.nodes
        small, large = (min(seconds(size, named=named) for _ in range(options.repeat)) for size in sizes)
        ratios.append(large / small)
        kind = "named" if named else "nameless"
        print(f"{kind}: {sizes[0]} nodes {small:.2f} s, {sizes[1]} nodes {large:.2f} s, ratio {ratios[-1]:.1f}")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
