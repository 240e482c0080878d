"""Measures every block on every sample, and turns the ones that differ into faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from converter.accuracy.cases import Case
from converter.accuracy.comparison import Limits, compare, limits_for, worst
from converter.accuracy.localisation.bench import Bench, Values
from converter.accuracy.localisation.blame import Judge, Suspect
from converter.accuracy.localisation.blocks import ComparedBlock, blocks, isolate, stretches
from converter.accuracy.localisation.files import differing_places
from converter.accuracy.localisation.pieces import remove_pieces, save_piece
from converter.accuracy.localisation.single_rounding import slack_of
from converter.accuracy.options import PROGRESS, CheckOptions, Provenance
from converter.accuracy.randomness import is_random, random_values
from converter.accuracy.references import lacks_tensorflow
from converter.accuracy.results import Blame, BlockError, CheckResult, Fault, Localisation, OutputResult, Verdict
from converter.accuracy.rounding import MOVING_OPS, Rounding, roundings
from converter.accuracy.sizes import bound_symbols
from converter.agreement import tolerances
from converter.errors import ScopeFuseError
from converter.export.onnx.session import first_line
from converter.graph.ir import Model, Node, Value
from converter.version import __version__

_MOST_PIECES = 20
_ROUND_ONCE = MOVING_OPS | {"Mul", "Div", "Neg", "QuantizeLinear", "DynamicQuantizeLinear"}


@dataclass
class _Record:
    block: ComparedBlock
    limits: list[Limits]
    error: BlockError
    failed_samples: list[int] = field(default_factory=list)
    suspect: Suspect | None = None
    """From the first sample that failed."""


def localise(
    model: Model,
    folder: Path,
    cases: Sequence[Case],
    result: CheckResult,
    options: CheckOptions,
    provenance: Provenance,
) -> Localisation:
    """Saves the failing pieces in `folder`. Where something stops the search, the notes say what."""
    found = Localisation()
    remove_pieces(folder)
    with TemporaryDirectory(prefix="scopefuse-") as scratch:
        try:
            _Search(Bench(model, options, provenance, Path(scratch)), folder, found).run(cases, result)
        except Exception as error:  # The verdict stands, and must reach the user, whatever goes wrong here.
            found.obstacle = f"the comparison of blocks stopped early: {first_line(error)}"
            found.notes.append(f"The search for faulty scopes stopped early: {first_line(error)}")
    return found


class _Search:
    def __init__(self, bench: Bench, folder: Path, found: Localisation) -> None:
        self._bench, self._folder, self._found = bench, folder, found
        self._judge = Judge(bench)
        self._records: list[_Record] = []
        self._source_misses_expectation = False

    def run(self, cases: Sequence[Case], result: CheckResult) -> None:
        found, failed = self._found, result.verdict is Verdict.FAILED
        if self._bench.provenance.written_by is not None:
            self._compare_files(cases, failed=failed)
        self._measure(cases, accumulate=failed or self._bench.options.accumulate)
        PROGRESS.info("Finding the causes")
        suspects = [(record, record.suspect) for record in self._records if record.suspect]
        fragile = [pair for pair in suspects if self._judge.is_ill_conditioned(pair[1])]
        for record, suspect in suspects:
            if all(record is not other for other, _ in fragile):
                self._accuse(record, suspect, self._judge.fault(suspect))
        if not failed:
            for record, _ in fragile:
                found.obstacle = f"{record.block.node.name!r} cancels too many of its digits to be compared"
            return
        if self._source_misses_expectation:
            self._blame_source()
            return
        if all(fault.blame is Blame.PRECISION for fault in found.faults):
            result.passing_tolerance = _passing_tolerance(result.outputs, self._bench.options)
        if not found.faults and fragile:
            for record, suspect in fragile:
                self._accuse(record, suspect, self._judge.fault(suspect, ill_conditioned=True))
        elif not found.faults:
            self._blame_growth(result)

    def _measure(self, cases: Sequence[Case], *, accumulate: bool) -> None:
        bench, graph = self._bench, self._bench.model.graph
        everything = blocks(graph, bench.cuts)
        theirs = [{value: case.inputs[value.name] for value in graph.inputs} for case in cases]
        ours = [dict(values) for values in theirs]
        random = [random_values(graph, case.inputs) for case in cases]
        runs = stretches(everything, bound_symbols(graph.inputs, list(theirs[0].values())))
        known = {*graph.inputs}
        last_read: dict[Value, int] = {}
        for index, stretch in enumerate(runs):
            read = bench.source_reads(_outputs(stretch), known).union(*(block.inputs for block in stretch))
            last_read |= dict.fromkeys(read, index)
            known.update(_outputs(stretch))
        last_read |= dict.fromkeys(graph.inputs, len(runs))

        for index, stretch in enumerate(runs):
            PROGRESS.info("Comparing blocks: %d of %d done", sum(map(len, runs[:index])), len(everything))
            for values, computed in zip(theirs, bench.reference(_outputs(stretch), theirs), strict=True):
                values.update(computed)
            records = self._measure_alone(stretch, theirs)
            if accumulate:
                self._measure_in_line(stretch, records, list(zip(ours, theirs, random, strict=True)))
            for sample in zip(cases, theirs, random, strict=True):
                self._compare_expectation(*sample)
            for values in (*theirs, *ours):
                for value in [value for value in values if last_read.get(value, 0) <= index]:
                    del values[value]
            self._records += records
            self._found.blocks += [record.error for record in records]

    def _measure_alone(self, stretch: Sequence[ComparedBlock], samples: Sequence[Values]) -> list[_Record]:
        """Runs each block on the reference's values."""
        if not (chosen := [block for block in stretch if not any(map(is_random, block.nodes))]):
            return []
        isolated, fed = isolate(self._bench.model, chosen)
        rounding, copies, records = roundings(isolated), iter(isolated.outputs), []
        for block in chosen:
            once = all(node.is_sizes or node.op_type in _ROUND_ONCE for node in block.nodes)
            limits = [limits_for(value, rounding[next(copies)]) for value in block.outputs]
            limits = [replace(each, rounds_once=once, slack=slack_of(block)) for each in limits]
            if not _is_opaque(block.node):
                limits = [_with_few_ties(each) for each in limits]
            node, tolerance = block.node, max(each.rounding.tolerance for each in limits)
            error = BlockError(node.name, node.op_type, self._judge.scope(node), None, None, tolerance)
            records.append(_Record(block, limits, error))
        run = self._bench.converted(isolated)
        for index, values in enumerate(samples):
            results = iter(run({name: values[value] for name, value in fed.items()}))
            for record in records:
                self._compare_local(record, list(islice(results, len(record.block.outputs))), values, index)
        return records

    def _measure_in_line(
        self,
        stretch: Sequence[ComparedBlock],
        records: Sequence[_Record],
        samples: Sequence[tuple[dict[Value, Any], Values, set[Value]]],
    ) -> None:
        """Runs the blocks on our own values, and adds their results to those."""
        graph, fed = isolate(self._bench.model, stretch, connected=True)
        run = self._bench.converted(graph)
        for ours, theirs, random in samples:
            try:
                ours.update(zip(_outputs(stretch), run({name: ours[v] for name, v in fed.items()}), strict=True))
            except (ScopeFuseError, KeyError):
                # A wrong value may give a later op sizes that it refuses. The local errors still stand.
                continue
            for record in (record for record in records if random.isdisjoint(record.block.outputs)):
                inherited = _error(record, [ours[value] for value in record.block.outputs], theirs).max_rel_error
                record.error.accumulated = _larger(record.error.accumulated, inherited)

    def _compare_local(self, record: _Record, got: list[Any], values: Values, sample: int) -> None:
        error = _error(record, got, values)
        if error.verdict is Verdict.FAILED:
            # Within a whole model, onnxruntime hands on half-precision values unrounded. A piece gets what we got.
            piece, inputs = self._bench.piece(record.block, values)
            wanted = list(self._bench.source.session(piece)(inputs).values())
            operands = {value: values[value] for value in (*self._bench.model.graph.inputs, *record.block.inputs)}
            suspect = Suspect(record.block, record.limits, piece, inputs, operands, got, wanted)
            self._judge.allow_ties(suspect)
            self._judge.allow_inner_rounding(suspect)
            if (error := suspect.error(got)).verdict is Verdict.FAILED:
                record.failed_samples.append(sample)
                record.suspect = record.suspect or suspect
        node = record.block.node
        if _is_opaque(node) and not error.is_close and record.error.tolerance > tolerances.CLOSE:
            self._found.obstacle = f"so could {node.name!r}, which is compared only as a whole"
        record.error.local = _larger(record.error.local, error.max_rel_error)

    def _compare_expectation(self, case: Case, values: Values, random: set[Value]) -> None:
        """TensorFlow and recorded outputs are not what the blocks are compared with, and the two may disagree."""
        model = self._bench.model
        if not self._bench.options.expect and (model.framework == "onnx" or lacks_tensorflow(model)):
            return
        rounding = roundings(model.graph)
        for name, value in zip(model.output_names, model.graph.outputs, strict=True):
            if value in values and name in case.expected and value not in random:
                error = compare(name, values[value], case.expected[name], limits_for(value, rounding[value]))
                self._source_misses_expectation |= error.verdict is Verdict.FAILED

    def _compare_files(self, cases: Sequence[Case], *, failed: bool) -> None:
        """The blocks are converted anew, so they speak for the folder only if it is what a conversion writes now."""
        PROGRESS.info("Comparing the folder with a fresh conversion")
        model, fresh = self._bench.model, self._bench.write(self._bench.model)
        places = differing_places(self._folder, fresh, self._bench.emit)
        if not places or (not failed and self._gives_same_outputs(fresh, cases)):
            return
        if not failed and (release := self._bench.provenance.written_by) != __version__:
            self._found.obstacle = f"ScopeFuse {release} wrote other blocks than this one compares. Convert it again."
            return
        nodes = {node.name: node for node in model.graph.nodes}
        nodes = {self._judge.scope(node): node for node in nodes.values() if node.is_fused} | nodes
        detail = "the folder holds other ops or weights here than a conversion with the same settings writes now"
        for place in places:
            scope, op_type = (
                (self._judge.scope(nodes[place]), nodes[place].op_type) if place in nodes else (place, "model")
            )
            fault = Fault(scope, place, op_type, Blame.FILES, detail, "convert the model again", remedies=[{}])
            self._found.faults.append(fault)

    def _gives_same_outputs(self, fresh: Path, cases: Sequence[Case]) -> bool:
        def outputs(folder: Path) -> list[Any]:
            runner = self._bench.provenance.open(folder, self._bench.options)
            results = ((runner.run(case.inputs), random_values(model.graph, case.inputs)) for case in cases)
            named = list(zip(model.output_names, model.graph.outputs, strict=True))
            return [result[name] for result, random in results for name, value in named if value not in random]

        model, limits = self._bench.model, Limits(Rounding(), rtol=tolerances.of_op(np.dtype(np.float32)))
        return compare("", outputs(self._folder), outputs(fresh), limits).verdict is Verdict.PASSED

    def _accuse(self, record: _Record, suspect: Suspect, fault: Fault) -> None:
        fault.samples, fault.local_error = record.failed_samples, record.error.local
        fault.accumulated_error = record.error.accumulated
        self._found.faults.append(fault)
        if (number := 1 + sum(each.piece is not None for each in self._found.faults)) <= _MOST_PIECES:
            fault.error_map = suspect.error_map() if self._bench.options.map_errors else None
            try:
                fault.piece = save_piece(self._bench.source, suspect, self._folder, number)
            except ScopeFuseError as error:
                self._found.notes.append(f"The piece for {fault.node} was not saved: {error}")

    def _blame_source(self) -> None:
        if self._bench.options.expect:
            note = (
                "Before any conversion, the model does not give the recorded outputs either. Check the --expect file."
            )
            self._found.notes.append(note)
            return
        detail = "the import differs from TensorFlow before any pass has run"
        workaround = "narrow it down with --in-nodes and --out-nodes, and report it"
        self._found.faults.append(Fault("/", "", "model", Blame.IMPORT, detail, workaround))

    def _blame_growth(self, result: CheckResult) -> None:
        """No block is wrong on its own, so rounding errors have grown. Names the block where they pass the limit."""
        output = worst(result.outputs) if result.outputs else None
        if output is None or output.rtol is None or not result.passing_tolerance:
            return
        beyond = (block for block in self._found.blocks if (block.accumulated or 0) > output.rtol)
        if block := next(beyond, None):
            detail = "every block is right on its own, but here the rounding errors before it grow past the tolerance"
            ((flag, tolerance),) = result.passing_tolerance.items()
            workaround = f"--{flag} {tolerance:.1e}, if that is close enough"
            fault = Fault(block.scope, block.node, block.op_type, Blame.PRECISION, detail, workaround, [output.sample])
            fault.local_error, fault.accumulated_error = block.local, block.accumulated
            self._found.faults.append(fault)


