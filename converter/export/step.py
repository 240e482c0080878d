"""What transforms and formats share: their fields are options of the conversion, and they add to its report."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

from converter.errors import InvalidOptionError
from converter.plugins import ExtensionPoint

Class = TypeVar("Class", bound=type)


class Step:
    """One instance serves one conversion. In a subclass, `width: Annotated[int, "Its help."] = 8` is `--width`."""

    rtol: ClassVar[float | None] = None
    """For a step that moves the outputs on purpose: the check's tolerance, unless the user gives one."""
    details: dict[str, Any]
    """What the step wants the report to show, as JSON values."""
    samples: Sequence[Mapping[str, Any]] = ()
    """The user's `--inputs`."""
    lowerings: Mapping[tuple[str, str], Callable[..., Any]] = MappingProxyType({})
    """Those of the plugins, by domain and op type."""


def registering(point: ExtensionPoint, base: type[Step], name: str) -> Callable[[Class], Class]:
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        raise InvalidOptionError(f"{point.name} are registered under a name of letters, digits, _ and -, not {name!r}")

    def register(cls: Class) -> Class:
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise InvalidOptionError(f"{cls!r} must be a subclass of {base.__name__}")
        dataclass(kw_only=True, eq=False)(cls)
        return point.mark(name)(cls)

    return register


def options_of(step: type[Step]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(step, eval_str=True).parameters
