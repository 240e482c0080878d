"""The one family of exceptions that ScopeFuse raises."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from enum import Enum
from typing import NamedTuple

__all__ = [
    "AccuracyError",
    "InternalError",
    "InvalidOptionError",
    "InvalidParameterError",
    "InvalidProgramError",
    "LibraryLoadError",
    "MissingFileError",
    "OutOfMemoryError",
    "ScopeFuseError",
    "Status",
    "StorageError",
    "TimedOutError",
    "UnsupportedDataTypeError",
    "UnsupportedDeviceError",
    "UnsupportedOpError",
]
__members__ = {"ScopeFuseError": "exit_status status"}


class Status(Enum):
    """The kind of a failure."""

    INVALID_PARAMETER = "invalid parameter"
    INVALID_PROGRAM = "invalid program"
    INVALID_OPTION = "invalid option"
    FILE_NOT_FOUND = "file not found"
    UNSUPPORTED_OP = "unsupported op"
    UNSUPPORTED_DATA_TYPE = "unsupported data type"
    UNSUPPORTED_DEVICE = "unsupported device"
    OUT_OF_MEMORY = "out of memory"
    TIMEOUT = "timeout"
    LIBRARY_LOAD_FAILURE = "library load failure"
    STORAGE_FAILURE = "storage failure"
    INACCURATE = "inaccurate"
    INTERNAL_ERROR = "internal error"


class Unsupported(NamedTuple):
    """An op that cannot be converted, how many nodes have it, and the name of one."""

    op: str
    nodes: int
    example: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.op}: {self.nodes}, such as {self.example!r}{f' ({self.reason})' if self.reason else ''}"


class ScopeFuseError(Exception):
    """Base of all errors. `exit_status` is what `convert-model` returns for it."""

    status = Status.INTERNAL_ERROR
    exit_status = 4
    unsupported: Sequence[Unsupported] = ()
    """The ops that the message lists."""


class InvalidParameterError(ScopeFuseError, ValueError):
    """An argument or an input tensor is wrong."""

    status = Status.INVALID_PARAMETER
    exit_status = 2


class InvalidProgramError(ScopeFuseError):
    """A model, module or binary is damaged or contradicts itself."""

    status = Status.INVALID_PROGRAM
    exit_status = 2


class InvalidOptionError(ScopeFuseError, ValueError):
    """An option is unknown or has a value that it does not take."""

    status = Status.INVALID_OPTION
    exit_status = 2


class MissingFileError(ScopeFuseError):
    """A file or folder does not exist."""

    status = Status.FILE_NOT_FOUND
    exit_status = 2


class UnsupportedOpError(ScopeFuseError):
    """The model is valid, but holds an op or a use of one that cannot be converted."""

    status = Status.UNSUPPORTED_OP
    exit_status = 3


class UnsupportedDataTypeError(ScopeFuseError):
    """The model is valid, but holds a type that the target cannot."""

    status = Status.UNSUPPORTED_DATA_TYPE
    exit_status = 3


class UnsupportedDeviceError(ScopeFuseError):
    """The device is not present, or cannot run the program."""

    status = Status.UNSUPPORTED_DEVICE
    exit_status = 3


class OutOfMemoryError(ScopeFuseError):
    """An allocation failed."""

    status = Status.OUT_OF_MEMORY


class TimedOutError(ScopeFuseError):
    """Work did not finish in the time allowed."""

    status = Status.TIMEOUT


class LibraryLoadError(ScopeFuseError):
    """An optional library is missing or broken."""

    status = Status.LIBRARY_LOAD_FAILURE


class StorageError(ScopeFuseError):
    """A result could not be written."""

    status = Status.STORAGE_FAILURE


class AccuracyError(ScopeFuseError):
    """No model of the kind that was asked for is accurate enough."""

    status = Status.INACCURATE
    exit_status = 1


class InternalError(ScopeFuseError):
    """A fault of ScopeFuse or of a library under it."""


@contextmanager
def context(where: str) -> Iterator[None]:
    """Puts `where` in front of the message of any ScopeFuse error raised inside."""
    try:
        yield
    except ScopeFuseError as error:
        error.args = (f"{where}: {error}",)
        raise


@contextmanager
def blaming_the_node(*further: type[Exception]) -> Iterator[None]:
    """Around our own code for one op, which trusts its operands to have the ranks and lengths of its specification."""
    blamed: tuple[type[Exception], ...] = (ValueError, LookupError, ArithmeticError, *further)
    try:
        yield
    except ScopeFuseError:
        raise
    except blamed as error:
        raise InvalidProgramError(f"its inputs or attributes do not fit the op ({error})") from error


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Turns a failed allocation inside into an OutOfMemoryError."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        cause = f" ({error})" if str(error) else ""
        raise OutOfMemoryError(
            f"out of memory{cause}. Free some, or give smaller inputs. A conversion needs far less with --no-check."
        ) from error


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "no such name": the nearest names, or else the first few."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=3):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    if not names:
        return "There are none."
    return f"Known: {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else ''}."