def _passing_tolerance(outputs: Sequence[OutputResult], options: CheckOptions) -> dict[str, float]:
    """Twice the largest error of any output. Empty where no tolerance would help, as with a NaN."""
    if not outputs or not (largest := worst(outputs)).max_abs_error or not largest.max_rel_error:
        return {}
    # `rtol` covers small elements only through the default `atol`, which is `rtol` times the output's scale. An
    # output of zeros has no scale, and its two errors are the same.
    needs_atol = options.atol is not None or any(0 < (o.max_abs_error or 0) == o.max_rel_error for o in outputs)
    name, error = ("atol", largest.max_abs_error) if needs_atol else ("rtol", largest.max_rel_error)
    return {name: float(f"{2 * error:.1e}")} if error < 1e300 else {}


def _is_opaque(node: Node) -> bool:
    return bool(node.subgraphs) or (node.body is not None and node.definition is None)


def _with_few_ties(limits: Limits) -> Limits:
    """A quantiser's allowance is over 1%, so it would hide a scale that is off by as much."""
    return replace(limits, ties=tolerances.FEW_TIES) if limits.rounding.is_exact_but_for_ties else limits


def _outputs(stretch: Sequence[ComparedBlock]) -> list[Value]:
    return [value for block in stretch for value in block.outputs]


def _error(record: _Record, got: Sequence[Any], values: Values) -> OutputResult:
    wanted = [values[value] for value in record.block.outputs]
    if all(map(_are_equal, got, wanted)):
        # Many blocks only move data, and comparing takes longer than running them.
        return OutputResult("", "", max_rel_error=0.0)
    return worst([compare("", *each) for each in zip(got, wanted, record.limits, strict=True)])


def _are_equal(got: Any, wanted: Any) -> bool:
    is_alike = isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray) and got.dtype == wanted.dtype
    return is_alike and got.size > 0 and np.array_equal(got, wanted)


def _larger(one: float | None, other: float | None) -> float | None:
    return max((error for error in (one, other) if error is not None), default=None)
