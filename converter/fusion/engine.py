"""Runs each pass on each graph of a model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from converter.errors import InvalidParameterError, ScopeFuseError
from converter.fusion.exclusion import Exclusions
from converter.fusion.log import FusionLog, Refusal, RefusedError, Stage
from converter.fusion.probe import Prober
from converter.fusion.rewriter import Plan, Rewriter
from converter.graph import Node
from converter.graph.ir import Graph, Model
from converter.scope import (
    SCOPE_INVALID_TYPE,
    Declined,
    FusionScopesResult,
    Match,
    PassSet,
    Recovered,
    Scope,
    ScopeBasePass,
    ScopeGraph,
    ScopePattern,
    ScopeRecovery,
    ScopesResult,
)
from converter.scope.patterns import match_patterns
from converter.scope.plugins import describe
from converter.scope.registry import BUILT_IN
from converter.scope.tree import scope_name


def fuse(model: Model, pass_set: PassSet, exclude_scopes: Iterable[str] = (), *, explain: str = "") -> FusionLog:
    """Rewrites the model in place. With `explain`, the log also holds the misses of the pass of that name."""
    run = _Run(model, pass_set, Exclusions(exclude_scopes), explain)
    run.taken_names.update((node.name, 0) for node in model.graph.walk())
    run.exclusions.glob_for(node.scope for node in model.graph.walk())
    run.fuse_graph(model.graph)
    run.exclusions.require_all_used()
    run.log.misses = [miss for _, miss in sorted(run.misses, key=lambda ranked: ranked[0])]
    run.drop_settled_refusals()
    return run.log


@dataclass
class _Run:
    model: Model
    pass_set: PassSet
    exclusions: Exclusions
    explain: str
    log: FusionLog = field(default_factory=FusionLog)
    prober: Prober = field(default_factory=Prober)
    taken_names: dict[str, int] = field(default_factory=dict)
    misses: list[tuple[tuple[float, float], Refusal]] = field(default_factory=list)

    def fuse_graph(self, graph: Graph) -> None:
        """Bodies come first, because a value's consumers are those of one graph at a time."""
        for node in graph.nodes:
            if subgraphs := node.subgraphs:
                for subgraph in subgraphs:
                    self.fuse_graph(subgraph)
                node.captures = tuple(dict.fromkeys(value for inner in subgraphs for value in inner.free_values()))
        graph.remove_dead_nodes()
        rewriter = Rewriter(ScopeGraph(graph, self.model.module_classes), self.prober, self.taken_names)
        for scope_pass in self.pass_set.passes:
            _PassRun(self, scope_pass, rewriter).run()
        rewriter.graph._write_back()

    def drop_settled_refusals(self) -> None:
        """That an anchor led nowhere, or a built-in pass declined, is of no interest once the nodes are fused."""
        fused = {node.name for fusion in self.log.fusions if fusion.kind != "grouped" for node in fusion.before}
        self.log.misses = [miss for miss in self.log.misses if not fused.issuperset(miss.nodes or [""])]
        quiet = {name for name, known in self.pass_set.known.items() if known.origin == BUILT_IN} - {self.explain}
        self.log.refusals = [
            refusal
            for refusal in self.log.refusals
            if refusal.pass_name not in quiet or refusal.stage == "error" or not fused.issuperset(refusal.nodes or [""])
        ]


