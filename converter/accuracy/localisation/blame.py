"""Decides who made a block differ from its source, by running it a third way: as its definition, on onnxruntime."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto

from converter.accuracy.comparison import Limits, compare, is_within_noise, shake, share_of_ties, worst
from converter.accuracy.error_maps import error_map
from converter.accuracy.localisation.bench import Bench, Values
from converter.accuracy.localisation.blocks import ComparedBlock, isolate
from converter.accuracy.localisation.single_rounding import widened
from converter.accuracy.results import Blame, ErrorMap, Fault, OutputResult, Verdict
from converter.accuracy.sizes import bound_symbols
from converter.accuracy.source import with_shaken_constants
from converter.agreement import tolerances
from converter.agreement.comparison import errors
from converter.errors import ScopeFuseError
from converter.fusion import Fusion
from converter.fusion.probe.flattening import flattened
from converter.graph.evaluate import evaluate
from converter.graph.ir import Node
from converter.graph.schemas import is_float
from converter.scope.paths import scope_name

_SHAKES = 16


@dataclass
class Suspect:
    """A block that differed on one sample, with all that it takes to run it again."""

    block: ComparedBlock
    limits: list[Limits]
    piece: ModelProto
    inputs: dict[str, Any]
    operands: Values
    got: list[Any]
    wanted: list[Any]
    """What the piece gives on its own."""

    def error(self, results: Sequence[Any]) -> OutputResult:
        return worst([compare("", *each) for each in zip(results, self.wanted, self.limits, strict=True)])

    def is_met_by(self, results: Sequence[Any]) -> bool:
        return self.error(results).verdict is not Verdict.FAILED

    def error_map(self) -> ErrorMap | None:
        """Of the first result that is wrong."""
        for got, wanted, limits in zip(self.got, self.wanted, self.limits, strict=True):
            if (error := compare("", got, wanted, limits)).verdict is Verdict.FAILED:
                return error_map(got, wanted, error)
        return None


class Judge:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._made_by = {node.name: fusion for fusion in bench.provenance.log.fusions for node in fusion.after}

    def scope(self, node: Node) -> str:
        return self._made_by[node.name].scope if node.name in self._made_by else scope_name(node.scope)

    def is_ill_conditioned(self, suspect: Suspect) -> bool:
        """Whether the source's own result moves as far when its inputs change in the last bit."""
        if any(each.rounding.jumps or each.rounds_once or each.slack is not None for each in suspect.limits):
            return False
        shaken = self._bench.source.session(suspect.piece)(shake(suspect.inputs))
        return is_within_noise(suspect.error(suspect.got), suspect.error(list(shaken.values())))

    def allow_ties(self, suspect: Suspect) -> None:
        """Round scales put many values exactly between two levels, and one tie in a single row moves all results."""
        if all(limits.ties is None for limits in suspect.limits) or suspect.is_met_by(suspect.got):
            return
        runs = []
        for seed in range(_SHAKES):
            piece = with_shaken_constants(suspect.piece, np.random.default_rng(seed))
            runs.append(list(self._bench.source.session(piece)(shake(suspect.inputs, seed)).values()))
        suspect.limits = list(suspect.limits)
        for port, (wanted, limits) in enumerate(zip(suspect.wanted, suspect.limits, strict=True)):
            if limits.ties is not None:
                moved = max(share_of_ties(run[port], wanted, limits.rounding) for run in runs)
                suspect.limits[port] = replace(limits, ties=limits.ties + 2 * moved)

    def allow_inner_rounding(self, suspect: Suspect) -> None:
        """The source may round between its ops. The tight limits stay only if its unrounded result is missed too."""
        if all(limits.slack is None for limits in suspect.limits) or suspect.is_met_by(suspect.got):
            return
        if not self._misses_unrounded_source(suspect):
            suspect.limits = [replace(limits, slack=None) for limits in suspect.limits]

    @np.errstate(over="ignore")
    def _misses_unrounded_source(self, suspect: Suspect) -> bool:
        inputs = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in suspect.inputs.items()}
        try:
            session = self._bench.source.session(widened(suspect.piece))
            (exact,), (moved,) = session(inputs).values(), session(shake(inputs)).values()
        except ScopeFuseError:
            return False
        # The norm of a flat row cancels even the digits of float32.
        noise, (limits,) = tolerances.NOISE_MARGIN * errors(exact, moved).max(initial=0), suspect.limits
        limits = replace(limits, slack=noise + (limits.slack or 0))
        return compare("", suspect.got[0], exact.astype(suspect.wanted[0].dtype), limits).verdict is Verdict.FAILED

    def fault(self, suspect: Suspect, *, ill_conditioned: bool = False) -> Fault:
        node, error = suspect.block.node, suspect.error(suspect.got)
        fusions = list(self._fusions(suspect.block.nodes))
        changer = next((fusion for fusion in fusions if fusion.kind != "grouped"), None)
        defined = None if ill_conditioned else self._is_right_by_definition(suspect)

        if ill_conditioned:
            blame, detail = Blame.PRECISION, "the block cancels its own digits, so the order of its roundings shows"
        elif changer and not defined:
            blame, detail = Blame.PASS, f"what the pass {changer.pass_name} put here computes another function"
            fusions = [changer]
        elif defined is False:
            blame, detail = Blame.IMPORT, "the graph differs from the source here, before any pass"
        elif self._is_right_in_float64(suspect, error):
            blame, detail = Blame.PRECISION, "the block is right in float64, but its runtime rounds it otherwise"
        else:
            target = self._bench.emit.upper()
            blame, detail = Blame.LOWERING, f"the graph is right here, but the {target} written for it is not"
        workaround, remedies = self._ways_round(blame, suspect.block, fusions)
        pass_name = fusions[0].pass_name if fusions else None
        detail = f"{detail}: {error.reason}"
        place = self.scope(node), node.name, node.op_type
        return Fault(*place, blame, detail, workaround, pass_name=pass_name, remedies=remedies)

    def _fusions(self, nodes: Sequence[Node]) -> Iterator[Fusion]:
        for node in reversed(nodes):
            if node.name in self._made_by:
                yield self._made_by[node.name]
            grouped = [node.body] if node.body is not None and node.definition is None else []
            for graph in (*grouped, *node.subgraphs):
                yield from self._fusions(graph.nodes)

    def _is_right_by_definition(self, suspect: Suspect) -> bool | None:
        """None where onnxruntime cannot run the block."""
        graph, fed = isolate(self._bench.model, [suspect.block])
        try:
            return suspect.is_met_by(evaluate(graph, [suspect.operands[value] for value in fed.values()]))
        except ScopeFuseError:
            return None

    def _is_right_in_float64(self, suspect: Suspect, error: OutputResult) -> bool:
        rounding = suspect.limits[0].rounding
        is_far = (error.max_rel_error or np.inf) > tolerances.MOST_ROUNDING * rounding.tolerance
        if not rounding.narrowest_type or (is_far and rounding.narrowest_type in ("float32", "float64")):
            return False
        graph, fed = isolate(self._bench.model, [suspect.block])
        operands = [suspect.operands[value] for value in fed.values()]
        try:
            wide = flattened(graph, bound_symbols(graph.inputs, operands), np.dtype(np.float64))
            feeds = {v.name: np.asarray(tensor, v.dtype) for v, tensor in zip(wide.inputs, operands, strict=True)}
            results = self._bench.converted(wide)(feeds)
        except ScopeFuseError:
            return False
        pairs = zip(results, suspect.wanted, strict=True)
        with np.errstate(over="ignore"):
            return suspect.is_met_by([got.astype(like.dtype) if is_float(like.dtype) else got for got, like in pairs])

    def _ways_round(
        self, blame: Blame, block: ComparedBlock, fusions: Sequence[Fusion]
    ) -> tuple[str, list[dict[str, str]]]:
        """In words, and as settings."""
        emit = {"emit": "onnx" if self._bench.emit == "hlir" else "hlir"}
        other_format = f"--emit {emit['emit']}"
        lowered = self._bench.provenance.plugin_lowerings
        custom = [node.op_type for node in block.nodes if (node.domain, node.op_type) in lowered]
        if blame is Blame.IMPORT:
            return "cut the block off with --in-nodes or --out-nodes, and report the piece", []
        if blame is Blame.LOWERING and custom and self._bench.emit != "onnx":
            return f"leave out the --plugin that lowers {custom[0]}, or use {other_format}", [emit]
        if not fusions:
            return other_format, [emit]
        unfuse = f"--disable {fusions[0].pass_name}, or --exclude-scope {shlex.quote(fusions[0].scope)}"
        unfused = [{"exclude_scopes": fusions[0].scope}, {"disable": fusions[0].pass_name}]
        return (unfuse, unfused) if blame is Blame.PASS else (f"{unfuse}, or {other_format}", [*unfused, emit])
