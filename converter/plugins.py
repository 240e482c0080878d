"""Loads plugins, and finds what they mark: passes, lowerings, kernels, transforms, formats and targets.

A mark lies on the marked object and leaves no global trace, so a plugin of one conversion is not part of the next.
"""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar
from zlib import crc32

from converter.errors import InvalidOptionError, MissingFileError

BUILT_IN = "built-in"
_MARKS = "_scopefuse_marks"

Item = TypeVar("Item")

IMPORTED: set[str] = set()
"""The plugins that this process has imported."""


@dataclass(frozen=True)
class Extension:
    """One marked object. It stands for itself in a list of plugins, so a file need not be run twice."""

    point: "ExtensionPoint"
    item: Any
    key: Any
    """What it was marked with, such as its name."""
    origin: str


@dataclass(frozen=True)
class ExtensionPoint:
    """One kind of thing that plugins add. Installed packages offer it under the entry point group `scopefuse.NAME`."""

    name: str
    package: str = ""
    """The package whose modules hold the built-in ones. All are imported, so they import heavy libraries on use."""

    def mark(self, key: Any = None) -> Callable[[Item], Item]:
        """A decorator for a class, a function or an instance. Subclasses of a marked class are not marked."""

        def decorate(item: Item) -> Item:
            assign: Any = setattr if isinstance(item, type) else object.__setattr__
            assign(item, _MARKS, (*_marks(item), (self, key)))
            return item

        return decorate

    def built_in(self) -> list[Extension]:
        """Everything that the modules of `package` mark, for any point."""
        return list(_built_in(self.package))

    def entry_points(self) -> Iterable[tuple[Any, str]]:
        folders = tuple((path, path.stat().st_mtime_ns) for path in map(Path, sys.path) if path.exists())
        for entry in (each for each in _own_entry_points(folders) if each.group == f"scopefuse.{self.name}"):
            origin = f"package {entry.dist.name if entry.dist else entry.name}"
            IMPORTED.add(origin)
            try:
                plugin = entry.load()
            except Exception as error:
                raise InvalidOptionError(
                    f"{origin} failed to load: {describe(error)}. Repair or uninstall it."
                ) from error
            yield plugin, origin

    def find(self, plugins: Iterable[Any] = ()) -> list[Extension]:
        """Those of `plugins`, of installed packages, then the built-in ones. An imported one counts once."""
        given = [*((plugin, "") for plugin in plugins), *self.entry_points()]
        found = [*(each for plugin, origin in given for each in load(plugin, origin)), *self.built_in()]
        return list({(id(each.item), each.key): each for each in found if each.point == self}.values())

    def by_name(self, plugins: Iterable[Any] = ()) -> dict[str, Extension]:
        """As `find`, where the keys are names."""
        named: dict[str, Extension] = {}
        for each in self.find(plugins):
            if (other := named.setdefault(each.key, each)).origin != each.origin:
                raise InvalidOptionError(
                    f"two {self.name} are named {each.key!r} ({each.origin} and {other.origin}). Rename one of them."
                )
        return named


def load(plugin: Any, origin: str = "") -> list[Extension]:
    """What a file, a module or its name defines or imports, in that order; or a marked object itself."""
    if isinstance(plugin, Extension):
        return [plugin]
    if isinstance(plugin, str | PathLike):
        return load(import_plugin(plugin), origin or str(plugin))
    if isinstance(plugin, ModuleType):
        items, origin = list(vars(plugin).values()), origin or plugin.__name__
    elif _marks(plugin):
        items, origin = [plugin], origin or plugin.__module__
    else:
        raise InvalidOptionError(f"{plugin!r} is not a plugin: give a file, a module, or what a register_... marks")
    return [Extension(point, item, key, origin) for item in items for point, key in _marks(item)]


@cache
def _built_in(package: str) -> list[Extension]:
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    return [each for module in modules for each in load(importlib.import_module(module.name), BUILT_IN)]


@lru_cache(maxsize=1)
def _own_entry_points(folders: object) -> list[Any]:
    """`folders` changes when a package is installed. The import is here because `--help` can do without it."""
    from importlib.metadata import entry_points

    found = entry_points()
    groups = (group for group in found.groups if group.startswith("scopefuse."))
    return sorted((entry for group in groups for entry in found.select(group=group)), key=lambda entry: entry.name)


def _marks(item: object) -> tuple[tuple[ExtensionPoint, Any], ...]:
    return getattr(item, "__dict__", {}).get(_MARKS, ())


def import_plugin(plugin: str | PathLike[str]) -> ModuleType:
    """A module by name, or a file, which is run anew each time."""
    path = Path(plugin).expanduser()
    is_name = isinstance(plugin, str) and all(part.isidentifier() for part in plugin.split("."))
    is_name = is_name and path.suffix != ".py"
    if not is_name and not path.is_file():
        raise MissingFileError(f"the plugin {str(plugin)!r} is not a file. Give a Python file or a module's name.")
    IMPORTED.add(str(plugin))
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
    own = str(Path(__file__).parent)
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
