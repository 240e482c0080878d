"""What a composite may be written as, in place of its definition. A form is a claim, which the exporter probes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from converter.dims import Shape
from converter.graph import Value
from converter.graph.builder import active_builder

CONTRIB_DOMAIN = "com.microsoft"

Operands: TypeAlias = dict[str, Value]
Attributes: TypeAlias = dict[str, Any]


class Form(NamedTuple):
    op: str | None
    """The op that stands for the composite. With None it stays a local function, and `write` gives the body."""
    write: Callable[..., Value]
    """Takes the operands and the attributes by name. Its repr is the key of its verdicts, so it is no closure."""
    operands: Operands | None = None
    """Those to write it on, if they are not the composite's."""
    definition: Callable[..., Value] | None = None
    """What it must compute from `operands`, if that is more than the composite."""
    masks: tuple[str, ...] = ()
    """The float operands that may hold -inf or the lowest number."""
    shared: tuple[str, ...] = ()
    """The operands that are worth adapting only if several composites read them."""
    probed_shapes: Mapping[str, Shape] | None = None
    """Symbolic stand-ins for the operands' shapes, where the probe cannot tell which sizes it may shrink."""


class Setting(NamedTuple):
    """What is known of one use of a composite, besides its operands and attributes."""

    was: Sequence[str]
    """The types of the ops whose place it took."""
    origins: Operands
    """Its operands as the model has them. Inside a layer, these are the layer's own and not its body's inputs."""


Forms: TypeAlias = Callable[[Operands, Attributes, Setting], Iterator[Form]]
"""The forms to try for one use of a composite, best first."""


class NoFormError(Exception):
    """The form cannot express these operands or attributes."""


def require(condition: object) -> None:
    if not condition:
        raise NoFormError


def contrib_op(op_type: str, inputs: list[Value | None] | list[Value], like: list[Value], **attrs: Any) -> list[Value]:
    """ONNX has no schema to infer from, so each result is typed as one of `like`."""
    results = active_builder.get().emit(op_type, inputs, attrs, outputs=len(like), domain=CONTRIB_DOMAIN)
    for result, model in zip(results, like, strict=True):
        result.dtype, result.shape = model.dtype, model.shape
    return results
