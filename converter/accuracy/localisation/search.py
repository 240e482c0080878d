"""Measures every block on every sample, and turns the ones that differ into faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from converter.accuracy.cases import Case
from converter.accuracy.comparison import Limits, compare, limits_for, worst
from converter.accuracy.localisation.bench import Bench, Values
from converter.accuracy.localisation.blame import Judge, Suspect
from converter.accuracy.localisation.blocks import ComparedBlock, blocks, isolate
from converter.accuracy.localisation.files import differing_places
from converter.accuracy.localisation.pieces import remove_pieces, save_piece
from converter.accuracy.options import CheckOptions, Provenance
from converter.accuracy.randomness import is_random, random_values
from converter.accuracy.results import Blame, BlockError, CheckResult, Fault, Localisation, OutputResult, Verdict
from converter.accuracy.rounding import roundings
from converter.errors import ScopeFuseError
from converter.export.onnx.session import first_line
from converter.graph.ir import Graph, Model, Value

_MOST_PIECES = 20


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
        if failed:
            self._compare_files()
        if self._bench.cuts:
            self._measure(cases)
        suspects = [(record, record.suspect) for record in self._records if record.suspect]
        fragile = [pair for pair in suspects if self._judge.is_ill_conditioned(pair[1])]
        for record, suspect in suspects:
            if all(record is not other for other, _ in fragile):
                self._accuse(record, suspect, self._judge.fault(suspect))
        if not failed:
            if found.faults:
                found.notes.append("The outputs are within their tolerance in spite of this, on these samples.")
        elif self._source_misses_expectation:
            self._blame_source()
        elif not found.faults and fragile:
            for record, suspect in fragile:
                self._accuse(record, suspect, self._judge.fault(suspect, ill_conditioned=True))
        elif not found.faults:
            self._blame_growth(result)

    def _measure(self, cases: Sequence[Case]) -> None:
        bench, graph = self._bench, self._bench.model.graph
        chosen = [block for block in blocks(graph, bench.cuts) if not any(map(is_random, block.nodes))]
        isolated, fed = isolate(bench.model, chosen)
        rounding, copies = roundings(isolated), iter(isolated.outputs)
        for block in chosen:
            limits = [limits_for(value, rounding[next(copies)]) for value in block.outputs]
            node, tolerance = block.node, max(each.rounding.tolerance for each in limits)
            error = BlockError(node.name, node.op_type, self._judge.scope(node), None, None, tolerance)
            self._records.append(_Record(block, limits, error))
        if not chosen:
            return
        run_isolated = bench.converted(isolated)
        run_whole = bench.converted(Graph(graph.inputs, graph.nodes, [v for block in chosen for v in block.outputs]))

        for index, (case, values) in enumerate(zip(cases, bench.reference(c.inputs for c in cases), strict=True)):
            random = random_values(graph, case.inputs)
            local = iter(run_isolated({name: values[value] for name, value in fed.items()}))
            try:
                accumulated = iter(run_whole(case.inputs))
            except ScopeFuseError:
                # A wrong value may give a later op sizes that it refuses. The local errors still stand.
                accumulated = iter(())
            for record in self._records:
                outputs = record.block.outputs
                self._compare_local(record, list(islice(local, len(outputs))), values, index)
                if (got := list(islice(accumulated, len(outputs)))) and random.isdisjoint(outputs):
                    inherited = _error(record, got, values).max_rel_error
                    record.error.accumulated = _larger(record.error.accumulated, inherited)
            self._compare_expectation(case, values, random)
        self._found.blocks = [record.error for record in self._records]

    def _compare_local(self, record: _Record, got: list[Any], values: Values, sample: int) -> None:
        error = _error(record, got, values)
        if error.verdict is Verdict.FAILED:
            # Within a whole model, onnxruntime hands on half-precision values unrounded. A piece gets what we got.
            piece, inputs = self._bench.piece(record.block, values)
            wanted = list(self._bench.source.session(piece)(inputs).values())
            operands = {value: values[value] for value in (*self._bench.model.graph.inputs, *record.block.inputs)}
            suspect = Suspect(record.block, record.limits, piece, inputs, operands, got, wanted)
            if (error := suspect.error(got)).verdict is Verdict.FAILED:
                record.failed_samples.append(sample)
                record.suspect = record.suspect or suspect
        record.error.local = _larger(record.error.local, error.max_rel_error)

    def _compare_expectation(self, case: Case, values: Values, random: set[Value]) -> None:
        """TensorFlow and recorded outputs are not what the blocks are compared with, and the two may disagree."""
        model = self._bench.model
        rounding = roundings(model.graph)
        for name, value in zip(model.output_names, model.graph.outputs, strict=True):
            if value in values and name in case.expected and value not in random:
                error = compare(name, values[value], case.expected[name], limits_for(value, rounding[value]))
                self._source_misses_expectation |= error.verdict is Verdict.FAILED

    def _compare_files(self) -> None:
        model = self._bench.model
        nodes = {node.name: node for node in model.graph.nodes}
        nodes = {self._judge.scope(node): node for node in nodes.values() if node.is_fused} | nodes
        detail = "the folder holds other ops or weights here than a conversion with the same settings writes now"
        for place in differing_places(self._folder, self._bench.write(model), self._bench.emit):
            scope, op_type = (
                (self._judge.scope(nodes[place]), nodes[place].op_type) if place in nodes else (place, "model")
            )
            self._found.faults.append(Fault(scope, place, op_type, Blame.FILES, detail, "convert the model again"))

    def _accuse(self, record: _Record, suspect: Suspect, fault: Fault) -> None:
        fault.samples, fault.local_error = record.failed_samples, record.error.local
        fault.accumulated_error = record.error.accumulated
        self._found.faults.append(fault)
        if (number := 1 + sum(each.piece is not None for each in self._found.faults)) <= _MOST_PIECES:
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
        if output is None or output.rtol is None or not output.max_rel_error:
            return
        beyond = (block for block in self._found.blocks if (block.accumulated or 0) > output.rtol)
        if block := next(beyond, None):
            detail = "every block is right on its own, but here the rounding errors before it grow past the tolerance"
            workaround = f"--rtol {output.max_rel_error * 2:.1e}, if that is close enough"
            fault = Fault(block.scope, block.node, block.op_type, Blame.PRECISION, detail, workaround, [output.sample])
            fault.local_error, fault.accumulated_error = block.local, block.accumulated
            self._found.faults.append(fault)


def _error(record: _Record, got: Sequence[Any], values: Values) -> OutputResult:
    pairs = zip(got, record.block.outputs, record.limits, strict=True)
    return worst([compare("", tensor, values[value], limits) for tensor, value, limits in pairs])


def _larger(one: float | None, other: float | None) -> float | None:
    return max((error for error in (one, other) if error is not None), default=None)
