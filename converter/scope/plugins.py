"""Marks passes and lowerings, and finds the marked ones in a file or module.

The decorators leave no global trace, so a plugin that was loaded for one conversion is not part of the next.
"""

import importlib
import sys
import traceback
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, TypeVar
from zlib import crc32

from converter.errors import InvalidOptionError, MissingFileError
from converter.scope.passes import ScopeBasePass

Plugin: TypeAlias = str | PathLike[str] | ModuleType | type[ScopeBasePass] | ScopeBasePass | Callable[..., Any]
"""A Python file, a module or its name, a pass, or a function marked by `register_lowering`."""

GENERAL = "_scopefuse_general"
LOWERS = "_scopefuse_lowers"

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
        return cls

    return mark


def register_lowering(domain: str, op_type: str) -> Callable[[Function], Function]:
    """Makes a function the lowering of a custom-domain op, for conversions that load its module."""

    def mark(function: Function) -> Function:
        setattr(function, LOWERS, (*getattr(function, LOWERS, ()), (domain, op_type)))
        return function

    return mark


def marked_in(module: ModuleType) -> list[Any]:
    """The passes and lowerings that a module defines or imports, in that order."""
    candidates = (item for item in vars(module).values() if callable(item))
    return [item for item in candidates if {GENERAL, LOWERS} & getattr(item, "__dict__", {}).keys()]


def import_plugin(plugin: str | PathLike[str]) -> ModuleType:
    """A module by name, or a file, which is run anew each time."""
    path = Path(plugin).expanduser()
    is_name = isinstance(plugin, str) and all(part.isidentifier() for part in plugin.split("."))
    is_name = is_name and path.suffix != ".py"
    if not is_name and not path.is_file():
        raise MissingFileError(f"the plugin {str(plugin)!r} is not a file. Give a Python file or a module's name.")
    try:
        return importlib.import_module(str(plugin)) if is_name else _run_file(path)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and is_name and f"{plugin}.".startswith(f"{error.name}."):
            raise InvalidOptionError(
                f"no module {plugin!r} is installed. For a file, give its path with .py."
            ) from None
        raise InvalidOptionError(f"the plugin {str(plugin)!r} failed to load: {describe(error)}") from error


def describe(error: Exception) -> str:
    """An exception in one line, with the innermost place outside ScopeFuse's engine that it passed through."""
    own = str(Path(__file__).parents[1])
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((own, "<"))]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _run_file(path: Path) -> ModuleType:
    # Not through importlib, whose bytecode cache misses an edit of the same length within a second.
    module = ModuleType(f"_scopefuse_plugin_{crc32(bytes(path.resolve())):08x}")
    module.__file__ = str(path)
    # Dataclasses look their module up by name.
    sys.modules[module.__name__] = module
    # As a script can, it may import the modules beside it.
    sys.path.append(folder := str(path.resolve().parent))
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(folder)
    return module
