"""Pairs each sample of inputs with the outputs that it should give."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from converter.accuracy.coverage import branches, constant_outputs, taken_branches
from converter.accuracy.labels import unlabelled
from converter.accuracy.options import CheckOptions, Tensors, Writer
from converter.accuracy.references import open_reference
from converter.accuracy.samples import (
    as_saved_from,
    candidates,
    given_inputs,
    refuse_typos,
    refuse_unequal_sizes,
    variations,
    why_not_generated,
)
from converter.errors import InvalidOptionError, InvalidParameterError, ScopeFuseError
from converter.export import Runner
from converter.graph.ir import Graph, Model, Value
from converter.graph.schemas import is_float

_MOST_UNTELLING_RUNS = 4
_MOST_VARIATIONS = 32


class Case(NamedTuple):
    inputs: Tensors
    expected: Tensors
    generated: tuple[str, ...] = ()
    """The inputs that the user did not give."""
    taken: frozenset[Graph] = frozenset()
    """The branches that run on it."""


class NoReferenceError(ScopeFuseError):
    """Nothing can say what the outputs should be."""


def make_cases(
    model: Model, options: CheckOptions, writer: Writer | None = None, unchecked: list[str] | None = None
) -> tuple[str, list[Case]]:
    """What gave the expected outputs, and the cases. The reference is closed again, which frees its memory.

    A sample that a transform asks for in vain is noted in `unchecked`.
    """
    given = [given_inputs(model, sample) for sample in options.inputs]
    if options.expect:
        pairs = zip(given or [{}], options.expect, strict=True)
        return "the recorded outputs", [
            _recorded(model, inputs, unlabelled(model, outputs)) for inputs, outputs in pairs
        ]
    samples = _completable(model, given, options.samples)
    try:
        with open_reference(model, options) as reference:
            chosen = _chosen(model, reference, writer, options.seed, unchecked) if writer else []
            return reference.description, _cases(model, reference, samples, options.seed, chosen)
    except (NoReferenceError, InvalidParameterError):
        raise
    except ScopeFuseError as error:
        advice = "Give recorded outputs with --inputs and --expect."
        raise NoReferenceError(f"the reference cannot load the source model ({error}). {advice}") from None


def make_sample_cases(model: Model, reference: Runner, samples: Sequence[Tensors]) -> list[Case]:
    """The cases of a check with default options, for another reference."""
    defaults = CheckOptions()
    given = _completable(model, [given_inputs(model, sample) for sample in samples], defaults.samples)
    return _cases(model, reference, given, defaults.seed, [])


def _completable(model: Model, given: Sequence[Tensors], count: int) -> Sequence[Tensors]:
    """The given samples, or else so many empty ones. Raises NoReferenceError if the rest cannot be generated."""
    given = given or [{}] * (count if model.graph.inputs else 1)
    if reason := next(filter(None, (why_not_generated(model, sample) for sample in given)), None):
        raise NoReferenceError(reason)
    return given


def _cases(model: Model, reference: Runner, given: Sequence[Tensors], seed: int, chosen: list[Case]) -> list[Case]:
    """`chosen` are those that a transform asked for. They take the place of generated ones."""
    cases = chosen + [
        _first_telling(model, reference, sample, candidates(model, sample, seed, index))
        for index, sample in enumerate(given)
        if not chosen or (sample and not any(_holds(case, sample) for case in chosen))
    ]
    cases = [case._replace(taken=taken_branches(model.graph, case.inputs)) for case in cases]
    return cases if chosen else _widened(model, reference, cases, seed)


def untaken_branches(model: Model, cases: Sequence[Case]) -> dict[Graph, str]:
    return {graph: name for graph, name in branches(model.graph).items() if all(graph not in c.taken for c in cases)}


def untested_outputs(model: Model, cases: Sequence[Case]) -> set[str]:
    return constant_outputs(model, [(case.inputs, case.expected) for case in cases])


def is_telling(tensor: Any) -> bool:
    """Whether an expected output has any number that a wrong result could differ from."""
    if not isinstance(tensor, np.ndarray):
        return True
    return bool(np.isfinite(tensor).any() if is_float(tensor.dtype) else tensor.size)


def _chosen(model: Model, reference: Runner, writer: Writer, seed: int, unchecked: list[str] | None) -> list[Case]:
    """The cases that transforms ask for."""
    cases: list[Case] = []

    def run(inputs: Tensors, sizes: Mapping[str, int]) -> tuple[Tensors, Tensors]:
        given = given_inputs(model, inputs)
        cases.append(_first_telling(model, reference, given, candidates(model, given, seed + len(cases), 0, sizes)))
        return cases[-1].inputs, cases[-1].expected

    try:
        writer.choose_samples(run)
    except NoReferenceError as error:
        if not cases or unchecked is None:
            raise
        unchecked.append(f"sample {len(cases)}: {error}")
    return cases


def _holds(case: Case, sample: Tensors) -> bool:
    return all(case.inputs[name] is tensor for name, tensor in sample.items())


def _widened(model: Model, reference: Runner, cases: list[Case], seed: int) -> list[Case]:
    """Adds the samples, among some less usual ones, that take a new branch or move a constant output."""
    first = cases[0]
    untaken, constant = set(untaken_branches(model, cases)), untested_outputs(model, cases)
    if not first.generated or not (untaken or constant):
        return cases
    for inputs in islice(variations(model, first.inputs, first.generated, seed), _MOST_VARIATIONS):
        if not (taken := taken_branches(model.graph, inputs)) & untaken and not constant:
            continue
        try:
            case = Case(inputs, reference.run(inputs), first.generated, taken)
        except ScopeFuseError:
            continue
        still_constant = constant & untested_outputs(model, [*cases, case])
        moves = any(not _wasted_share(case.expected[name]) for name in constant - still_constant)
        if moves or (taken & untaken and any(map(is_telling, case.expected.values()))):
            cases, untaken, constant = [*cases, case], untaken - taken, still_constant
        if not untaken and not constant:
            break
    return cases


def _first_telling(model: Model, reference: Runner, given: Tensors, attempts: Iterable[Tensors]) -> Case:
    """The first attempt whose outputs are neither empty nor NaN, or else the nearest to that."""
    ran: list[tuple[float, Case]] = []
    refusal, generated = "no size fits", True
    for index, inputs in enumerate(attempts):
        generated = len(inputs) > len(given)
        try:
            expected = reference.run(inputs)
        except ScopeFuseError as error:
            refusal = refusal if index else str(error)
            continue
        ran.append((sum(map(_wasted_share, expected.values())), Case(inputs, expected, (*(inputs.keys() - given),))))
        if ran[-1][0] == 0 or len(ran) == _MOST_UNTELLING_RUNS:
            break
    if ran:
        return min(ran, key=lambda pair: pair[0])[1]
    refuse_unequal_sizes(model, given, of_namesakes=True)
    if generated:
        raise NoReferenceError(
            f"the reference takes none of the generated inputs ({refusal}). Give some with --inputs."
        )
    raise NoReferenceError(f"the reference cannot run the source model on these inputs ({refusal})")


def _wasted_share(tensor: Any) -> float:
    if not is_telling(tensor):
        return 1
    return float(np.isnan(tensor).mean()) if isinstance(tensor, np.ndarray) and is_float(tensor.dtype) else 0


def _recorded(model: Model, inputs: Tensors, outputs: Tensors) -> Case:
    if missing := [value.name for value in model.graph.inputs if value.name not in inputs]:
        raise InvalidOptionError(
            f"--expect needs the inputs that gave those outputs, but --inputs lacks {missing[0]!r}"
        )
    values = dict(zip(model.output_names, model.graph.outputs, strict=True))
    refuse_typos("--expect: the model has no output", outputs, values)
    if not outputs:
        raise InvalidParameterError("--expect: the file holds no arrays")
    expected = {name: _in_type_of(values[name], outputs[name]) for name in values if name in outputs}
    return Case(inputs, expected, taken=taken_branches(model.graph, inputs))


def _in_type_of(value: Value, recorded: Any) -> Any:
    """A recording is often saved in a wider type than the model's."""
    if value.dtype is None or not isinstance(recorded, np.ndarray):
        return recorded
    recorded = as_saved_from(value.dtype, recorded)
    both_float = is_float(recorded.dtype) and is_float(value.dtype)
    both_whole = recorded.dtype.kind in "iu" and value.dtype.kind in "iu"
    if both_float or (both_whole and np.array_equal(recorded.astype(value.dtype), recorded)):
        return recorded.astype(value.dtype, copy=False)
    return recorded
