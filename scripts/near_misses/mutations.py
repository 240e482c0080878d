"""Small changes that turn a block into a look-alike."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .spelling import Speller, ints

OTHER_OP = {
    **{"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Neg": "Abs", "Sqrt": "Abs", "Reciprocal": "Neg"},
    **{"ReduceMean": "ReduceSum", "ReduceSum": "ReduceMean", "ReduceMax": "ReduceMin", "Max": "Min", "Erf": "Tanh"},
    **{"Tanh": "Erf", "Sigmoid": "Tanh", "Softplus": "Relu", "Exp": "Cosh", "Softmax": "LogSoftmax"},
    **{"Relu": "Abs", "TopK": "TopK<largest=0>", "GlobalAveragePool": "GlobalMaxPool"},
}

_DETOURS: list[Callable[[Speller, str], str]] = [
    lambda s, x: s.op("Add", x, s.random.choice([1e-12, 1e-7, 1e-5, 1e-3])),
    lambda s, x: s.op("Mul", x, s.random.choice([1.001, 0.5, -1, 300])),
    lambda s, x: s.op("Max", x, s.random.choice([-1e4, -50, -12, 0, 1e-6])),
    lambda s, x: s.op("Min", x, s.random.choice([1e4, 50, 12, 0.9999])),
    lambda s, x: s.op("Where", s.op("Greater", x, 10), s.op("Where", s.op("Less", x, 14), 0, x), x),
    lambda s, x: s.op("Where", s.op("Less", s.op("Abs", x), 1e-4), 0, x),
    lambda s, x: s.op("Where", s.op("IsNaN", x), 0, x),
    lambda s, x: s.op("Mul", s.op("Tanh", s.op("Div", x, 3000)), 3000),
    lambda s, x: s.op("CastLike", s.op("Cast<to=10>", x), x),
    lambda s, x: s.op("Abs", x),
]


def change_in_place(s: Speller) -> None:
    """Another number, axis or op."""
    numbers = [name for name, value in s.weights.items() if value.shape == ()]
    sliced = {name for line in s.lines if "Slice" in line for name in re.findall(r"c\d+", line)}
    axes = [name for name, value in s.weights.items() if value.tolist() == [-1] and name not in sliced]
    ops = [index for index, line in enumerate(s.lines) if re.split(r"[ (<]", line)[2] in OTHER_OP]
    kinds: list[list[Any]] = [found for found in (numbers, axes, ops) if found]
    if not kinds:
        return
    target = s.random.choice(s.random.choice(kinds))
    if isinstance(target, int):
        s.lines[target] = re.sub(r"(?<== )\w+", lambda name: OTHER_OP[name[0]], s.lines[target])
    elif target in axes:
        s.weights[target] = ints(-2)
    else:
        with np.errstate(over="ignore"):
            s.weights[target] = s.weights[target] * np.float32(s.random.choice([1.002, 1.5, 2])) + np.float32(0.001)


def add_detour(s: Speller) -> None:
    """One reader of an inner value gets it through further ops that change it little, or rarely."""
    masks = {line.split()[0] for line in s.lines if re.search("= (Greater|Less|IsNaN)", line)}
    edges = [(at, name) for at, line in enumerate(s.lines) for name in re.findall(r"[( ](t\d+)", line)]
    if edges := [edge for edge in edges if edge[1] not in masks]:
        (at, name), count = s.random.choice(edges), len(s.lines)
        reader = re.sub(rf"(?<=[( ]){name}\b", s.random.choice(_DETOURS)(s, name), s.lines[at], count=1)
        s.lines[at:] = [*s.lines[count:], reader, *s.lines[at + 1 : count]]


def rescale_weight(s: Speller) -> None:
    """Weights near the ends of half precision."""
    for name in (name for name, value in s.weights.items() if value.ndim and value.dtype.kind == "f"):
        s.weights[name] = s.weights[name] * np.float32(s.random.choice([1e-4, 1, 300]))


MUTATIONS = [change_in_place, add_detour, add_detour, rescale_weight]
