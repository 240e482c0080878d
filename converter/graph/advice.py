"""Turns the flags that a refusal names into ones that can be pasted."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from converter import dims
from converter.errors import ScopeFuseError
from converter.graph.ir import Value

_MOST_FROZEN = 4
_LARGEST_SETTING = 16
_IMAGE_SIZE, _LENGTH = 224, 16


def flag(name: str, value: str) -> str:
    """A flag as a shell takes it, whatever the model's names hold."""
    return f'{name} "{value}"' if re.fullmatch(r"[\w./:;,=\[\] -]*", value) else f"{name} {shlex.quote(value)}"


def freezing(inputs: Iterable[Value]) -> str:
    """The flags that make these inputs constant."""
    names = [shlex.quote(value.name) for value in inputs][:_MOST_FROZEN] or ["NAME"]
    return " ".join(f"--freeze {name}" for name in names) + " --inputs FILE.npz"


def origins(value: Value) -> list[Value]:
    """The inputs whose elements a value is computed from."""
    reached, seen = [value], {value}
    for each in reached:
        for operand in each.producer.operands if each.producer and each.sizes is None else ():
            if operand not in seen:
                seen.add(operand)
                reached.append(operand)
    return [each for each in reached if each.producer is None and not each.is_constant]


def how_to_fix(value: Value) -> str:
    """The sentence that says how to make a value constant."""
    if sources := origins(value):
        return f"Make what it comes from constant with {freezing(sources)}, or use --emit onnx."
    return "Pin the shapes with --input-shape."


@contextmanager
def completing_flags(inputs: Sequence[Value], examples: Mapping[str, Sequence[int]]) -> Iterator[None]:
    """Gives a value to each flag that an error inside names without one. `examples` are shapes, by input."""
    try:
        yield
    except ScopeFuseError as error:
        lines = [str(error)]
        is_open = [value for value in inputs if value.container is None and not dims.is_static(value.shape)]
        if is_open and re.search(r"--input-shape(?! ['\"])", lines[0]):
            shapes = (f"{v.name}:{','.join(map(str, examples.get(v.name) or _likely_shape(v)))}" for v in is_open)
            lines.append(f"To pin every open size, give yours in: {flag('--input-shape', ';'.join(shapes))}")
        settings = [value for value in inputs if _is_setting(value)]
        if settings and re.search(r"--freeze($|[.,;:\n]| NAME| or )", lines[0]):
            lines.append(f"To freeze the inputs that look like settings: {freezing(settings)}")
        error.args = ("\n".join(lines),)
        raise


def _is_setting(value: Value) -> bool:
    size = None if value.shape is None else dims.product(value.shape)
    is_whole = value.dtype is not None and value.dtype.kind in "biu"
    return isinstance(size, int) and size <= (_LARGEST_SETTING if is_whole else 1)


def _likely_shape(value: Value) -> list[int]:
    def likely(axis: int, size: dims.Size) -> int:
        low, high = dims.bounds(size)
        usual = 1 if axis == 0 and value.rank != 1 else _IMAGE_SIZE if value.rank == 4 else _LENGTH
        return int(min(max(usual, low), high))

    return [1, _LENGTH] if value.shape is None else [likely(axis, size) for axis, size in enumerate(value.shape)]
