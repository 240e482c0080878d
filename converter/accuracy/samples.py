"""Makes complete, valid sets of inputs from what the user gave."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from converter import dims
from converter.accuracy.elements import Filler
from converter.accuracy.options import Tensors
from converter.accuracy.sizes import bound_symbols, size_plans
from converter.agreement.inputs import RECIPES, Operand, telling_inputs
from converter.errors import InvalidParameterError, suggestion
from converter.graph.ir import Model, Value
from converter.graph.schemas import is_float

_MOST_GROWTH = 16


def given_inputs(model: Model, tensors: Tensors) -> dict[str, Any]:
    """The tensors that the model takes, each in the input's type. Raises InvalidParameterError if one cannot fit."""
    inputs = {value.name: value for value in model.graph.inputs}
    refuse_typos("--inputs: the model has no input", [name for name in tensors if name not in model.frozen], inputs)
    given = {name: _fitted(value, tensors[name]) for name, value in inputs.items() if name in tensors}
    refuse_unequal_sizes(model, given)
    return given


def refuse_unequal_sizes(model: Model, given: Tensors, *, of_namesakes: bool = False) -> None:
    """Axes of one symbol must be equal. Those that only share a name are to blame once the model has failed on them."""
    seen: dict[str, tuple[int, str]] = {}
    for value in model.graph.inputs:
        for size, found in zip(value.shape or (), getattr(given.get(value.name), "shape", ()), strict=False):
            symbol = dims.labelled(size) if of_namesakes else size
            if (
                isinstance(symbol, dims.Dim)
                and (first := seen.setdefault(str(symbol), (found, value.name)))[0] != found
            ):
                raise InvalidParameterError(
                    f"--inputs: {str(symbol)!r} is {first[0]} in {first[1]!r}, but {found} in {value.name!r}"
                )


def refuse_typos(complaint: str, given: Collection[str], known: Collection[str]) -> None:
    """Other names are passed over, as a file may serve several models, unless one is missing, which a typo explains."""
    stranger, missing = next((n for n in given if n not in known), None), [n for n in known if n not in given]
    if stranger is not None and missing:
        raise InvalidParameterError(f"{complaint} {stranger!r}. {suggestion(stranger, missing)}")


def why_not_generated(model: Model, given: Tensors) -> str | None:
    for value in model.graph.inputs:
        if value.name not in given and (value.dtype is None or value.shape is None or value.container is not None):
            return f"the model does not say enough about input {value.name!r} to generate it. Give it with --inputs."
    return None


def candidates(
    model: Model, given: Tensors, seed: int, index: int, sizes: Mapping[str, int] | None = None
) -> Iterator[dict[str, Any]]:
    """Ways to complete sample `index`, the most telling first. Each pair of samples shares its shapes."""
    graph = model.graph
    missing = [value for value in graph.inputs if value.name not in given]
    if not missing:
        yield dict(given)
        return
    known = {**(sizes or {}), **bound_symbols(graph.inputs, [given.get(value.name) for value in graph.inputs])}
    for plan in size_plans(graph, known, growth=index // 2):
        shapes: dict[str, Any] = {name: getattr(tensor, "shape", ()) for name, tensor in given.items()}
        shapes |= {value.name: tuple(dims.substitute(size, plan) for size in value.shape or ()) for value in missing}
        filler = Filler(graph, shapes, plan)
        for timid in (False, True):
            random = np.random.default_rng([seed, index])
            made = {value.name: filler.fill(value, random, timid=timid) for value in missing}
            yield {value.name: made[value.name] if value in missing else given[value.name] for value in graph.inputs}


def variations(model: Model, sample: Tensors, generated: Collection[str], seed: int) -> Iterator[dict[str, Any]]:
    """Less usual values of a sample's generated inputs: other switches, other ranges of floats, other sizes."""
    free = {name: tensor for name, tensor in sample.items() if name in generated}
    for name, tensor in free.items():
        if tensor.dtype.kind in "biu" and (tensor.size == 1 or tensor.dtype == bool):
            others = (np.full(tensor.shape, number).astype(tensor.dtype) for number in (0, 1, 2, -1))
            distinct = {other.tobytes(): other for other in others if not np.array_equal(other, tensor)}
            yield from ({**sample, name: other} for other in distinct.values())
    floats = {name: Operand(x.shape, x.dtype) for name, x in free.items() if is_float(x.dtype) and "mask" not in name}
    widest = 1e4 if all(operand.dtype.itemsize > 2 for operand in floats.values()) else 30
    recipes = [recipe for recipe in RECIPES if floats and (not recipe.scale or 1e-3 <= recipe.scale <= widest)]
    for _, arrays in telling_inputs(list(floats.values()), recipes):
        yield {**sample, **dict(zip(floats, arrays, strict=True))}
    most = _MOST_GROWTH * sum(tensor.size for tensor in free.values())
    for other in candidates(model, {name: x for name, x in sample.items() if name not in free}, seed, 0):
        if sum(other[name].size for name in free) <= most:
            yield other


def as_saved_from(dtype: np.dtype, array: np.ndarray) -> np.ndarray:
    """NumPy saves the types that it lacks as plain bytes."""
    return array.view(dtype) if array.dtype.name.startswith("void") and array.itemsize == dtype.itemsize else array


def _fitted(value: Value, tensor: Any) -> Any:
    if value.container is not None or value.dtype is None:
        return tensor
    array = as_saved_from(value.dtype, np.asarray(tensor))
    complaint = f"--inputs: input {value.name!r} is {value.type_text}, but was given {array.dtype}{list(array.shape)}"
    if value.shape is not None:
        limits = [dims.bounds(size) for size in value.shape]
        if array.ndim != len(limits) or any(not a <= n <= b for n, (a, b) in zip(array.shape, limits, strict=True)):
            raise InvalidParameterError(complaint)
    if (array.dtype.kind in "OSU") != (value.dtype.kind in "OSU") or array.dtype.name.startswith("void"):
        raise InvalidParameterError(complaint)
    with np.errstate(all="ignore"):
        fitted = array.astype(value.dtype, copy=False)
    if not is_float(value.dtype) and value.dtype.kind not in "OSU" and not np.array_equal(fitted, array):
        raise InvalidParameterError(f"{complaint}, with elements that {value.dtype} cannot hold")
    return fitted
