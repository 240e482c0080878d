"""Runs a model with a static cache as if it were its source, and chooses the steps on which the two are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Dim, Size
from converter.errors import InvalidOptionError, context
from converter.graph import Graph, Model, Value, is_float
from converter.graph.evaluate import Evaluator
from converter.transform.static_cache.lengths import PAST, Lengths
from converter.transform.static_cache.recognition import Decoder

Tensors = Mapping[str, Any]

_PROMPT = 5
_SINGLE_STEPS = 3


@dataclass
class Steps:
    source: Model
    tied: Model
    decoder: Decoder
    lengths: Lengths
    ties: Mapping[str, Size]
    position: str
    """The name of that input."""

    @cached_property
    def presents(self) -> dict[str, str]:
        """The output that each input of the cache is fed from in the next step."""
        pasts = {index: join.past for index, join in self.decoder.joins.items()} | self.decoder.kept
        return {pasts[index].name: self.source.output_names[index] for index in sorted(pasts)}

    def take(self, run: Callable[..., tuple[Tensors, Tensors]], given: Tensors | None) -> None:
        """A prompt or the given sample, single tokens, several at once, and a step that fills the last slot."""
        slots, (least, most) = self.lengths.slots, map(int, dims.bounds(self.lengths.step))
        prompt = max(least, min(most, _PROMPT, slots - 1))
        inputs, outputs = run(given, {}) if given else run(self._switched(False), self._sizes(0, prompt))
        # onnxruntime's GroupQueryAttention takes several tokens after a past only for a batch of one.
        later = [least] * _SINGLE_STEPS + ([] if self._starts else [prompt])
        for count in later:
            past = sum(self._measured(inputs))
            if past + count <= slots:
                inputs, outputs = run(self._following(inputs, outputs, count), self._sizes(past, count))
        if least <= slots - least and sum(self._measured(inputs)) < slots:
            fixed = {name: x for name, x in self._following(inputs, outputs, least).items() if not self._axes[name]}
            with context(f"the step that fills slot {slots}, which a model of fewer positions cannot take"):
                run(fixed, self._sizes(slots - least, least))

    def as_source(self, run: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """One step from the source's own past. The unused slots hold NaN, and the masks leave them open."""
        slots, (past, step) = self.lengths.slots, self._measured(inputs)
        if past + step > slots:
            raise InvalidOptionError(f"--inputs: {past + step} tokens do not fit --kv-cache {slots}")
        feeds = {**inputs, self.position: np.array(past, np.int64)}
        for name, axes in self._axes.items():
            for axis in axes:
                x = np.moveaxis(feeds[name], axis, 0)[: past if name in self.presents else past + step]
                unused = np.full((slots - len(x), *x.shape[1:]), np.nan if is_float(x.dtype) else 1, x.dtype)
                feeds[name] = np.moveaxis(np.concatenate([x, unused]), 0, axis).copy()
        starts = dict(zip(self._starts, self._evaluated_starts(inputs), strict=True))
        for name, (row, start) in ((name, pair) for name, rows in starts.items() for pair in enumerate(rows.flat)):
            feeds[name][row, :, start:] = np.nan

        outputs, sizes = dict(run(feeds)), self._symbols(inputs) | {PAST: past}
        for name, value in zip(self.tied.output_names, self.tied.graph.outputs, strict=True):
            for axis in self.lengths.growing(value.shape):
                count = int(dims.bounds(dims.substitute(value.known_shape[axis], sizes))[0])
                outputs[name] = np.take(outputs[name], np.arange(count), axis)
        for name, (row, start) in ((name, pair) for name, rows in starts.items() for pair in enumerate(rows.flat)):
            outputs[self.presents[name]][row, :, start + step :] = 0
        return outputs | self._blanks(inputs, outputs)

    def _blanks(self, inputs: Tensors, outputs: Tensors) -> dict[str, Any]:
        """After the first step, the source gives empty tensors where the module hands an input back."""
        if not (switch := self.decoder.switch) or not self._has_past(inputs):
            return {}
        blanks = {}
        for index, past in self.decoder.kept.items():
            name, port = self.presents[past.name], switch.node.outputs.index(self.source.graph.outputs[index])
            if np.array_equal(outputs[name], inputs[past.name], equal_nan=True):
                blanks[name] = switch.cached.outputs[port].constant
        return blanks

    def _following(self, inputs: Tensors, outputs: Tensors, count: int) -> dict[str, Any]:
        """All inputs of the next step but those of the new tokens."""
        following = {v.name: inputs[v.name] for v in self.source.graph.inputs if not self._is_of_step(v)}
        for mask in (mask.name for mask in self.decoder.masks if mask.name in following):
            following[mask] = np.pad(inputs[mask], [(0, 0)] * (inputs[mask].ndim - 1) + [(0, count)], constant_values=1)
        fed = {past: outputs[present] for past, present in self.presents.items() if outputs[present].size}
        return following | fed | self._switched(True)

    def _is_of_step(self, value: Value) -> bool:
        shape = [dims.substitute(size, self.ties) for size in value.shape or ()]
        if isinstance(self.lengths.step, Dim):
            return self.lengths.step in shape
        # A pinned step cannot be told from other sizes, so all integers are drawn anew.
        return not is_float(value.dtype) and value not in self.decoder.masks

    def _switched(self, has_past: bool) -> dict[str, Any]:
        if (switch := self.decoder.switch) is None:
            return {}
        return {switch.condition.name: np.full([1] * (switch.condition.rank or 0), has_past == switch.uses_cache)}

    def _has_past(self, inputs: Tensors) -> bool:
        return all(np.all(inputs[name] == wanted) for name, wanted in self._switched(True).items())

    def _sizes(self, past: int, step: int) -> dict[str, int]:
        known = {PAST: past, str(self.lengths.step): step}
        sizes = {name: dims.substitute(size, known) for name, size in self.ties.items()}
        return {name: size for name, size in sizes.items() if isinstance(size, int)}

    def _symbols(self, inputs: Tensors) -> dict[str, int]:
        shapes = ((value.shape or (), np.shape(inputs[value.name])) for value in self.tied.graph.inputs)
        return {str(size): n for pair in shapes for size, n in zip(*pair, strict=False) if isinstance(size, Dim)}

    def _measured(self, inputs: Tensors) -> tuple[int, int]:
        """The numbers of past and of new tokens."""
        sizes, step = self._symbols(inputs), self.lengths.step
        return sizes[PAST] if self._has_past(inputs) else 0, sizes[str(step)] if isinstance(step, Dim) else step

    @cached_property
    def _axes(self) -> dict[str, list[int]]:
        return {value.name: self.lengths.growing(value.shape) for value in self.tied.graph.inputs}

    @cached_property
    def _starts(self) -> dict[str, Value]:
        return {join.past.name: join.starts for join in self.decoder.joins.values() if join.starts}

    def _evaluated_starts(self, inputs: Tensors) -> list[Any]:
        if not self._starts:
            return []
        graph = Graph(self.source.graph.inputs, self.source.graph.nodes, list(self._starts.values()))
        graph.remove_dead_nodes()
        return Evaluator(graph)([inputs[value.name] for value in graph.inputs])