class _PassRun:
    """One pass on one graph. Whatever the pass raises becomes a refusal."""

    def __init__(self, run: _Run, scope_pass: ScopeBasePass, rewriter: Rewriter) -> None:
        self._run, self._pass, self._rewriter = run, scope_pass, rewriter
        self._graph, self._tree = rewriter.graph, rewriter.graph.scope_tree
        self._explains = run.explain == scope_pass.name

    def run(self) -> None:
        groups: list[ScopesResult] = []
        with self._recording(self._run.log.refusals, "/", ()):
            self._recover()
            on_miss = self._note_miss if self._explains else None
            self._pass.matches = match_patterns(self._tree, self._pass.define_patterns(), on_miss)
            if self._pass.matches:
                groups = list(map(self._adopted, self._pass.last_match_scopes_and_ops(self._graph)))
        for group in groups:
            self._fuse(group)
        self._pass.matches = ()
        self._tree._end_pass()

    def _recover(self) -> None:
        rules = [self._pass.recovery] if isinstance(self._pass.recovery, ScopeRecovery) else self._pass.recovery
        found = []
        for rule in rules:
            anchors = self._graph.find(*rule.anchors)
            if self._explains and not anchors:
                self._note("/", "recovery", f"an anchor: {' or '.join(rule.anchors)}", "none", (2, 0))
            for anchor in anchors:
                with self._recording(self._run.log.refusals, scope_name(anchor.scope), [anchor]):
                    grown = rule.grow(anchor, self._graph)
                    nodes, details = grown if isinstance(grown, Recovered) else (grown or (), None)
                    if members := [node for node in dict.fromkeys(self._rewriter.current(nodes)) if not node.is_sizes]:
                        found.append((members, rule.name, anchor, details))
                    elif self._explains:
                        expected = f"a {rule.name} around {anchor.name!r}"
                        self._note(scope_name(anchor.scope), "recovery", expected, "none", (1, 0), anchor.name)
        for members, name, anchor, details in sorted(found, key=lambda region: -len(region[0])):
            scope = self._tree._recover(name, members)
            if scope.anchor is None:
                scope.anchor, scope.details = anchor, details

    def _adopted(self, group: ScopesResult) -> ScopesResult:
        if not isinstance(group, ScopesResult) or not group._members():
            raise InvalidParameterError(f"each group must be a ScopesResult with one or more nodes, not {group!r}")
        group.graph = self._graph
        return group

    def _fuse(self, group: ScopesResult) -> None:
        if self._rewriter.is_done(group._members(), self._pass.name):
            return
        refusals: list[Refusal] = []
        plan, name = None, group.scope.name
        with self._recording(refusals, name, group._members()):
            group._nodes = dict.fromkeys(self._rewriter.current(group._members()))
            self._require_included(group, [group.anchor] if group.anchor else group._members())
            plan = self._first_plan(group, refusals)
        if plan is None:
            self._run.log.refusals += dict.fromkeys(refusals)
            if self._explains and not refusals:
                self._note(name, "declined", "a result from generate_fusion_result", "none", (0, 0))
        else:
            self._run.log.fusions.append(self._rewriter.apply(plan, self._pass.name))

    def _first_plan(self, group: ScopesResult, refusals: list[Refusal]) -> Plan | None:
        offered = self._pass.generate_fusion_result(group)
        for result in [offered] if isinstance(offered, FusionScopesResult) else offered or ():
            with self._recording(refusals, group.scope.name, group._members()):
                if not isinstance(result, FusionScopesResult):
                    raise RefusedError("validation", "a FusionScopesResult", repr(result))
                if result.type == SCOPE_INVALID_TYPE:
                    raise Declined("a group that the pass accepts", result.description or "one that it declines")
                nodes = self._rewriter.current(group._members() if result.nodes is None else result.nodes)
                self._require_included(group, nodes)
                return self._rewriter.plan(group, nodes, result)
        return None

    def _require_included(self, group: ScopesResult, nodes: Iterable[Node]) -> None:
        if glob := self._run.exclusions.glob_for(_paths(group, nodes)):
            raise RefusedError("excluded", "a scope that is not excluded", f"one that fits --exclude-scope {glob}")

    @contextmanager
    def _recording(self, refusals: list[Refusal], scope: str, nodes: Iterable[Node]) -> Iterator[None]:
        reason: tuple[Stage, str, str]
        try:
            yield
        except RefusedError as error:
            reason = error.stage, error.expected, error.found
        except Declined as error:
            reason = "declined", error.expected, error.found
        except ScopeFuseError as error:
            reason = "validation", "a valid pass and result", str(error)
        except Exception as error:
            reason = "error", "no exception", describe(error)
        else:
            return
        refusals.append(Refusal(self._pass.name, scope, *reason, tuple(node.name for node in nodes)))

    def _note_miss(self, scope: Scope, pattern: ScopePattern, misses: list[Match]) -> None:
        expected, found = ("; ".join(texts) for texts in zip(*((m.expected, m.found) for m in misses), strict=True))
        distance = sum(miss.distance for miss in misses)
        self._note(scope.name, "feature", expected, found, (len(misses) / len(pattern.features), distance))

    def _note(
        self, scope: str, stage: Stage, expected: str, found: str, distance: tuple[float, float], *nodes: str
    ) -> None:
        self._run.misses.append((distance, Refusal(self._pass.name, scope, stage, expected, found, nodes)))


def _paths(group: ScopesResult, nodes: Iterable[Node]) -> Iterator[tuple[str, ...]]:
    yield from (scope.path for scope in group.scopes)
    yield from (node.scope for node in nodes)
