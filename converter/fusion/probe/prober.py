"""The steps of a probe, and the memory of its verdicts."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from converter import dims
from converter.dims import Size
from converter.errors import ScopeFuseError
from converter.fusion.log import RefusedError
from converter.fusion.probe import guards
from converter.fusion.probe.comparison import compare
from converter.fusion.probe.execution import runnable
from converter.fusion.probe.flattening import flattened
from converter.fusion.probe.samples import samples
from converter.fusion.probe.shrinking import shrunk_shapes
from converter.fusion.probe.signature import signature
from converter.fusion.probe.symbols import computes_with_a_symbol, symbol_sizes
from converter.graph import Value
from converter.graph.evaluate import EvaluationError
from converter.graph.ir import Graph
from converter.scope.results import ProbeInput

MOST_ELEMENTS = 4 << 20
"""The memory budget: no tensor of a probe is larger than this, and all of them together than ten times this."""

_LEAST_SIZES = (3, 17, 65)
"""A window or a slice may not fit into the smallest sizes."""

_FLOAT64, _FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)


class Prober:
    """Equal pairs of graphs cost one probe.

    With `native`, both graphs run in float32 on onnxruntime's own kernels. That tests those kernels, but less tightly.
    With `edges`, they must also agree on flat inputs, and on what a NaN or an infinity reaches.
    """

    def __init__(self, *, native: bool = False, edges: bool = False) -> None:
        self.probes_run = 0
        self._precisions: list[np.dtype] = [_FLOAT32] if native else [_FLOAT64, _FLOAT32]
        self._native, self._edges = native, edges
        self._verdicts: dict[Hashable, float | RefusedError] = {}
        self._errors: dict[Hashable, float] = {}

    def confirm(
        self,
        source: Graph,
        replacement: Graph,
        inputs: Mapping[Value, ProbeInput] | None = None,
        *,
        keep_overflow: bool = False,
    ) -> float:
        """The largest relative error. Raises RefusedError if the graphs differ, or if that cannot be ruled out.

        The graphs have inputs of the same types. An input of `source` may be a constant, which counts as a weight.
        With `keep_overflow`, the replacement must give NaN or infinity wherever the source does.
        """
        kinds = [(inputs or {}).get(value) for value in source.inputs]
        symbols: dict[str, Size] = {}
        graphs = [signature(graph, symbols=symbols) for graph in (source, replacement)]
        key = *graphs, tuple(map(_kind_key, kinds)), keep_overflow
        if key not in self._verdicts:
            self.probes_run += 1
            try:
                self._verdicts[key] = self._probe(source, replacement, kinds, keep_overflow)
            except RefusedError as refusal:
                self._verdicts[key] = refusal.with_traceback(None)
        if isinstance(verdict := self._verdicts[key], RefusedError):
            raise RefusedError(*verdict.args)
        return verdict

    def _probe(
        self, source: Graph, replacement: Graph, kinds: Sequence[ProbeInput | None], keep_overflow: bool
    ) -> float:
        for value in source.inputs:
            if value.dtype is None or value.shape is None or value.dtype.kind in "OUSc":
                raise RefusedError("could not probe", "tensors of known rank and a real type", repr(value))
        guards.require_same_casts(source, replacement)
        guards.require_same_reach(source, replacement, _LEAST_SIZES[0])
        failure = ""
        for precision in self._precisions:
            for least in _LEAST_SIZES:
                try:
                    choices = [first := symbol_sizes(source, least)]
                    if short := [size for size in first.values() if isinstance(size, int) and size < _LEAST_SIZES[0]]:
                        # Every 64th row, broadcast against all rows, "fits" where there is only one.
                        guards.require_same_reach(source, replacement, max(1, min(short)))
                    if computes_with_a_symbol(source) or computes_with_a_symbol(replacement):
                        # At one size, a symbolic width cannot be told from a constant that happens to equal it.
                        small = (size for size in first.values() if isinstance(size, int) and size >= least)
                        choices.append(symbol_sizes(source, min([*small, 4 * least]) + 1))
                    run = partial(self._run, source, replacement, kinds, least, precision, keep_overflow)
                    return max(map(run, choices))
                except ScopeFuseError as error:
                    failure = failure or " ".join(str(error).split())[:300]
                    if isinstance(error, EvaluationError) and least != _LEAST_SIZES[0]:
                        break
        raise RefusedError("could not probe", "a region and a replacement that both run", failure)

    def _run(
        self,
        source: Graph,
        replacement: Graph,
        kinds: Sequence[ProbeInput | None],
        least: int,
        precision: np.dtype,
        keep_overflow: bool,
        symbols: Mapping[str, Size],
    ) -> float:
        domains = ["com.microsoft"] if self._native else []
        pair = [flattened(graph, symbols, precision, domains) for graph in (source, replacement)]
        types = guards.float_types(source)
        # Layers whose sizes are spelled in other symbols are the same once those are numbers.
        inputs = (
            (value.dtype, value.is_constant, _kind_key(kind)) for value, kind in zip(source.inputs, kinds, strict=True)
        )
        key = *map(signature, pair), *inputs, frozenset(types), least, keep_overflow
        if key in self._errors:
            return self._errors[key]
        shapes = shrunk_shapes(pair, least)
        before, after = (runnable(graph, shapes, partial(self._falls_back, precision)) for graph in pair)
        for side in (before, after):
            _require_feasible(side.graph, kinds)
        drawn = samples(source.inputs, before, kinds, moderate=precision != _FLOAT64, edges=self._edges)
        return self._errors.setdefault(key, compare(before, after, drawn, types, precision, keep_overflow))

    def _falls_back(self, precision: np.dtype, error: EvaluationError) -> bool:
        """float32 is the last resort, so there any failure will do."""
        return not self._native and (precision == _FLOAT32 or "NOT_IMPLEMENTED" in str(error))


def _kind_key(kind: ProbeInput | None) -> Hashable:
    """A pass makes its lambda anew for each group. One that captures nothing is the same function each time."""
    free = any(getattr(kind, part, True) for part in ("__closure__", "__defaults__", "__kwdefaults__"))
    return kind if free or hasattr(kind, "__self__") else getattr(kind, "__code__", kind)


def _require_feasible(graph: Graph, kinds: Sequence[ProbeInput | None]) -> None:
    values = [*graph.inputs, *(value for node in graph.nodes for value in (*node.operands, *node.outputs))]
    counts = {v: dims.bounds(dims.product(v.shape or ()))[0] for v in values if dims.is_static(v.shape)}
    if max(counts.values(), default=0) > MOST_ELEMENTS or sum(counts.values()) > 10 * MOST_ELEMENTS:
        found = f"{max(counts, key=counts.__getitem__).type_text}, whose sizes its constants depend on"
        raise RefusedError("could not probe", f"tensors that shrink to {MOST_ELEMENTS} elements", found)
    if any(counts.get(value, 1) <= 0 for value in graph.outputs):
        raise ScopeFuseError("an output is empty")
    drawn = [value for value, kind in zip(graph.inputs, kinds, strict=False) if not callable(kind)]
    if len(counts) < len(set(values)) and any(v.dtype is not None and v.dtype.kind in "iu" for v in drawn):
        raise RefusedError("could not probe", "shapes that follow from those of the inputs", "one computed from data")
