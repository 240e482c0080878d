"""`--kv-cache N`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from converter.errors import InvalidOptionError, context
from converter.export import Runner
from converter.transform import Transform, register_transform

if TYPE_CHECKING:
    from converter.accuracy.options import SourceRun
    from converter.graph import Model, Node, Value

_MOST_SLOTS = 1 << 24
_OPSET_OF_TENSOR_SCATTER = 24


@register_transform("kv_cache")
class KvCache(Transform):
    """present = Concat(past, new)  ->  present = TensorScatter(cache, new, position), with the unused slots masked"""

    for_parts = False
    kv_cache: Annotated[int, "Give a decoder a static cache of this many slots, updated in place at a position."] = 0

    def apply(self, model: "Model") -> "Model":
        from converter.graph.names import unique_name
        from converter.transform.static_cache.recognition import recognise
        from converter.transform.static_cache.steps import Steps
        from converter.transform.static_cache.tying import Tying

        if not 1 <= self.kv_cache <= _MOST_SLOTS:
            raise InvalidOptionError(f"--kv-cache is a number of slots, 1 to {_MOST_SLOTS:,}, not {self.kv_cache}")
        with context("--kv-cache"):
            tying = Tying(model, decoder := recognise(model), self.kv_cache)
            position = unique_name("position", dict.fromkeys((value.name for value in model.graph.inputs), 0), "_")
            steps = self._steps = Steps(model, tying.tied(), decoder, tying.lengths, tying.ties, position)
            static = super().apply(steps.tied)
        self.details["static cache"] = f"{len(decoder.joins)} tensors of {self.kv_cache} slots, written at {position!r}"
        described = {
            "slots": self.kv_cache,
            "position": position,
            "step": str(steps.lengths.step),
            "past": list(steps.presents),
            "present": list(steps.presents.values()),
        }
        opsets = model.opsets | {"": max(model.opsets[""], _OPSET_OF_TENSOR_SCATTER)}
        return replace(static, opsets=opsets, attributes=model.attributes | {"hlir.kv_cache": described})

    def on_input(self, value: "Value") -> "Value":
        from converter.graph import op
        from converter.transform.static_cache.slots import Slots

        steps = self._steps
        shape = tuple(self.kv_cache if steps.lengths.grows(size) else size for size in value.known_shape)
        stored = self.add_input(value.name, value.dtype, shape)
        if (switch := steps.decoder.switch) and value.name == switch.condition.name:
            self._has_past = stored if switch.uses_cache else ~stored
        if value is steps.tied.graph.inputs[-1]:
            position = self.add_input(steps.position, "int64", ())
            if switch:
                position = op.Squeeze(op.Where(op.Reshape(self._has_past, [1]), position, 0), [0])
            self._slots = Slots(steps.lengths, position)
        return stored

    def on_node(self, node: "Node", inputs: "list[Value | None]") -> "Value | Sequence[Value] | None":
        from converter.transform.static_cache.rules import stored_results

        return stored_results(self._slots, node, inputs)

    def on_outputs(self, outputs: "dict[str, Value]") -> "dict[str, Value]":
        """Any other output with a growing axis, such as the weights of attention, has zeros in its unused slots."""
        tied, slots = self._steps.tied, self._slots
        for name, value in dict(zip(tied.output_names, tied.graph.outputs, strict=True)).items():
            if name not in self._steps.presents.values():
                outputs[name] = slots.filled(slots.operand(value, outputs[name]), value.shape or (), 0)
        return outputs

    def adapt(self, runner: Runner) -> Runner:
        return Runner(runner.description, partial(self._steps.as_source, runner.run))

    def choose_samples(self, run: "SourceRun") -> None:
        self._steps.take(run, self.samples[0] if self.samples else None)
