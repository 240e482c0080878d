"""Converts one near miss with the check off, and compares the written files with onnxruntime."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import converter
from converter.graph.evaluate import open_session
from converter.runtime import Executor, Program

from .layers import LAYERS
from .mutations import MUTATIONS
from .spelling import BLOCKS, Speller, batch_norm, masked_attention

Feeds = dict[str, np.ndarray]

_TOLERANCES = {np.float16: 2e-2, np.float32: 1e-4, np.float64: 1e-4}
"""Of the largest result. Constants were rounded to float32 at best, so float64 gets no less."""
_INPUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ordinary": lambda x: x,
    "around 12": lambda x: x + 12,
    "wide": lambda x: x * 30,
    "far below 0": lambda x: -100 - np.abs(x) * 1000,
    "tiny": lambda x: x * 1e-4,
    "zero": np.zeros_like,
}


class NearMiss:
    """A block in some spelling, type and opset, after up to two changes. Every fourth seed gives a whole layer."""

    def __init__(self, seed: int) -> None:
        self.speller = s = Speller(seed)
        self.dtype = s.random.choice([np.float32] if s.is_half else [np.float32, np.float32, np.float16, np.float64])
        self.opset, self.is_dynamic = s.random.choice([15, 17, 18, 21, 23]), s.random.random() < 0.3
        self.enable = ["transformer_layer", "packed_projections"] if seed % 4 == 3 else []
        blocks = LAYERS if self.enable else [*BLOCKS, masked_attention, masked_attention, batch_norm]
        self.result = s.random.choice(blocks)(s)
        for mutation in s.random.choices(MUTATIONS, k=s.random.choice([0, 1, 1, 2])):
            mutation(s)

    @np.errstate(over="ignore")
    def model(self, *, exact: bool = False) -> onnx.ModelProto:
        """With `exact`, the same numbers in float64, without the casts that round no more than the inputs are."""
        s, dtype = self.speller, np.float64 if exact else self.dtype
        outer = np.float16 if s.is_half and not exact else dtype
        text = "\n".join(s.lines)
        if exact:
            text = re.sub("Cast<to=10?>" if s.is_half or self.dtype == np.float16 else "Cast<to=1>", "Identity", text)
        if self.opset < 18:
            text = re.sub(
                r"(Reduce(?:Mean|Max|Min))\((\w+), (\w+)\)",
                lambda found: f"{found[1]}<axes={s.weights[found[3]].tolist()}>({found[2]})",
                text,
            )
        number = helper.np_dtype_to_tensor_dtype(np.dtype(outer))
        header = f'<ir_version: 10, opset_import: ["": {self.opset}]>'
        model = onnx.parser.parse_model(f"{header} g () => () {{ {text}\n y = Cast<to={number}>({self.result}) }}")
        for name, array in s.feeds.items():
            shape = [f"n{array.shape[0]}", *array.shape[1:]] if self.is_dynamic else array.shape
            model.graph.input.append(helper.make_tensor_value_info(name, number, shape))
        model.graph.output.append(helper.make_tensor_value_info("y", number, None))
        for name, array in s.weights.items():
            typed = array.astype(self.dtype).astype(dtype) if array.dtype.kind == "f" else array
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(typed), name))
        return model

    def samples(self) -> Iterator[tuple[str, Feeds]]:
        dtype = np.float16 if self.speller.is_half else self.dtype
        for label, change in _INPUTS.items():
            yield label, {name: change(x.astype(np.float64)).astype(dtype) for name, x in self.speller.feeds.items()}


def format_for(seed: int) -> str:
    return "onnx" if seed % 11 else "hlir"


def fault(case: NearMiss, folder: Path, emit: str) -> str | None:
    """What is wrong with the conversion: "" for nothing, and None if onnxruntime does not run the source."""
    onnx.save(case.model(), source := folder / "model.onnx")
    try:
        session = open_session(source, threads=1)
        references = [(label, feeds, session.run(None, feeds)[0]) for label, feeds in case.samples()]
    except Exception:  # onnxruntime's exceptions have no base class of their own
        return None
    converter.convert(source, out := folder / emit, emit=emit, check=False, enable=case.enable)
    run = _runner(out, emit)
    for label, feeds, expected in references:
        if difference := _difference(case, feeds, expected, run(feeds)):
            return f"on {label} inputs, {difference}"
    return ""


def _runner(folder: Path, emit: str) -> Callable[[Feeds], np.ndarray]:
    if emit == "hlir":
        executor = Executor(Program.from_folder(folder).compile(kernels=False))
        return lambda feeds: executor.run(feeds)["y"]
    session = open_session(folder / "model.onnx", threads=1)
    return lambda feeds: session.run(None, feeds)[0]


def _by_the_specification(model: onnx.ModelProto, feeds: Feeds) -> np.ndarray:
    return np.asarray(next(iter(ReferenceEvaluator(model).run(None, feeds))))


@np.errstate(all="ignore")
def _difference(case: NearMiss, feeds: Feeds, expected: np.ndarray, found: np.ndarray) -> str:
    """Only where the source gives a number. Where its own rounding shows, the exact result is right too."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)} for {expected.dtype}{list(expected.shape)}"
    least, share = max(float(np.finfo(expected.dtype).tiny), 1e-12), _TOLERANCES[expected.dtype.type]
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    is_number = np.isfinite(expected)
    allowed = share * np.abs(expected[is_number]).max(initial=0) + least
    is_off = is_number & ~(np.abs(found - expected) <= allowed)
    if is_off.any():
        wide = {name: array.astype(np.float64) for name, array in feeds.items()}
        exact = _by_the_specification(case.model(exact=True), wide)
        # onnxruntime keeps float32 between half-precision ops. ONNX rounds after each, and so may overflow.
        rounded = _by_the_specification(case.model(), feeds)
        noise = np.fmax(np.abs(expected - exact), np.abs(rounded - exact))
        is_off &= np.isfinite(rounded) & ~(
            np.abs(found - exact) <= allowed + 4 * noise[np.isfinite(noise)].max(initial=0)
        )
    return f"{found[is_off][0]:.6g} for {expected[is_off][0]:.6g}" if is_off.any() else ""
