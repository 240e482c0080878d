"""Reading and writing single files, with errors that name the cause."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from converter.errors import InvalidParameterError, MissingFileError, StorageError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the system's errors about `path` into ours."""
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist.") from None
    except OSError as error:
        raise InvalidParameterError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` if the block succeeds. Otherwise an earlier file stays."""
    if path.exists() and not path.is_file():
        raise InvalidParameterError(f"{path} exists and is not a regular file. Give the name of a file to write.")
    draft = path.with_name(f".scopefuse-{secrets.token_hex(8)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from None
