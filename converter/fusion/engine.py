"""Runs each pass on each graph of a model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from converter import fused
from converter.errors import InvalidParameterError, ScopeFuseError
from converter.fusion.exclusion import Exclusions
from converter.fusion.log import FusionLog, Refusal, RefusedError, Stage
from converter.fusion.probe import Prober
from converter.fusion.reading import completed
from converter.fusion.rewriter import Confirmed, Rewriter
from converter.graph import FusedOp, Node
from converter.graph.ir import Graph, Model
from converter.plugins import BUILT_IN, describe
from converter.scope import (
    SCOPE_INVALID_TYPE,
    Declined,
    FusionScopesResult,
    PassSet,
    Recovered,
    Scope,
    ScopeBasePass,
    ScopePattern,
    ScopeRecovery,
    ScopesResult,
)
from converter.scope.drafts import Drafts
from converter.scope.editing import GraphEditor
from converter.scope.paths import scope_name
from converter.scope.search import Grown, add_recovered, match_patterns, recovery_rules

EVERY_PASS = "*"
"""For `explain`: logs the misses of all passes, and leaves the refusals as they are without it."""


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


def _reserved_ops(pass_set: PassSet) -> dict[str, FusedOp]:
    """A plugin's op may take the name of a built-in one whose pass is off by default, unless that pass runs."""
    built_in = {name for name, known in pass_set.known.items() if known.origin == BUILT_IN}
    running = built_in.intersection(scope_pass.name for scope_pass in pass_set.passes)
    ops = (each for name in fused.__all__ if (each := getattr(fused, name)) not in fused.QUANTIZED)
    return {each.name: each for each in ops if each.name in running or each not in fused.OPT_IN}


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
        editor = GraphEditor(graph, self.model.module_classes)
        rewriter = Rewriter(editor, graph.inputs, self.prober, self.taken_names, _reserved_ops(self.pass_set))
        for scope_pass in self.pass_set.passes:
            with Drafts():
                _PassRun(self, scope_pass, rewriter).run()
        editor.write_back()

    def drop_settled_refusals(self) -> None:
        """That an anchor led nowhere, or a built-in pass declined, is of no interest once the nodes are fused."""
        replaced = {node.name for fusion in self.log.fusions if fusion.kind != "grouped" for node in fusion.before}
        # Why attention left a block to the softmax pass is of interest, so only its own fusions settle a miss.
        own = {(fusion.pass_name, node.name) for fusion in self.log.fusions for node in fusion.before}
        self.log.misses = [m for m in self.log.misses if any((m.pass_name, n) not in own for n in m.nodes or [""])]
        quiet = {name for name, known in self.pass_set.known.items() if known.origin == BUILT_IN} - {self.explain}
        kept: list[Refusal] = []
        said: set[tuple[object, ...]] = set()
        for refusal in self.log.refusals:
            # Two passes that share a feature, as layer norm and group norm do, would give its objection twice.
            objection = refusal.feature, refusal.nodes, refusal.reason
            is_settled = replaced.issuperset(refusal.nodes or [""]) or (refusal.feature and objection in said)
            if refusal.pass_name not in quiet or refusal.stage == "error" or not is_settled:
                kept.append(refusal)
                said.add(objection)
        self.log.refusals = kept


