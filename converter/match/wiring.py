"""A block that is given node by node."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from converter.errors import InvalidParameterError
from converter.graph import Node, Value
from converter.match.walks import require_private
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph

_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "And", "Or", "Equal")
_TRIES_FOR_A_LINE = 16


class _Name(NamedTuple):
    text: str


class _Line(NamedTuple):
    results: list[str]
    op_type: str
    operands: list[Any]
    """Each is a _Name, a number, a list, None or the Ellipsis."""
    attrs: dict[str, Any]


class Wiring(BindingFeature):
    """Exactly these nodes, one on each line, as in `s = Sin(x)`. The last one gives the block's result.

    A name that no line makes is an operand, and is bound. A number or a list is a constant with those elements, `...`
    is any constant or size, and None an input that is left out. Attributes that are given, as in `axis=1`, must be
    equal. The two operands of Add, Mul and their like may change places.
    """

    def __init__(self, text: str) -> None:
        self._lines = [_parsed(line.strip()) for line in text.splitlines() if line.partition("#")[0].strip()]
        if not self._lines:
            raise InvalidParameterError("Wiring needs one or more lines, such as 's = Sin(x)'")
        self._makers: dict[str, _Line] = {}
        read = {self._lines[-1].results[0]}
        for line in reversed(self._lines):
            if read.isdisjoint(line.results) or not self._makers.keys().isdisjoint(line.results):
                raise InvalidParameterError(f"Wiring: {line.results[0]!r} must be made once, and read by a later line")
            self._makers |= dict.fromkeys(line.results, line)
            names = {each.text for each in line.operands if isinstance(each, _Name)}
            if early := names & self._makers.keys():
                raise InvalidParameterError(f"Wiring: {min(early)!r} is read before the line that makes it")
            read |= names
        self.anchors = [self._lines[-1].op_type]

    def __repr__(self) -> str:
        return f"Wiring({len(self._lines)} nodes, up to {self._lines[-1].op_type})"

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        values, nodes = self.at(bound.anchor, graph)
        operands = {name: value for name, value in values.items() if name not in self._makers}
        yield bound.at(bound.anchor.output).updated(**operands).spanning(len(nodes))

    def at(self, last: Node, graph: ScopeGraph) -> tuple[dict[str, Value], set[Node]]:
        """The value of each name, and the nodes. Raises Declined if they do not end in this node."""
        pending = [(len(self._lines), {self._lines[-1].results[0]: last.output})]
        nearest = len(self._lines)
        for _ in range(_TRIES_FOR_A_LINE * len(self._lines)):
            if not pending:
                break
            left, values = pending.pop()
            if not left:
                nodes = {node for name in self._makers if (node := graph.producer(values[name]))}
                require_private(nodes, [last.output], graph)
                return values, nodes
            nearest = min(nearest, left)
            pending += [(left - 1, more) for more in self._continued(self._lines[left - 1], values, graph)][::-1]
        line = self._lines[nearest - 1]
        raise Declined(f"the node {line.results[0]} = {line.op_type}(...)", "another one", quiet=True)

    def _continued(self, line: _Line, values: dict[str, Value], graph: ScopeGraph) -> Iterator[dict[str, Value]]:
        node = graph.producer(next(values[name] for name in line.results if name in values))
        if not node or node.op_type != line.op_type or node.captures or len(node.outputs) != len(line.results):
            return
        if len(node.inputs) != len(line.operands) or not all(
            _equal(node.attrs.get(k), v) for k, v in line.attrs.items()
        ):
            return
        swaps = node.op_type in _COMMUTATIVE and len(set(node.inputs)) == len(node.inputs) == 2
        for inputs in (node.inputs, node.inputs[::-1])[: 1 + swaps]:
            more = dict(values)
            pairs = (
                *zip(map(_Name, line.results), node.outputs, strict=True),
                *zip(line.operands, inputs, strict=True),
            )
            if all(self._fits(wanted, value, more, graph) for wanted, value in pairs):
                yield more

    def _fits(self, wanted: Any, value: Value | None, values: dict[str, Value], graph: ScopeGraph) -> bool:
        if wanted is None or value is None:
            return wanted is value
        if wanted is ...:
            return value.is_constant or value.sizes is not None
        if not isinstance(wanted, _Name):
            return value.data is not None and value.data.size == np.size(wanted) and _holds(value, wanted)
        maker, node = self._makers.get(wanted.text), graph.producer(value)
        is_made_so = maker is None or (node is not None and node.op_type == maker.op_type)
        return is_made_so and values.setdefault(wanted.text, value) is value


@np.errstate(all="ignore")
def _holds(constant: Value, numbers: Any) -> bool:
    """A float counts as it would be rounded to the constant's type."""
    wanted = np.ravel(numbers)
    is_rounded = wanted.dtype.kind == "f" and np.dtype(constant.dtype).kind not in "iub"
    return (wanted.astype(constant.dtype) if is_rounded else wanted).tolist() == constant.elements


def _equal(found: Any, wanted: Any) -> bool:
    if isinstance(found, float) and isinstance(wanted, int | float):
        # Model files hold float attributes in single precision.
        return bool(np.float32(found) == np.float32(wanted))
    return not isinstance(found, np.ndarray) and found == (tuple(wanted) if isinstance(wanted, list) else wanted)


def _parsed(line: str) -> _Line:
    try:
        match ast.parse(line).body:
            case [ast.Assign([ast.Name() | ast.Tuple() as made], ast.Call(ast.Name(op_type), given, keywords))]:
                results = [ast.unparse(name) for name in getattr(made, "elts", [made])]
                operands = [_Name(each.id) if isinstance(each, ast.Name) else ast.literal_eval(each) for each in given]
                return _Line(results, op_type, operands, {str(k.arg): ast.literal_eval(k.value) for k in keywords})
    except (SyntaxError, ValueError):
        pass
    raise InvalidParameterError(f"Wiring: each line is like 'y = Softmax(x, axis=1)', which {line!r} is not")
