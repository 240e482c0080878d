"""Converts one near miss with the check off, and compares the written files with onnxruntime."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import converter
from converter.agreement.tolerances import NOISE_MARGIN
from converter.graph.evaluate import open_session
from converter.runtime import Executor, Program

from .layers import LAYERS
from .mutations import MUTATIONS
from .rounding import hides_an_overflow, roundings
from .spelling import BLOCKS, Speller, batch_norm, masked_attention
from .whole_ops import OPSET, WHOLE_OPS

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
    """A block in some spelling, type and opset, after up to two changes.

    Every fourth seed gives a whole layer, and every sixteenth one of ONNX's own ops for a block.
    """

    def __init__(self, seed: int) -> None:
        self.speller = s = Speller(seed)
        self.dtype = s.random.choice([np.float32] if s.is_half else [np.float32, np.float32, np.float16, np.float64])
        self.opset, self.is_dynamic = s.random.choice([15, 17, 18, 21, 23]), s.random.random() < 0.3
        self.enable = ["transformer_layer", "packed_projections"] if seed % 4 == 3 else []
        blocks = LAYERS if self.enable else [*BLOCKS, masked_attention, masked_attention, batch_norm]
        if seed % 16 == 5:
            blocks, self.opset = WHOLE_OPS, OPSET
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
            # Its definition takes the mean square less the squared mean, in float32 unless told otherwise.
            text = text.replace("GroupNormalization<", "GroupNormalization<stash_type=11, ")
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
    """An odd period, so that layers and whole ops get their share of HLIR too."""
    return "onnx" if seed % 9 else "hlir"


class Outcome(NamedTuple):
    verdict: Literal["right", "within the source's rounding", "wrong", "not run by onnxruntime"]
    fault: str = ""


def trial(case: NearMiss, folder: Path, emit: str) -> Outcome:
    onnx.save(case.model(), source := folder / "model.onnx")
    try:
        session = open_session(source, threads=1)
        references = [(label, feeds, session.run(None, feeds)[0]) for label, feeds in case.samples()]
    except Exception:  # onnxruntime's exceptions have no base class of their own
        return Outcome("not run by onnxruntime")
    converter.convert(source, out := folder / emit, emit=emit, check=False, enable=case.enable)
    run, outcome = _runner(out, emit), Outcome("right")
    for label, feeds, expected in references:
        compared = compare(case, feeds, expected, run(feeds))
        if compared.fault:
            return Outcome("wrong", f"on {label} inputs, {compared.fault}")
        outcome = outcome if compared.verdict == "right" else compared
    return outcome


def _runner(folder: Path, emit: str) -> Callable[[Feeds], np.ndarray]:
    if emit == "hlir":
        executor = Executor(Program.from_folder(folder).compile(kernels=False))
        return lambda feeds: executor.run(feeds)["y"]
    session = open_session(folder / "model.onnx", threads=1)
    return lambda feeds: session.run(None, feeds)[0]


@np.errstate(all="ignore")
def compare(case: NearMiss, feeds: Feeds, expected: np.ndarray, found: np.ndarray) -> Outcome:
    """Only where the source gives a number, and one that its own rounding does not move as far."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return Outcome("wrong", f"{found.dtype}{list(found.shape)} for {expected.dtype}{list(expected.shape)}")
    least, share = max(float(np.finfo(expected.dtype).tiny), 1e-12), _TOLERANCES[expected.dtype.type]
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    is_number, gaps = np.isfinite(expected), np.abs(found - expected)
    allowed = share * np.abs(expected[is_number]).max(initial=0) + least
    is_off = is_number & ~(gaps <= allowed)
    if not is_off.any():
        return Outcome("right")
    models = case.model(), case.model(exact=True)
    if not np.isfinite(found[is_off]).all() and hides_an_overflow(*models, feeds):
        is_off &= np.isfinite(found)
    for other in roundings(*models, feeds, case.dtype):
        is_off &= np.isfinite(other) & ~(gaps <= allowed + NOISE_MARGIN * np.abs(other - expected))
        if not is_off.any():
            return Outcome("within the source's rounding")
    return Outcome("wrong", f"{found[is_off][0]:.6g} for {expected[is_off][0]:.6g}")
