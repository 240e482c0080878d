"""What a pass wants a group to become."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from converter.errors import InvalidParameterError
from converter.graph import FusedOp, Node, Value
from converter.scope.inner_nodes import InnerNodeInfo, wire

SCOPE_TO_MULTI_NODES = "<inner nodes>"
SCOPE_INVALID_TYPE = "<invalid>"
FUSION_DISABLE_INDEX = -1

ProbeInput: TypeAlias = Literal["positive", "mask", "fixed"] | Callable[[np.ndarray], np.ndarray]


class FusionScopesResult:
    """The replacement of a group. `type` is one of:

    - a `FusedOp`, or the name of a built-in one: the group becomes that op, with `attrs` as its attributes;
    - a function of Values, written with `op.X` and fused ops: it is called with `inputs` and `attrs`, and the nodes
      that it makes replace the group. It may use constants of the graph directly, but no other value;
    - any other name: the group's nodes become the body of a composite of that name ("grouped");
    - `SCOPE_TO_MULTI_NODES`: the inner nodes replace the group;
    - `SCOPE_INVALID_TYPE`: the group is declined, with `description` as the reason.

    `inputs` (a list, or a mapping by parameter name; None leaves an optional one out) and `outputs` default to the
    boundary values. `nodes` defaults to the group's. An inner value that is read outside must be an output, unless
    `keep` lists it or is True: the nodes that compute it then stay.

    The probe gives random elements to each input, weights included. `probe_with` constrains one: "positive"; "mask"
    (an additive mask with fully masked rows); "fixed" (a constant keeps its elements); or a function that turns the
    random array into a valid one.
    """

    def __init__(
        self,
        type: FusedOp | Callable[..., Any] | str = SCOPE_INVALID_TYPE,
        inputs: Sequence[Value | None] | Mapping[str, Value | None] | None = None,
        outputs: Sequence[Value] | None = None,
        *,
        attrs: Mapping[str, Any] | None = None,
        nodes: Iterable[Node] | None = None,
        keep: bool | Iterable[Value] = False,
        probe_with: Mapping[Value, ProbeInput] | None = None,
        name: str = "",
        description: str = "",
    ) -> None:
        self.type = type
        self.inputs = inputs
        self.outputs = outputs
        self.attrs = dict(attrs or {})
        self.nodes = None if nodes is None else list(nodes.values() if isinstance(nodes, Mapping) else nodes)
        self.keep = keep if isinstance(keep, bool) else set(keep)
        self.probe_with = dict(probe_with or {})
        self.name = name
        self.description = description
        self.inner_nodes: list[InnerNodeInfo] = []
        self._left_out: set[Value] = set()

    def insert_inputs(self, node: Node, ports: Sequence[int]) -> None:
        """`ports[i]` is the fusion's input port for the node's input `i`. `FUSION_DISABLE_INDEX` leaves one out."""
        if isinstance(self.inputs, Mapping):
            raise InvalidParameterError("inputs are given either by name or by port, not both")
        self.inputs = _mapped(self.inputs, node, node.inputs, ports, "input")
        pairs = zip(node.inputs, ports, strict=False)
        self._left_out.update(value for value, port in pairs if value and port == FUSION_DISABLE_INDEX)

    def insert_outputs(self, node: Node, ports: Sequence[int]) -> None:
        """`ports[i]` is the fusion's output port for the node's output `i`. `FUSION_DISABLE_INDEX` leaves one out."""
        self.outputs = _mapped(self.outputs, node, node.outputs, ports, "output")

    def add_inner_node(self, name: str, type: str | FusedOp, /, **attrs: Any) -> InnerNodeInfo:
        """Adds a node of an ONNX op type or a fused op, for a result of type `SCOPE_TO_MULTI_NODES`."""
        self.inner_nodes.append(InnerNodeInfo(name, type, attrs))
        return self.inner_nodes[-1]

    def check_inner_nodes(self) -> None:
        """Raises InvalidParameterError for a fault in names, ports or order. The engine always calls it."""
        wire(self.inner_nodes, self.inputs and len(self.inputs), self.outputs and len(self.outputs))


def _mapped(known: Any, node: Node, values: Sequence[Value | None], ports: Sequence[int], side: str) -> list[Any]:
    mapped = list(known or ())
    if len(ports) > len(values):
        raise InvalidParameterError(f"{node.name!r} has {len(values)} {side}s, but {len(ports)} ports were given")
    for value, port in zip(values, ports, strict=False):
        if port == FUSION_DISABLE_INDEX:
            continue
        if not 0 <= port < 1 << 16:
            raise InvalidParameterError(f"{port} is not a port; FUSION_DISABLE_INDEX leaves an {side} out")
        mapped += [None] * (port + 1 - len(mapped))
        if mapped[port] not in (None, value):
            raise InvalidParameterError(f"{side} port {port} is given both {mapped[port]!r} and {value!r}")
        mapped[port] = value
    return mapped
