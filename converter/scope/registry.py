"""How passes and lowerings are registered, and the order in which the chosen ones run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import networkx as nx

from converter.errors import InvalidOptionError, suggestion
from converter.plugins import BUILT_IN, Extension, ExtensionPoint, describe, import_plugin, load
from converter.scope.features import op_types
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


class KnownPass(NamedTuple):
    instance: ScopeBasePass
    origin: str
    general: bool


@dataclass
class PassSet:
    """The passes to run, in order, and the plugins' lowerings by domain and op type."""

    passes: list[ScopeBasePass] = field(default_factory=list)
    lowerings: dict[tuple[str, str], Callable[..., Any]] = field(default_factory=dict)
    known: dict[str, KnownPass] = field(default_factory=dict)
    """Every pass, switched on or not, by name and in order."""
    others: list[Extension] = field(default_factory=list)
    """What else the plugins hold: kernels, transforms, formats and targets."""


class ScopeFusionPassRegistry:
    """Collects passes and lowerings. It starts empty."""

    def __init__(self) -> None:
        self._passes: dict[str, KnownPass] = {}
        self._lowerings: dict[tuple[str, str], Callable[..., Any]] = {}
        self._others: list[Extension] = []
        self._files: set[Path] = set()

    def load_built_in(self) -> None:
        """Adds every pass in the package `fusion_patterns`."""
        # The passes for whole layers go last, or their demands would change the order of the others.
        self._add(sorted(PASSES.built_in(), key=lambda each: _concerns_layers(each.item)))

    def load_installed(self) -> None:
        """Adds what installed packages offer under the entry point group `scopefuse.passes`."""
        for plugin, origin in PASSES.entry_points():
            self.register(plugin, origin)

    def register(self, plugin: Plugin, origin: str = "") -> None:
        """Adds a pass, a lowering, or all those of a file or module."""
        if isinstance(plugin, str | PathLike):
            if (path := Path(plugin).resolve()) not in self._files:
                self._files.add(path)
                self.register(import_plugin(plugin), origin or str(plugin))
        elif isinstance(plugin, ScopeBasePass) or (isinstance(plugin, type) and issubclass(plugin, ScopeBasePass)):
            self._add_pass(plugin, origin or plugin.__module__)
        elif extensions := load(plugin, origin):
            self._add(extensions)
        else:
            raise InvalidOptionError(
                f"the plugin {origin or plugin!r} has no class with @register_scope_fusion_pass(), "
                "and registers no lowering, kernel, transform, format or target"
            )

    def select(self, enable: Iterable[str] = (), disable: Iterable[str] = ()) -> PassSet:
        """The general and the enabled passes and those that they need, less the disabled ones."""
        enable, disable = op_types(enable), op_types(disable)
        enabled = self._checked(enable, "to enable")
        # A pass's own name counts for more than its family's.
        disabled = self._checked(disable, "to disable") - set(enable)
        if both := sorted(set(enable) & set(disable)):
            raise InvalidOptionError(f"the pass {both[0]!r} is both enabled and disabled")
        known = {name: self._passes[name] for name in self._order()}
        running = {name for name, p in known.items() if p.general or name in enabled} - disabled
        for name in reversed(known):
            if name in running:
                running |= self._checked(known[name].instance.needs, f"that {name!r} needs") - disabled
        chosen = [p.instance for name, p in known.items() if name in running]
        return PassSet(chosen, dict(self._lowerings), known, list(self._others))

    def _add(self, extensions: Iterable[Extension]) -> None:
        for each in extensions:
            if each.point == PASSES:
                self._add_pass(each.item, each.origin)
            elif each.point != LOWERINGS:
                self._others.append(each)
            elif self._lowerings.setdefault(each.key, each.item) is not each.item:
                raise InvalidOptionError(f"two plugins lower the op {'.'.join(each.key)}; load only one")

    def _add_pass(self, given: ScopeBasePass | type[ScopeBasePass], origin: str) -> None:
        if (other := self._passes.get(given.name)) is not None:
            if given is other.instance or given is type(other.instance):
                return
            if (other.general and not other.instance.last) or other.origin != BUILT_IN:
                names = f"two passes are named {given.name!r} ({other.origin} and {origin})"
                raise InvalidOptionError(f"{names}. Give one of them another `name`.")
            # A plugin takes the place of a built-in pass that is off by default or last, and runs where plugins do.
            del self._passes[given.name]
        if not isinstance(given.name, str) or not given.name or "," in given.name:
            raise InvalidOptionError(f"{origin}: a pass's name is a string without commas, not {given.name!r}")
        try:
            instance = given() if isinstance(given, type) else given
        except Exception as error:
            raise InvalidOptionError(f"{origin}: the pass {given.name!r} cannot be made: {describe(error)}") from error
        self._passes[given.name] = KnownPass(instance, origin, getattr(given, GENERAL, True))

    def _checked(self, names: Iterable[str], purpose: str) -> set[str]:
        """The passes of these names and families."""
        found: set[str] = set()
        for name in op_types(names):
            members = {own for own, known in self._passes.items() if name and known.instance.family == name}
            if name not in self._passes and not members:
                families = filter(None, (known.instance.family for known in self._passes.values()))
                advice = suggestion(name, dict.fromkeys([*self._passes, *families]))
                raise InvalidOptionError(f"there is no pass {name!r} {purpose}. {advice}")
            found |= {name} if name in self._passes else members
        return found

    def _order(self) -> list[str]:
        """The order of registration, changed no more than `after` and `before` demand."""
        demands: list[tuple[str, str]] = []
        for name, known in self._passes.items():
            earlier = (*op_types(known.instance.after), *op_types(known.instance.needs))
            demands += [(name, other) for other in self._checked(earlier, f"for {name!r} to run after")]
            demands += [(other, name) for other in self._checked(known.instance.before, f"for {name!r} to run before")]
        # A pass that waits for one of the last is late itself, or it would pull that one ahead of the others.
        waiting: nx.DiGraph[str] = nx.DiGraph(demands)
        late = {name for name, known in self._passes.items() if known.instance.last is True}
        late = late.union(*(nx.ancestors(waiting, name) for name in late if name in waiting))
        registered = sorted(self._passes, key=late.__contains__)
        position = {name: index for index, name in enumerate(registered)}
        follows: nx.DiGraph[str] = nx.DiGraph()
        follows.add_nodes_from(registered)
        follows.add_edges_from(sorted(demands, key=lambda pair: position[pair[1]]))
        if not nx.is_directed_acyclic_graph(follows):
            names = [name for name, _ in nx.find_cycle(follows)]
            raise InvalidOptionError(f"the order of the passes is a cycle: {' after '.join([*names, names[0]])}")
        return list(nx.dfs_postorder_nodes(follows))


def _concerns_layers(scope_pass: type[ScopeBasePass]) -> bool:
    return "layers" in (scope_pass.family, *op_types(scope_pass.needs), *op_types(scope_pass.after))


def load_passes(plugins: Iterable[Plugin] = (), enable: Iterable[str] = (), disable: Iterable[str] = ()) -> PassSet:
    """The built-in passes, those of installed packages, then those of `plugins`, switched and put in order."""
    registry = ScopeFusionPassRegistry()
    registry.load_built_in()
    registry.load_installed()
    for plugin in plugins:
        registry.register(plugin)
    return registry.select(enable, disable)
