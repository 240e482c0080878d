"""Runs a float32 model on onnxruntime as if any chosen nodes were half, without loading it again for each choice.

Each candidate's operands and results pass through `Where(its switch, rounded, exact)`, and the switches are an input.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from converter.accuracy.cases import make_sample_cases
from converter.accuracy.comparison import Limits, compare
from converter.accuracy.options import Tensors
from converter.accuracy.randomness import random_values
from converter.accuracy.rounding import Rounding
from converter.export import Runner
from converter.export.onnx.session import OnnxSession
from converter.export.onnx.writer import MODEL, write_onnx
from converter.graph import op
from converter.graph.builder import active_builder
from converter.graph.ir import Model, Node, Value
from converter.transform.copying import Copy
from converter.transform.precision.policy import has_half_inside, is_plain, is_product, narrowed_ports

_SWITCHES, _PEAKS = "scopefuse: switches", "scopefuse: peaks"


class Rehearsal:
    def __init__(
        self, model: Model, candidates: Sequence[Node], dtype: np.dtype, samples: Sequence[Tensors], scratch: Path
    ) -> None:
        self._model, self._dtype = model, dtype
        self._places = {node: place for place, node in enumerate(candidates)}
        self._measured: list[tuple[Node, Value]] = []
        self._copy = Copy(self._on_node)
        self._switches = self._copy.builder.input(_SWITCHES, bool, (len(candidates),))
        write_onnx(self._copy.of(model, lambda value: None, self._with_peaks), scratch)
        self._session = OnnxSession(scratch / MODEL)
        self._cases = make_sample_cases(model, Runner("onnxruntime", partial(self._run, half=())), samples)
        self.runs = 1
        self.peaks: dict[Node, float] = defaultdict(float)
        """The largest finite magnitude that each node meets in float32. Those in branches and loops are unknown."""
        for case in self._cases:
            for (node, _), peak in zip(self._measured, case.expected[_PEAKS].tolist(), strict=False):
                self.peaks[node] = max(self.peaks[node], peak if math.isfinite(peak) else 0)

    def error(self, half: Collection[Node]) -> float:
        """That of the worst output on the worst sample, as a share of its norm."""
        self.runs += 1
        limits, errors = Limits(Rounding(), max_error=math.inf), [0.0]
        for case in self._cases:
            got, random = self._run(case.inputs, half), random_values(self._model.graph, case.inputs)
            for name, value in zip(self._model.output_names, self._model.graph.outputs, strict=True):
                if value not in random:
                    result = compare(name, got[name], case.expected[name], limits)
                    errors.append(math.inf if result.reason else result.max_rel_error or 0)
        return max(errors)

    def _run(self, inputs: Tensors, half: Collection[Node]) -> Tensors:
        return self._session({**inputs, _SWITCHES: np.array([node in half for node in self._places])})

    def _on_node(self, node: Node, inputs: list[Value | None]) -> Sequence[Value] | None:
        if node in self._places:
            return self._switched(node, op.Gather(self._switches, self._places[node]), node, inputs)
        if node.body is not None and node.definition is None:
            return self._copy.call(node.body, [value for value in inputs if value])
        return None

    def _switched(self, owner: Node, switch: Value, node: Node, inputs: list[Value | None]) -> Sequence[Value] | None:
        def rounded(x: Value) -> Value:
            if x.dtype != np.float32:
                return x
            if not x.is_constant and active_builder.get() is self._copy.builder:
                self._measured.append((owner, op.ReduceMax(op.Abs(x), keepdims=0)))
            return op.Where(switch, op.Cast(op.Cast(x, to=self._dtype), to=np.float32), x)

        if not is_plain(node) and not is_product(node):
            return None
        # A plain op's operands are rounded already, or are weights that it only moves or adds.
        ports = narrowed_ports(node) if is_product(node) else ()
        inputs = [rounded(x) if x and port in ports else x for port, x in enumerate(inputs)]
        if node.body is not None and has_half_inside(node):
            inner = Copy(partial(self._switched, owner, switch))
            return inner.call(node.body, [value for value in inputs if value], keep_scopes=False)
        return [rounded(result) for result in self._copy.unchanged(node, inputs)]

    def _with_peaks(self, outputs: dict[str, Value]) -> dict[str, Value]:
        peaks = (op.Reshape(peak, [1]) for _, peak in self._measured)
        return outputs | {_PEAKS: op.Concat(*peaks, np.zeros(1, np.float32), axis=0)}
