"""Times a mixture of experts that computes every expert for every token, as it is and as `hlir.moe`.

python -m scripts.benchmark_layers [--tokens 1 64 512] [--experts 32] [--top-k 4] [--width 512] [--threads 1]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import converter
from converter.runtime import Executor, Program

DENSE = """<ir_version: 10, opset_import: ["": 20]>
experts (float[tokens, {width}] x) => (float[tokens, {width}] y) <int64[1] k = {{{top_k}}}, int64[1] first = {{0}}> {{
    logits = MatMul(x, router)  scores = Softmax(logits)  best, choices = TopK(scores, k)
    shape = Shape(scores)  zeros = ConstantOfShape(shape)  weights = ScatterElements<axis = 1>(zeros, choices, best)
    g = MatMul(x, gate)  s = Sigmoid(g)  a = Mul(g, s)  u = MatMul(x, up)  h = Mul(a, u)  results = MatMul(h, down)
    rows = Transpose(weights)  last = Constant<value_ints = [2]>()  shares = Unsqueeze(rows, last)
    weighted = Mul(results, shares)  y = ReduceSum<keepdims = 0>(weighted, first)
}}"""

Run = Callable[[dict[str, np.ndarray]], Any]


def write_model(path: Path, experts: int, top_k: int, width: int) -> None:
    model = onnx.parser.parse_model(DENSE.format(width=width, top_k=top_k))
    shapes = {"router": (width, experts), **dict.fromkeys(("gate", "up", "down"), (experts, width, width))}
    for seed, (name, shape) in enumerate(shapes.items()):
        weight = np.random.default_rng(seed).standard_normal(shape, np.float32) / np.float32(width**0.5)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    onnx.save(model, path)


def on_onnxruntime(path: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)[0]


def runners(source: Path, threads: int) -> dict[str, Run]:
    def converted(name: str, **options: Any) -> Path:
        conversion = converter.convert(source, source.with_name(name), check=False, **options)
        assert ("moe" in conversion.fusion_counts) == ("enable" in options)
        return source.with_name(name)

    def on_xla(folder: Path) -> Run:
        executor = Executor(Program.from_folder(folder).compile())
        return lambda feeds: executor.run(feeds)["y"]

    standard, contrib = (
        converted(f"onnx_{contrib_ops}", enable="moe", emit="onnx", contrib_ops=contrib_ops) / "model.onnx"
        for contrib_ops in (False, True)
    )
    return {
        "onnxruntime, dense": on_onnxruntime(source, threads),
        "onnxruntime, hlir.moe": on_onnxruntime(standard, threads),
        "onnxruntime, --contrib-ops": on_onnxruntime(contrib, threads),
        "XLA, dense": on_xla(converted("dense")),
        "XLA, hlir.moe": on_xla(converted("fused", enable="moe")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 64, 512])
    for name, default in (("experts", 32), ("top-k", 4), ("width", 512), ("threads", 1), ("repeat", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_model(source := Path(folder, "model.onnx"), options.experts, options.top_k, options.width)
        runs = runners(source, options.threads)
        for tokens in options.tokens:
            feeds = {"x": np.random.default_rng(9).standard_normal((tokens, options.width), np.float32)}
            expected = runs["onnxruntime, dense"](feeds)
            for name, run in runs.items():
                np.testing.assert_allclose(run(feeds), expected, atol=1e-4)
                times = []
                for _ in range(options.repeat):
                    start = time.process_time()
                    run(feeds)
                    times.append(time.process_time() - start)
                print(f"{tokens:5} tokens  {name:28} {statistics.median(times) * 1000:8.1f} ms of CPU time")


if __name__ == "__main__":
    main()
