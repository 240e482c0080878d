"""What native kernels gain: on single ops, in attention's memory, and on batches of small matrices.

    python scripts/benchmark_kernels.py [--part ops|memory|gemm] [--threads N] [--repeat N]

The contenders take turns in rounds, so that a change in the machine's load touches all of them. Times are medians.
"""

import argparse
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from measure import CONVERT_MODEL, measure

from converter.runtime.npz import write_tensors

ATTENTION = """<ir_version: 10, opset_import: ["": 23]>
attend (float[1, 4, n, 64] x) => (float[1, 4, n, 64] y) { y = Attention(x, x, x) }"""
LENGTHS = (2048, 4096, 8192, 16384, 32768)
LONGEST_WITHOUT_KERNELS = 8192
# The shapes of the input and of the weights, and nodes that keep the shape, so that they can follow themselves.
OPS = {
    "Attention": ((2, 6, 1500, 64), (), "{y} = Attention({x}, {x}, {x})"),
    "Layer norm": ((256, 384), (384,), "{y} = LayerNormalization({x}, {w}, {w})"),
    "Rotary embedding, after a transpose": (
        (1, 48, 48, 64),
        (1, 48, 32),
        "{x}_heads = Transpose<perm=[0, 2, 1, 3]>({x}) {y} = RotaryEmbedding({x}_heads, {w}, {w})",
    ),
    "Dense layer": ((256, 768), (768, 768), "{y} = MatMul({x}, {w})"),
    "Convolution, 3 by 3": ((2, 128, 28, 28), (128, 128, 3, 3), "{y} = Conv<pads=[1, 1, 1, 1]>({x}, {w})"),
    "Depthwise, 3 by 3": ((2, 144, 56, 56), (144, 1, 3, 3), "{y} = Conv<pads=[1, 1, 1, 1], group=144>({x}, {w})"),
    "Depthwise, 7 by 7": ((2, 192, 28, 28), (192, 1, 7, 7), "{y} = Conv<pads=[3, 3, 3, 3], group=192>({x}, {w})"),
}
CHAINED, ROUNDS = 4, 3
# Workers spin for a while after a run, which would take cores from the next contender.
SETTLING_SECONDS = 0.2


def convert(model: Path, folder: Path) -> None:
    measure([CONVERT_MODEL, "convert", model, "-o", folder, "--no-check"])


def milliseconds(contenders: Mapping[str, Callable[[], object]], repeat: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            time.sleep(SETTLING_SECONDS)
            run()
            times[name] += timeit.repeat(run, number=1, repeat=repeat)
    return {name: statistics.median(each) * 1e3 for name, each in times.items()}


def ops(arguments: argparse.Namespace) -> None:
    print("| Op | Input | With, ms | Without, ms | Gain |\n|---|---|---:|---:|---:|")
    for name, (shape, *_) in OPS.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            fast, slow = (each / CHAINED for each in pool.submit(op_times, name, arguments).result().values())
        print(f"| {name} | {' by '.join(map(str, shape))} | {fast:.2f} | {slow:.2f} | {slow / fast:.2f} |", flush=True)


def op_times(name: str, arguments: argparse.Namespace) -> dict[str, float]:
    import onnx

    from converter.runtime import Executor, Program, keep_freed_memory

    keep_freed_memory()
    (shape, weights, node), random = OPS[name], np.random.default_rng(0)
    nodes = " ".join(node.format(x=f"x{n}", w=f"w{n}", y=f"x{n + 1}") for n in range(CHAINED))
    graph = f"chain (float{list(shape)} x0) => (float{list(shape)} x{CHAINED}) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> {graph}')
    for n in range(CHAINED):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(weights, np.float32), f"w{n}"))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, Path(scratch, "chain.onnx"))
        convert(Path(scratch, "chain.onnx"), Path(scratch, "out"))
        program = Program.from_folder(Path(scratch, "out"))
        native, plain = (Executor(program.compile(resource=arguments.threads, kernels=on)) for on in (True, False))
        assert native.program.native_kernels, f"no kernel takes {name}"
        feeds = [random.standard_normal(shape, np.float32)]
        return milliseconds(
            {"with": lambda: native.run(feeds), "without": lambda: plain.run(feeds)}, 3 * arguments.repeat
        )


def memory(arguments: argparse.Namespace) -> None:
    """The peak of a whole `convert-model run`, with its libraries, the compiler and the kernel's probe."""
    import onnx

    print("| Sequence | Peak with kernels, MB | Without, MB |\n|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch:
        model, folder, inputs = (Path(scratch, name) for name in ("attention.onnx", "out", "in.npz"))
        onnx.save(onnx.parser.parse_model(ATTENTION), model)
        convert(model, folder)
        run = [CONVERT_MODEL, "run", folder, "--inputs", inputs, "--resource", arguments.threads]
        for length in LENGTHS:
            write_tensors(inputs, {"x": np.random.default_rng(0).standard_normal((1, 4, length, 64), np.float32)})
            without = f"{measure([*run, '--no-kernels']).megabytes:,.0f}" if length <= LONGEST_WITHOUT_KERNELS else ""
            print(f"| {length:,} | {measure(run).megabytes:,.0f} | {without} |", flush=True)


def gemm(arguments: argparse.Namespace) -> None:
    from converter import kernel

    a, b, ours, theirs = np.random.default_rng(0).standard_normal((4, 10_000, 16, 16), np.float32)
    recipe = kernel.small_batched_gemm(kernel.f32, 16, 16, 16)
    contenders = {
        f"The recipe, {arguments.threads} threads": lambda: recipe(1, a, b, 0, ours, threads=arguments.threads),
        "The recipe, one thread": lambda: recipe(1, a, b, 0, ours, threads=1),
        "numpy.matmul": lambda: np.matmul(a, b, out=theirs),
    }
    print("| 10,000 products of 16 by 16, float32 | ms |\n|---|---:|")
    for name, taken in milliseconds(contenders, 10 * arguments.repeat).items():
        print(f"| {name} | {taken:.2f} |")
    np.testing.assert_allclose(ours, theirs, 0, 1e-5)


def main() -> None:
    # Memory comes first, since a child's peak starts from that of this process.
    parts = {part.__name__: part for part in (memory, gemm, ops)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", action="append", choices=parts, help="all by default; may be repeated")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeat", type=int, default=4, help=f"timed runs in each of {ROUNDS} rounds")
    arguments = parser.parse_args()
    for name, part in parts.items():
        if name in (arguments.part or parts):
            part(arguments)
            print()


if __name__ == "__main__":
    main()
