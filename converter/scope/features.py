"""Tests of a scope: its op counts and names, and the base of those that read its mathematics."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from converter.errors import InvalidParameterError
from converter.scope.bound import Bound
from converter.scope.tree import Scope, ScopeGraph

ScopeAttrValue: TypeAlias = int | float | str | bool


@dataclass(frozen=True)
class Match:
    """Whether a scope has a feature, which is also its truth value, and if not, why."""

    matched: bool
    expected: str = ""
    found: str = ""
    distance: float = 1
    """How far off it is, such as the difference of two counts. `explain` shows the nearest misses first."""

    def __bool__(self) -> bool:
        return self.matched


class Declined(Exception):
    """Raised by a pass or a feature to leave an anchor or a group as it is.

    The report shows what was expected and found. One that is `quiet` is no near miss, and only `explain` shows it.
    """

    def __init__(self, expected: str, found: object, *, quiet: bool = False) -> None:
        super().__init__(expected, found)
        self.expected, self.found, self.quiet = expected, str(found), quiet
        self.feature: ScopeBaseFeature | None = None
        """Set by the pattern, if one of its features raised it."""

    def __str__(self) -> str:
        return f"expected {self.expected}, found {self.found}"


class ScopeBaseFeature(ABC):
    """Subclass it for a test of your own. `passes` and `explain` show a feature as the call that made it."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        feature = super().__new__(cls)
        vars(feature)["_call"] = arguments, keywords
        return feature

    def __repr__(self) -> str:
        arguments, keywords = vars(self)["_call"]
        written = [*map(_written, arguments), *(f"{name}={_written(given)}" for name, given in keywords.items())]
        return f"{type(self).__name__}({', '.join(written)})"

    @abstractmethod
    def match(self, scope: Scope) -> Match | bool:
        """A `Match` lets `convert-model explain` say what was expected and found."""


def _written(argument: Any) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_written, argument))}]"
    return getattr(argument, "__name__", None) or repr(argument)


class BindingFeature(ScopeBaseFeature):
    """A feature that finds its scope in the dataflow, and hands the pass what it works out on the way.

    The first one in a pattern starts from each node of the op types `anchors`. Each further one goes on from what the
    one before has bound.
    """

    anchors: Iterable[str] = ()

    @abstractmethod
    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterable[Bound]:
        """The readings that follow from this one, best first. Raise `Declined` to say why there is none."""

    def match(self, scope: Scope) -> Match:
        found = any(self in getattr(pattern, "features", ()) for pattern in scope._readings_by)
        return Match(found, "a scope that this feature found", "another scope")


class NodeOpTypeFeature(ScopeBaseFeature):
    """The scope holds, recursively, so many nodes of an op type, or of several together.

    With `step` 0 the count equals `num` (-1 means absent) or lies in the range `num`. Otherwise the type is present and
    `count % step == num`. With `source`, the nodes of the model file are counted, by their own (TensorFlow) op types.
    """

    def __init__(self, op_type: str | Iterable[str], num: int | range, step: int = 0, *, source: bool = False) -> None:
        self.op_types = op_types(op_type)
        self.num, self.step, self.source = num, step, source
        if step and (isinstance(num, range) or not 0 <= num < step):
            raise InvalidParameterError(f"with step {step}, num is a remainder from 0 to {step - 1}, not {num}")
        if isinstance(num, range):
            self._allowed, wanted = num, f"{num[0]} to {num[-1]}" if num and num.step == 1 else str(num)
        elif step:
            self._allowed = range(num or step, 1 << 62, step)
            wanted = f"{', '.join(map(str, self._allowed[:3]))}, ..."
        elif num < -1:
            raise InvalidParameterError(f"num is a count, or -1 for an absent op, not {num}")
        else:
            self._allowed, wanted = range(max(num, 0), max(num, 0) + 1), str(num) if num > 0 else "no"
        self._types = " or ".join(self.op_types)
        self._expected = f"{wanted} {self._types}"

    def match(self, scope: Scope) -> Match:
        if self.source:
            origins = {id(origin): origin for node in scope.members for origin in [node.source or node]}
            count = sum(origin.op_type in self.op_types for origin in origins.values())
        else:
            count = sum(scope.op_counts[op_type] for op_type in self.op_types)
        if count in self._allowed:
            return Match(True)
        return Match(False, self._expected, f"{count} {self._types}", max(1, abs(count - self._allowed.start)))


