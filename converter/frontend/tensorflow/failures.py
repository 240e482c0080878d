"""What stands for a tensor that cannot be imported. It matters only if an output turns out to need it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from converter.errors import ScopeFuseError, Unsupported, UnsupportedDataTypeError, UnsupportedOpError
from converter.frontend.tensorflow.tensor_list import TensorList
from converter.graph import Value

_MOST_LISTED = 30


@dataclass(frozen=True, eq=False)
class Failure:
    """A node's own `error`, if it has one, and the failures among its inputs."""

    causes: Sequence["Failure"] = ()
    error: ScopeFuseError | None = None
    op: str = ""
    node: str = ""


Traced: TypeAlias = Value | TensorList | Failure


def failures_in(tensors: Iterable[Traced]) -> list[Failure]:
    return [tensor for tensor in tensors if isinstance(tensor, Failure)]


def error_of(failures: Iterable[Failure]) -> ScopeFuseError:
    """One error that lists every cause. A fault of the file outranks what is merely unsupported."""
    pending, seen = list(failures), set()
    nodes: dict[tuple[str, str], set[str]] = {}
    kinds = set()
    while pending:
        if (failure := pending.pop()) in seen:
            continue
        seen.add(failure)
        pending += failure.causes
        if failure.error is None:
            continue
        if not isinstance(failure.error, UnsupportedOpError | UnsupportedDataTypeError):
            return type(failure.error)(f"{failure.op} {failure.node!r}: {failure.error}")
        kinds.add(type(failure.error))
        nodes.setdefault((failure.op, str(failure.error)), set()).add(failure.node)
    lines = [
        f"  {op} ({f'{len(names)} nodes, such as ' if len(names) > 1 else 'node '}{min(names)!r}): {reason}"
        for (op, reason), names in sorted(nodes.items())
    ]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
    kind = UnsupportedOpError if UnsupportedOpError in kinds else UnsupportedDataTypeError
    advice = "To convert the rest of the graph, cut these off with --in-nodes or --out-nodes."
    error = kind("\n".join(["the outputs need TensorFlow ops that cannot be converted:", *lines, advice]))
    error.unsupported = [Unsupported(op, len(names), min(names), why) for (op, why), names in sorted(nodes.items())]
    return error
