"""Telling inputs. Each recipe is there to expose one kind of look-alike."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

_MOST_DRAWN = 65521
"""Larger arrays repeat their numbers, which is faster. It is a prime, so no two rows are alike."""


class Recipe(NamedTuple):
    name: str
    scale: float = 2
    sign: int = 0
    """If not 0, the sign of every element."""
    masked_by: str = ""
    """What an additive mask holds where it masks: "-inf", "lowest", or nothing."""
    may_overflow: bool = False
    """Whether the reference may fail on it by rounding alone, where the other side is more careful."""
    masks_all: bool = False
    """Whether every truth value is false."""
    strewn: tuple[float, ...] = ()
    """Each takes the place of one element, in every float operand that is not small, positive or a weight."""
    offset: float = 0
    """Added to every such element."""


ORDINARY = Recipe("ordinary inputs")
RECIPES = (
    ORDINARY,
    Recipe("negative inputs", sign=-1),
    Recipe("positive inputs", sign=1),
    Recipe("inputs around 1e-3", 1e-3),
    Recipe("inputs around 1e-7", 1e-7),
    Recipe("zeros", 0, may_overflow=True),
    Recipe("rows masked by -inf", masked_by="-inf"),
    Recipe("rows masked by the lowest number", masked_by="lowest"),
    Recipe("inputs around 1e-14", 1e-14),
    Recipe("inputs around 30", 30, may_overflow=True),
    Recipe("inputs around 1e4", 1e4, may_overflow=True),
    Recipe("huge inputs", 1e12, may_overflow=True),
)
OFFSET = Recipe("inputs far from 0", offset=200)
"""A variance around a slightly wrong mean is off only by the square of that error, which ordinary inputs hide."""
NOT_FINITE = (
    Recipe("inputs with a NaN", strewn=(math.nan, math.nan)),
    Recipe("inputs with infinities", strewn=(math.inf, -math.inf)),
)
"""They show what leaks out of a masked element, or into a neighbour."""


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    kind: str = ""
    """Empty, or "positive", "mask", "weight" (always of ordinary size) or "divisor" (an integer other than 0)."""
    rows: int | None = None
    """If given, integers are indices below this."""
    range_of: np.dtype | None = None
    """The type whose range floats stay in, if it is narrower than `dtype`."""


def telling_inputs(
    operands: Sequence[Operand], recipes: Iterable[Recipe] = RECIPES
) -> Iterator[tuple[Recipe, list[np.ndarray]]]:
    """Seeded arrays for each recipe. Those for additive masks are left out where no operand is a mask."""
    random = np.random.default_rng(0)
    for recipe in recipes:
        if not recipe.masked_by or any(operand.kind == "mask" for operand in operands):
            yield recipe, [np.asarray(_draw(random, recipe, operand), operand.dtype) for operand in operands]


def edge_inputs(operands: Sequence[Operand]) -> Iterator[tuple[Recipe, list[np.ndarray]]]:
    """Flat operands; then NaN and infinities in one operand at a time, so that none hides another."""
    random = np.random.default_rng(0)
    ordinary = [np.asarray(_draw(random, ORDINARY, operand), operand.dtype) for operand in operands]
    pairs = zip(ordinary, operands, strict=True)
    yield Recipe("flat inputs"), [np.full_like(x, 255) if holds_floats(x) and not like.kind else x for x, like in pairs]
    for port, operand in enumerate(operands):
        for recipe in NOT_FINITE if holds_floats(operand) else ():
            yield (
                recipe,
                [*ordinary[:port], _draw(random, recipe, operand).astype(operand.dtype), *ordinary[port + 1 :]],
            )


def holds_floats(array: np.ndarray | Operand) -> bool:
    """Also true for the float types of ml-dtypes, which NumPy does not count as floating."""
    return "float" in array.dtype.name


@np.errstate(all="ignore")
def shaken(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each float moved up or down by about its last bit, to learn how far rounding moves a result.

    Whole numbers stay, unless they are too large for a fraction: a mask that is not quite 1 would excuse any error.
    """
    if not holds_floats(array):
        return array
    limits, exact = ml_dtypes.finfo(array.dtype), array.astype(np.float64)
    step = exact * float(limits.eps) * random.choice([-1, 1], array.shape)
    is_movable = ((exact != np.round(exact)) | (np.abs(step) > 1)) & (np.abs(exact) < float(limits.max) / 2)
    return np.add(exact, step, out=exact, where=is_movable).astype(array.dtype)


def _draw(random: np.random.Generator, recipe: Recipe, operand: Operand) -> np.ndarray:
    shape, kind = operand.shape, operand.kind
    normal = np.resize(random.standard_normal(min(math.prod(shape), _MOST_DRAWN)), shape)
    if operand.dtype == np.bool or (kind == "mask" and not holds_floats(operand)):
        return _mask(random, recipe, shape)
    if not holds_floats(operand):
        integers = _integers(random, recipe, operand)
        return np.abs(integers) + 1 if kind == "positive" else integers
    limits = ml_dtypes.finfo(operand.range_of or operand.dtype)
    scale = min(recipe.scale, float(limits.max) / 8)
    if kind == "mask" and recipe.masked_by:
        lowest = -np.inf if recipe.masked_by == "-inf" else max(float(limits.min), float(np.finfo(np.float32).min))
        return np.where(_mask(random, recipe, shape), normal, lowest)
    if kind == "positive":
        return (np.abs(normal) + 0.05) * (scale or 1)
    if recipe.strewn and kind != "weight" and normal.size >= 8 * len(recipe.strewn):
        normal.put(random.choice(normal.size, len(recipe.strewn), replace=False), recipe.strewn)
    if kind in ("mask", "weight"):
        return normal
    return (np.abs(normal) * recipe.sign if recipe.sign else normal) * scale + recipe.offset


def _mask(random: np.random.Generator, recipe: Recipe, shape: tuple[int, ...]) -> np.ndarray:
    """Random, with one row all false and one all true. Where there is only one row, the recipes take turns."""
    rows = random.random((math.prod(shape[:-1]), shape[-1] if shape else 1)) < 0.6
    if len(rows) > 2:
        rows[0], rows[-1] = False, True
    elif recipe.sign or recipe.masked_by:
        rows[:1] = recipe.sign > 0
    return rows.reshape(shape) & (not recipe.masks_all)


def _integers(random: np.random.Generator, recipe: Recipe, operand: Operand) -> np.ndarray:
    if operand.rows is not None:
        return random.integers(0, operand.rows, operand.shape)
    limits = ml_dtypes.iinfo(operand.dtype)
    reach = int(min(max(recipe.scale * 2, 1), 1 << 14))
    array = random.integers(max(limits.min, -reach), min(limits.max, reach), operand.shape, endpoint=True)
    return np.where(array == 0, 1, array) if operand.kind == "divisor" else array