class NodeAttrFeature(ScopeBaseFeature):
    """A direct node of this op type has this attribute value. With `source`, as the model file had them."""

    def __init__(self, op_type: str, attr: str, value: ScopeAttrValue | Iterable[int], *, source: bool = False) -> None:
        self.op_type, self.attr, self.source = op_type, attr, source
        self.value = tuple(value) if isinstance(value, list) else value

    def match(self, scope: Scope) -> Match:
        origins = [(self.source and node.source) or node for node in scope.direct_nodes]
        found = [origin.attrs.get(self.attr) for origin in origins if origin.op_type == self.op_type]
        return Match(
            any(map(self._equals, found)),
            f"a direct {self.op_type} with {self.attr} = {self.value!r}",
            ", ".join(dict.fromkeys(map(repr, found))) or f"no direct {self.op_type}",
        )

    def _equals(self, found: object) -> bool:
        if isinstance(found, float) and isinstance(self.value, int | float):
            # Model files hold float attributes in single precision.
            return math.isclose(found, self.value, rel_tol=2**-23)
        if isinstance(found, list):
            found = tuple(found)
        return isinstance(found, int | str | tuple) and found == self.value


class ScopeFeature(ScopeBaseFeature):
    """All of three tests, each switched off by an empty string.

    `num` descendants carry `sub_type`; `last_name` equals `suffix`; some descendant's `last_name` contains the mask.
    """

    def __init__(self, sub_type: str = "", num: int | range = 1, suffix: str = "", sub_scope_mask: str = "") -> None:
        self.sub_type, self.num, self.suffix, self.sub_scope_mask = sub_type, num, suffix, sub_scope_mask

    def match(self, scope: Scope) -> Match:
        if self.suffix and scope.last_name != self.suffix:
            return Match(False, f"last name {self.suffix!r}", repr(scope.last_name))
        inner = scope.all_sub_scopes if self.sub_type or self.sub_scope_mask else []
        count = sum(other.sub_type == self.sub_type for other in inner)
        if self.sub_type and count not in (self.num if isinstance(self.num, range) else [max(self.num, 0)]):
            return Match(False, f"{self.num} sub-scopes of sub-type {self.sub_type!r}", str(count))
        if self.sub_scope_mask and not any(self.sub_scope_mask in other.last_name for other in inner):
            names = list(dict.fromkeys(other.last_name for other in inner))
            return Match(False, f"a sub-scope with {self.sub_scope_mask!r} in its name", ", ".join(names[:8]) or "none")
        return Match(True)


class ScopePathFeature(ScopeBaseFeature):
    """The scope's path ends in these parts, such as `layer.*/output/dense` or `block*_up`.

    `*` is any number. At the end of a part, `.*` or `_*` is any index, or none.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._parts = [_part_pattern(part) for part in path.strip("/").split("/")]

    def match(self, scope: Scope) -> Match:
        tail = scope.path[-len(self._parts) :]
        pairs = zip(reversed(tail), reversed(self._parts), strict=False)
        missing = len(self._parts) - sum(wanted.fullmatch(part) is not None for part, wanted in pairs)
        # Without the numbers, equal layers give one reason.
        found = re.sub("[0-9]+", "*", "/".join(tail)) if "*" in self.path else "/".join(tail)
        return Match(not missing, f"a path that ends in {self.path}", found, missing)


def _part_pattern(part: str) -> re.Pattern[str]:
    stem, index = (part[:-2], "([._][0-9]+)?") if part.endswith((".*", "_*")) else (part, "")
    return re.compile(f"{re.escape(part)}|{'[0-9]+'.join(map(re.escape, stem.split('*')))}{index}")


class RecoveredFeature(ScopeBaseFeature):
    """A recovery rule of the pass (the one of this name, if given) found exactly this scope's nodes."""

    def __init__(self, rule: str = "") -> None:
        self.rule = rule

    def match(self, scope: Scope) -> Match:
        matched = self.rule in scope.recovered_by if self.rule else bool(scope.recovered_by)
        return Match(matched, f"a scope recovered by {self.rule or 'the pass'}", "another scope")


def op_types(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))
