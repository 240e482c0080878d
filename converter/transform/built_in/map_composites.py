"""The transforms that give a back end its own composites."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from converter.errors import InvalidOptionError, suggestion
from converter.transform import Transform, register_transform

if TYPE_CHECKING:
    from converter.graph.ir import Model, Node, Value


class _Mapped(Transform):
    mapping: str

    def apply(self, model: "Model") -> "Model":
        from converter.mapping.base import MAPPINGS
        from converter.mapping.mapper import Mapper

        if self.mapping not in (known := MAPPINGS.by_name(self.plugins)):
            raise InvalidOptionError(f"--mapping: there is no {self.mapping!r}. {suggestion(self.mapping, known)}")
        self._mapper = Mapper(known[self.mapping].item())
        result = super().apply(model)
        for title, counts in (("mapped to", self._mapper.made), ("not mapped to", self._mapper.unmapped)):
            if counts:
                self.details[f"{title} {self.mapping}"] = dict(counts)
        return result

    def on_node(self, node: "Node", inputs: "list[Value | None]") -> "Sequence[Value] | None":
        from converter.graph.ir import FUSED_DOMAIN
        from converter.graph.replay import Replay
        from converter.transform.copying import Copy

        if node.body is None or node.domain != FUSED_DOMAIN:
            return None
        operands = [x for x in inputs if x is not None]
        if mapped := self._mapper.mapped(node, operands):
            return Replay().call(mapped, operands, keep_scopes=False)
        if self._mapper.keeps(node):
            return None
        # Its body may hold further composites. That of a definition has symbols of its own.
        return (Copy(self.on_node) if node.definition else self._copy).call(node.body, operands, keep_scopes=False)


@register_transform("map_composites")
class MapComposites(_Mapped):
    """Applies a mapping, wherever a probe shows that it computes the same."""

    mapping: Annotated[str, "Write a back end's own composites: litert, or a plugin's mapping."] = ""


@register_transform("litert_composites")
class LiteRtComposites(_Mapped):
    """The same with LiteRT's mapping, for its format."""

    for_formats = True
    mapping = "litert"
