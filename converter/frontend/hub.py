"""Fetches `hf://OWNER/REPO/FILE` into the Hugging Face cache."""

import errno
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from converter.errors import InvalidParameterError, MissingFileError, StorageError
from converter.frontend.cache import commit_of

SCHEME = "hf://"

_ADDRESS = re.compile(
    r"(?:(?P<kind>model|dataset|space)s/)?+(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?/(?P<file>.*[^/])"
)
_ATTEMPTS = 3
_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


class HubUnreachableError(MissingFileError):
    """The hub did not answer."""


class Address(NamedTuple):
    kind: str | None
    repository: str
    revision: str | None
    file: str

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (match := _ADDRESS.fullmatch(text.removeprefix(SCHEME))):
            raise InvalidParameterError(
                f"{text!r} names no file. Write hf://OWNER/REPO/FILE, such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
            )
        return cls(match["kind"], match["repository"], match["revision"] and unquote(match["revision"]), match["file"])


def is_address(source: object) -> bool:
    return isinstance(source, str) and source.startswith(SCHEME)


def fetch(text: str, commit: str | None = None, *, with_data: bool = True) -> Path:
    """The local path of the file. An ONNX model's external data is fetched too, from the same commit."""
    from converter.frontend.onnx import external_files

    address = Address.parse(text)
    path = _download(address._replace(revision=commit or address.revision))
    for location in sorted(external_files(path)) if with_data and path.suffix.lower() == ".onnx" else ():
        # The branch may have moved on since the first file was asked for.
        _download(address._replace(file=str(PurePosixPath(address.file).parent / location), revision=commit_of(path)))
    return path


def _download(address: Address, attempts: int = _ATTEMPTS) -> Path:
    from huggingface_hub import errors, hf_hub_download

    kind, repository, revision, file = address
    try:
        return Path(hf_hub_download(repository, file, repo_type=kind, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        # The client raises this for any request that fails, so the cause tells a refusal from a dead network.
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            raise HubUnreachableError(
                f"{repository}/{file} is not in the cache, and the Hugging Face hub cannot be reached. "
                "Check the connection."
            ) from None
        refusal = error.__cause__
    except errors.HfHubHTTPError as error:
        refusal = error
    except ValueError as error:
        raise InvalidParameterError(str(error)) from None
    except Exception as error:  # each release of the client has other classes for a broken transfer
        if isinstance(error, OSError) and error.errno in _STORAGE_FAULTS:
            raise StorageError(f"cannot write the Hugging Face cache: {error}. HF_HOME chooses its place.") from None
        if attempts > 1:
            return _download(address, attempts - 1)
        raise HubUnreachableError(
            f"the download of {repository}/{file} was interrupted ({error}). "
            "Run the command again: the files that are complete stay in the cache."
        ) from None
    at = f" at {revision!r}" if revision else ""
    raise MissingFileError(
        f"the Hugging Face hub does not give {file!r} of {repository!r}{at} (HTTP {refusal.response.status_code}). "
        "Check the names; a private or gated model needs `hf auth login`."
    )
