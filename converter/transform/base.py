"""The base class of transforms, and their registry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from converter.export.format import Class, Runner, Step, registering
from converter.plugins import ExtensionPoint

if TYPE_CHECKING:
    from converter.accuracy.options import SourceRun
    from converter.dims import Shape
    from converter.graph.ir import Model, Node, Value

TRANSFORMS = ExtensionPoint("transforms", "converter.transform.built_in")


class Transform(Step):
    """Makes a changed copy of a model. It runs if one of its options is given, or if it has none."""

    for_formats: ClassVar[bool] = False
    """If set, it runs only for the formats that name it."""
    for_parts: ClassVar[bool] = True
    """If unset, it sees only the whole model, and the check looks for faults in parts that it has not changed."""

    def apply(self, model: Model) -> Model:
        """Leaves `model` as it is. By default it copies the graph through the `on_...` methods, which may add ops."""
        from converter.transform.copying import Copy

        self._copy = Copy(self.on_node)
        return self._copy.of(model, self.on_input, self.on_outputs)

    def on_input(self, value: Value) -> Value | None:
        """What takes the place of an input, made from those of `add_input`. None keeps it."""
        return None

    def on_node(self, node: Node, inputs: list[Value | None]) -> Value | Sequence[Value] | None:
        """The results of a node, also of one in a branch or loop, from the copies of its inputs. None copies it."""
        return None

    def on_outputs(self, outputs: dict[str, Value]) -> dict[str, Value]:
        return outputs

    def add_input(self, name: str, dtype: Any, shape: Shape) -> Value:
        return self._copy.builder.input(name, dtype, shape)

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        """The results of the same op on other inputs, which may have other types and shapes."""
        return self._copy.unchanged(node, inputs)

    def adapt(self, runner: Runner) -> Runner:
        """Where the copy has other inputs or outputs: a runner with those of the original, for the check."""
        return runner

    def choose_samples(self, run: SourceRun) -> None:
        """Where the check needs particular samples: each call of `run(inputs, sizes)` is one, in place of its own."""


def register_transform(name: str) -> Callable[[Class], Class]:
    """Makes a subclass of `Transform` part of the conversions that load its module."""
    return registering(TRANSFORMS, Transform, name)
