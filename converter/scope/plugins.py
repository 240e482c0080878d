"""The decorators that make a class a pass, and a function a lowering, of the module that holds it."""

from collections.abc import Callable
from os import PathLike
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from converter.errors import InvalidOptionError
from converter.plugins import ExtensionPoint
from converter.plugins import describe as describe
from converter.plugins import import_plugin as import_plugin
from converter.scope.passes import ScopeBasePass

Plugin: TypeAlias = str | PathLike[str] | ModuleType | type[ScopeBasePass] | ScopeBasePass | Callable[..., Any]
"""A Python file, a module or its name, a pass, or anything that a `register_...` decorator marks."""

PASSES = ExtensionPoint("passes", "fusion_patterns")
LOWERINGS = ExtensionPoint("lowerings")
"""They are installed with the passes."""
GENERAL = "_scopefuse_general"

PassClass = TypeVar("PassClass", bound=type[ScopeBasePass])
Function = TypeVar("Function", bound=Callable[..., Any])


def register_scope_fusion_pass(general: bool = True) -> Callable[[PassClass], PassClass]:
    """Makes a class a pass of its module. A general pass runs by default, any other only with `--enable`."""
    if not isinstance(general, bool):
        raise InvalidOptionError("write @register_scope_fusion_pass(), with the parentheses")

    def mark(cls: PassClass) -> PassClass:
        if not (isinstance(cls, type) and issubclass(cls, ScopeBasePass)):
            raise InvalidOptionError(f"{cls!r} must be a subclass of ScopeBasePass")
        setattr(cls, GENERAL, general)
        return PASSES.mark()(cls)

    return mark


def register_lowering(domain: str, op_type: str) -> Callable[[Function], Function]:
    """Makes a function the lowering of a custom-domain op, for conversions that load its module."""
    return LOWERINGS.mark((domain, op_type))