class _PassRun:
    """One pass on one graph. Whatever the pass raises becomes a refusal."""

    def __init__(self, run: _Run, scope_pass: ScopeBasePass, rewriter: Rewriter) -> None:
        self._run, self._pass, self._rewriter = run, scope_pass, rewriter
        self._graph, self._tree = rewriter.graph, rewriter.graph.scope_tree
        self._explains = run.explain in (scope_pass.name, EVERY_PASS)

    def run(self) -> None:
        groups: list[ScopesResult] = []
        with self._recording(self._run.log.refusals, "/", ()):
            patterns = self._pass.define_patterns()
            rules = recovery_rules(self._pass.recovery, patterns)
            anchors = dict.fromkeys(op_type for rule in rules for op_type in rule.anchors)
            if self._explains and anchors and not self._graph.find(*anchors):
                self._note((2, 0), "/", "recovery", f"an anchor: {' or '.join(anchors)}", "none")
            add_recovered(self._tree, [region for rule in rules for region in self._grown(rule)])
            self._pass.matches = match_patterns(self._tree, patterns, self._note_miss if self._explains else None)
            if self._pass.matches:
                groups = list(map(self._adopted, self._pass.last_match_scopes_and_ops(self._graph)))
        for group in groups:
            self._fuse(group)
        self._pass.matches = ()
        self._tree.end_pass()

    def _grown(self, rule: ScopeRecovery) -> Iterator[Grown]:
        for anchor in self._graph.find(*rule.anchors):
            with self._recording(self._run.log.refusals, place := scope_name(anchor.scope), [anchor]):
                grown = rule.grow(anchor, self._graph)
                nodes, details = grown if isinstance(grown, Recovered) else (grown or (), None)
                if members := [node for node in dict.fromkeys(self._rewriter.current(nodes)) if not node.is_sizes]:
                    yield Grown(rule, anchor, members, details)
                else:
                    self._note((1, 0), place, "recovery", f"a {rule.name} around {anchor.name!r}", "none", [anchor])

    def _adopted(self, group: ScopesResult) -> ScopesResult:
        if not isinstance(group, ScopesResult) or not group.members:
            raise InvalidParameterError(f"each group must be a ScopesResult with one or more nodes, not {group!r}")
        group.graph = self._graph
        return group

    def _fuse(self, group: ScopesResult) -> None:
        if self._rewriter.is_done(group.members, self._pass.name):
            return
        refusals: list[Refusal] = []
        confirmed, name = None, group.scope.name
        untried = list(group.readings)
        with self._recording(refusals, name, group.members):
            group.hold(self._rewriter.current(group.members))
            self._require_included(group, [group.anchor] if group.anchor else group.members)
            confirmed = None if untried else self._first_confirmed(group, refusals)
            while untried and not confirmed:
                group.bound = untried.pop(0)
                with self._recording(refusals, name, group.members):
                    confirmed = self._first_confirmed(group, refusals)
        if confirmed is None:
            self._run.log.refusals += dict.fromkeys(refusals)
            if not refusals:
                self._note((0, 0), name, "declined", "a result from generate_fusion_result", "none")
            return
        others = [(bound, bound.nodes(self._graph)) for bound in untried if bound.outputs != group.bound.outputs]
        self._run.log.fusions.append(self._rewriter.apply(confirmed, self._pass.name))
        # Readings that the fusion left whole are another block on its anchor, as when two norms share a variance.
        if left := [bound for bound, nodes in others if nodes and all(node in self._graph for node in nodes)]:
            group = self._adopted(ScopesResult(nodes=filter(None, (value.producer for value in left[0].outputs))))
            group.readings = left
            self._fuse(group)

    def _first_confirmed(self, group: ScopesResult, refusals: list[Refusal]) -> Confirmed | None:
        offered = self._pass.generate_fusion_result(group)
        for result in [offered] if isinstance(offered, FusionScopesResult) else offered or ():
            with self._recording(refusals, group.scope.name, group.members):
                if not isinstance(result, FusionScopesResult):
                    raise RefusedError("validation", "a FusionScopesResult", repr(result))
                if result.type == SCOPE_INVALID_TYPE:
                    raise Declined("a group that the pass accepts", result.description or "one that it declines")
                if group.readings:
                    result = completed(result, group.bound, self._graph)
                nodes = self._rewriter.current(group.members if result.nodes is None else result.nodes)
                self._require_included(group, nodes)
                return self._rewriter.confirm(group, nodes, result)
        return None

    def _require_included(self, group: ScopesResult, nodes: Iterable[Node]) -> None:
        if glob := self._run.exclusions.glob_for([*(s.path for s in group.scopes), *(n.scope for n in nodes)]):
            raise RefusedError("excluded", "a scope that is not excluded", f"one that fits --exclude-scope {glob}")

    @contextmanager
    def _recording(self, refusals: list[Refusal], scope: str, nodes: Iterable[Node]) -> Iterator[None]:
        reason: tuple[Stage, str, str]
        feature = ""
        try:
            yield
        except RefusedError as error:
            reason = error.stage, error.expected, error.found
        except Declined as error:
            feature = repr(error.feature) if error.feature and (self._explains or not error.quiet) else ""
            if error.quiet:
                self._note((1, 0), scope, "feature", error.expected, error.found, nodes, feature)
                return
            reason = "declined", error.expected, error.found
        except ScopeFuseError as error:
            reason = "validation", "a valid pass and result", str(error)
        except Exception as error:
            reason = "error", "no exception", describe(error)
        else:
            return
        refusals.append(Refusal(self._pass.name, scope, *reason, tuple(node.name for node in nodes), feature))

    def _note_miss(self, scope: Scope, pattern: ScopePattern) -> None:
        misses = pattern.misses(scope)
        expected, found = ("; ".join(texts) for texts in zip(*((m.expected, m.found) for m in misses), strict=True))
        features = "; ".join(repr(feature) for feature in pattern.features if not feature.match(scope))
        distance = len(misses) / len(pattern.features), sum(miss.distance for miss in misses)
        self._note(distance, scope.name, "feature", expected, found, (), features)

    def _note(
        self,
        distance: tuple[float, float],
        scope: str,
        stage: Stage,
        expected: str,
        found: str,
        nodes: Iterable[Node] = (),
        feature: str = "",
    ) -> None:
        """Keeps, for `explain`, what never became a group."""
        if self._explains:
            names = tuple(node.name for node in nodes)
            self._run.misses.append((distance, Refusal(self._pass.name, scope, stage, expected, found, names, feature)))
