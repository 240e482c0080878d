"""A graph with the tree of scopes over its nodes."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import networkx as nx

from converter.errors import InvalidParameterError, suggestion
from converter.graph.ir import Graph, Node, ScopePath
from converter.scope.bound import Bound
from converter.scope.dataflow import Dataflow
from converter.scope.paths import scope_name, without_index
from converter.scope.placement import adopt_strays, hoist_shared_work
from converter.scope.region import Region


class ScopeGraph(Dataflow):
    """The main graph of a model, or the body of an If, Loop or Scan, with its scopes. Passes only read it."""

    def __init__(self, graph: Graph, module_classes: Mapping[ScopePath, str] | None = None) -> None:
        super().__init__(graph)
        adopt_strays(graph.nodes, self)
        hoist_shared_work(graph.nodes)
        self.scope_tree = ScopeTree(self, module_classes or {})
        self.scope_tree._add(graph.nodes)

    @property
    def nodes(self) -> dict[str, Node]:
        """All nodes but shape arithmetic, by name, in topological order."""
        return self.scope_tree.root.nodes


class Scope(Region):
    """A module of the source model, or a region that a pass recovered from the dataflow."""

    graph: ScopeGraph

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
        self.readings: Sequence[Bound] = ()
        """What the pattern that matched it has bound, the best reading first."""
        self._readings_by: dict[object, Sequence[Bound]] = {}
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
        covered = {node for scope in self._covered if scope.is_named for node in scope.members}
        return self.graph.ordered(node for node in self._nodes if node not in covered)

    @property
    def sub_scopes(self) -> list[Scope]:
        """Its children."""
        hierarchy = self.graph.scope_tree.hierarchy
        return list(hierarchy.successors(self)) if self in hierarchy else []

    @property
    def all_sub_scopes(self) -> list[Scope]:
        """All descendants, each before its own."""
        own = list(nx.dfs_preorder_nodes(self.graph.scope_tree.hierarchy, self))[1:] if self.sub_scopes else []
        covered = [scope for outer in (self, *own) for scope in outer._covered]
        return list(dict.fromkeys([*own, *(inner for scope in covered for inner in (scope, *scope.all_sub_scopes))]))

    def sub_scope(self, name: str) -> Scope | None:
        """The child with this unstripped last part, or the descendant at a relative path such as `output/dense`."""
        scopes = self.graph.scope_tree._by_path
        return scopes.get((*self.path, name)) or scopes.get((*self.path, *name.strip("/").split("/")))

    def __getitem__(self, name: str) -> Scope:
        """Like `sub_scope`, but a missing one is an error."""
        if (scope := self.sub_scope(name)) is None:
            known = ("/".join(scope.path[len(self.path) :]) for scope in self.all_sub_scopes)
            raise InvalidParameterError(f"{self.name!r} has no sub-scope {name!r}. {suggestion(name, known)}")
        return scope

    @property
    def members(self) -> Collection[Node]:
        if not self.is_named or len(self._nodes) == self.op_counts.total():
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
        self._tree: nx.DiGraph[Scope] = nx.DiGraph()
        self._tree.add_node(self.root)
        self.hierarchy: nx.DiGraph[Scope] = self._tree.copy(as_view=True)
        """An edge from each Scope to its children. It is read-only, and follows every rewrite."""
        self._module_classes = module_classes
        self._named = {self.root.path: self.root}
        self._recovered: dict[ScopePath, Scope] = {}
        self._by_path = ChainMap(self._named, self._recovered)
        self._marked: list[Scope] = []
        self._recovered_over: dict[Node, list[Scope]] = {}
        self._next_index: Counter[ScopePath] = Counter()

    @property
    def all_scopes(self) -> list[Scope]:
        """The root, then every other scope, each before its descendants."""
        return [self.root, *self.root.all_sub_scopes]

    def common_ancestor(self, nodes: Iterable[Node]) -> Scope:
        """The innermost named scope that holds all these nodes."""
        homes = set(map(self._innermost, {node.scope for node in nodes}))
        if len(homes) == 1:
            return homes.pop()
        shared = set.intersection(*({home, *nx.ancestors(self._tree, home)} for home in homes))
        return max(shared, key=lambda scope: len(scope.path))

    def free_path(self, parent: ScopePath, name: str) -> ScopePath:
        """The path for a new scope: `name`, or `name_1` and so on. Each is handed out once."""
        while True:
            index = self._next_index[(*parent, name)]
            self._next_index[(*parent, name)] += 1
            if (path := (*parent, f"{name}_{index}" if index else name)) not in self._named:
                return path

    def _innermost(self, path: ScopePath) -> Scope:
        """A scope goes with its last node, but a pass may still hold such a node."""
        return self._named.get(path) or self._innermost(path[:-1])

    def _add(self, nodes: Iterable[Node]) -> None:
        for node in (node for node in nodes if not node.is_sizes):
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
                self._tree.remove_node(self._named.pop(scope.path))

    def _create(self, path: ScopePath) -> Scope:
        scope = self.root
        for depth in range(1, len(path) + 1):
            if (prefix := path[:depth]) not in self._named:
                self._named[prefix] = Scope(scope.graph, prefix, scope, self._module_classes.get(prefix, ""))
                self._tree.add_edge(scope, self._named[prefix])
            scope = self._named[prefix]
        return scope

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
            scope = Scope(home.graph, self.free_path(parent.path, name), parent)
            scope.is_named, scope._nodes = False, dict.fromkeys(nodes)
            scope.op_counts.update(node.op_type for node in nodes)
            self._recovered[scope.path] = scope
            self._tree.add_edge(parent, scope)
            held = Counter(s for node in nodes for s in self._named[node.scope]._lineage())
            scope._covered = [s for s, n in held.items() if n == s.op_counts.total() and s is not self.root]
            for outer in around:
                outer._covered.append(scope)
            for node in nodes:
                self._recovered_over.setdefault(node, []).append(scope)
        scope.recovered_by.add(name)
        self._marked.append(scope)
        return scope

    def end_pass(self) -> None:
        """Drops the sub-types and the recovered scopes. A fusion has made a named one in its place."""
        for scope in self._marked:
            scope.sub_type, scope.recovered_by, scope.anchor, scope.details = "", set(), None, None
            scope.readings, scope._readings_by = (), {}
        self._tree.remove_nodes_from(self._recovered.values())
        for collection in (self._recovered, self._marked, self._recovered_over):
            collection.clear()
