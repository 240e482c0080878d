"""The tree of scopes over the nodes of one graph."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from converter.errors import InvalidParameterError, suggestion
from converter.graph.ir import Node, ScopePath
from converter.scope.region import Region

if TYPE_CHECKING:
    import networkx as nx

    from converter.scope.graph import ScopeGraph

_INDEX = re.compile(r"(?<=.)[._][0-9]+\Z", re.DOTALL)


def scope_name(path: ScopePath) -> str:
    return "/" + "/".join(path)


def without_index(part: str) -> str:
    return _INDEX.sub("", part)


def common_path(paths: Iterable[ScopePath]) -> ScopePath:
    distinct = set(paths)
    first, last = min(distinct), max(distinct)
    depth = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))
    return first[:depth]


class Scope(Region):
    """A module of the source model, or a region that a pass recovered from the dataflow."""

    def __init__(self, graph: ScopeGraph, path: ScopePath, parent: Scope | None, module_class: str = "") -> None:
        super().__init__(graph, ())
        self.path = path
        self.parent = parent
        self.module_class = module_class
        self.op_counts: Counter[str] = Counter()
        """How many nodes of each op type it holds, recursively."""
        self.sub_type = ""
        """Set when a pattern of the running pass matches it."""
        self.is_named = True
        self.recovered_by: set[str] = set()
        """The names of the running pass's recovery rules that found exactly these nodes."""
        self.anchor: Node | None = None
        self.details: Any = None
        self._children: dict[str, Scope] = {}
        self._covered: list[Scope] = []
        """For a recovered scope: the scopes that lie wholly inside it but have another parent."""

    def __repr__(self) -> str:
        return f"<Scope {self.name!r}>"

    @property
    def name(self) -> str:
        """The path, with a leading slash."""
        return scope_name(self.path)

    @property
    def last_name(self) -> str:
        """The last part of the path, less a trailing `_N` or `.N`."""
        return without_index(self.path[-1]) if self.path else ""

    @property
    def direct_nodes(self) -> list[Node]:
        """The nodes that lie in none of its named sub-scopes, in topological order."""
        covered = {node for scope in self._covered if scope.is_named for node in scope._members()}
        return self.graph.ordered(node for node in self._nodes if node not in covered)

    @property
    def sub_scopes(self) -> list[Scope]:
        """Its children."""
        return list(self._children.values())

    @property
    def all_sub_scopes(self) -> list[Scope]:
        """All descendants, each before its own."""
        found: dict[Scope, None] = {}
        pending = [self]
        while pending:
            if (scope := pending.pop()) not in found:
                found[scope] = None
                pending.extend(reversed([*scope._children.values(), *scope._covered]))
        return list(found)[1:]

    def sub_scope(self, name: str) -> Scope | None:
        """The child with this unstripped last part, or the descendant at a relative path such as `output/dense`."""
        if name in self._children:
            return self._children[name]
        scope: Scope | None = self
        for part in name.strip("/").split("/"):
            scope = scope and scope._children.get(part)
        return scope

    def __getitem__(self, name: str) -> Scope:
        """Like `sub_scope`, but a missing one is an error."""
        if (scope := self.sub_scope(name)) is None:
            known = ("/".join(scope.path[len(self.path) :]) for scope in self.all_sub_scopes)
            raise InvalidParameterError(f"{self.name!r} has no sub-scope {name!r}. {suggestion(name, known)}")
        return scope

    def _members(self) -> Collection[Node]:
        if not self.is_named or not self._children:
            return self._nodes
        return {node: None for scope in (self, *self.all_sub_scopes) if scope.is_named for node in scope._nodes}

    def _lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class ScopeTree:
    """All scopes of a graph. Recovered scopes are part of it while the pass that declared them runs."""

    def __init__(self, graph: ScopeGraph, module_classes: Mapping[ScopePath, str]) -> None:
        self.root = Scope(graph, (), None, module_classes.get((), ""))
        self._module_classes = module_classes
        self._named = {self.root.path: self.root}
        self._marked: list[Scope] = []
        self._recovered_over: dict[Node, list[Scope]] = {}
        self._next_index: Counter[ScopePath] = Counter()

    @property
    def all_scopes(self) -> list[Scope]:
        """The root, then every other scope, each before its descendants."""
        return [self.root, *self.root.all_sub_scopes]

    @property
    def hierarchy(self) -> nx.DiGraph:
        """The tree as it is now, with an edge from each Scope to its children."""
        import networkx as nx

        tree: nx.DiGraph = nx.DiGraph()
        tree.add_node(self.root)
        tree.add_edges_from((scope.parent, scope) for scope in self.root.all_sub_scopes)
        return tree

    def common_ancestor(self, nodes: Iterable[Node]) -> Scope:
        """The innermost named scope that holds all these nodes."""
        path = common_path(node.scope for node in nodes)
        while path not in self._named:
            path = path[:-1]
        return self._named[path]

    def _add(self, node: Node) -> None:
        home = self._named.get(node.scope) or self._create(node.scope)
        home._nodes[node] = None
        for scope in home._lineage():
            scope.op_counts[node.op_type] += 1

    def _remove(self, node: Node) -> None:
        home = self._named[node.scope]
        del home._nodes[node]
        for scope in home._lineage():
            scope.op_counts[node.op_type] -= 1
            if not scope.op_counts[node.op_type]:
                del scope.op_counts[node.op_type]
            if not scope.op_counts and scope.parent is not None:
                del self._named[scope.path], scope.parent._children[scope.path[-1]]

    def _create(self, path: ScopePath) -> Scope:
        scope = self.root
        for depth, part in enumerate(path, 1):
            if (prefix := path[:depth]) not in self._named:
                child = Scope(scope.graph, prefix, scope, self._module_classes.get(prefix, ""))
                self._named[prefix] = scope._children[part] = child
            scope = self._named[prefix]
        return scope

    def _free_path(self, parent: ScopePath, name: str) -> ScopePath:
        while True:
            index = self._next_index[(*parent, name)]
            self._next_index[(*parent, name)] += 1
            if (path := (*parent, f"{name}_{index}" if index else name)) not in self._named:
                return path

    def _recover(self, name: str, nodes: Collection[Node]) -> Scope:
        """The scope of exactly these nodes, made if there is none. A region must come after those that contain it."""
        home = self.common_ancestor(nodes)
        others = self._recovered_over.get(next(iter(nodes)), ())
        around = [scope for scope in others if all(node in scope._nodes for node in nodes)]
        if home is not self.root and home.op_counts.total() == len(nodes):
            scope = home
        elif around and len(around[-1]._nodes) == len(nodes):
            scope = around[-1]
        else:
            parent = next((s for s in reversed(around) if self.common_ancestor(s._nodes) is home), home)
            scope = Scope(home.graph, self._free_path(parent.path, name), parent)
            scope.is_named, scope._nodes = False, dict.fromkeys(nodes)
            scope.op_counts.update(node.op_type for node in nodes)
            parent._children[scope.path[-1]] = scope
            held = Counter(s for node in nodes for s in self._named[node.scope]._lineage())
            scope._covered = [s for s, n in held.items() if n == s.op_counts.total() and s is not self.root]
            for outer in around:
                outer._covered.append(scope)
            for node in nodes:
                self._recovered_over.setdefault(node, []).append(scope)
        scope.recovered_by.add(name)
        self._marked.append(scope)
        return scope

    def _assign(self, scope: Scope, sub_type: str) -> None:
        scope.sub_type = sub_type
        self._marked.append(scope)

    def _clear_sub_types(self) -> None:
        for scope in self._marked:
            scope.sub_type = ""

    def _end_pass(self) -> None:
        """Drops the sub-types, and the recovered scopes that did not become the scope of a fusion."""
        for scope in self._marked:
            scope.sub_type, scope.recovered_by, scope.anchor, scope.details = "", set(), None, None
            if not scope.is_named and scope.parent and scope.parent._children.get(scope.path[-1]) is scope:
                del scope.parent._children[scope.path[-1]]
        self._marked.clear()
        self._recovered_over.clear()
