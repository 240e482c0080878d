"""Fetches `hf://OWNER/REPO/FILE` into the Hugging Face cache."""

from pathlib import Path, PurePosixPath

from converter.errors import InvalidParameterError, MissingFileError

SCHEME = "hf://"


def fetch(address: str) -> Path:
    """The local path of the file. An ONNX model's external data is fetched too. `REPO@REVISION` picks a revision."""
    from converter.frontend.onnx import external_files

    owner, repo, file = [*address.removeprefix(SCHEME).split("/", 2), "", ""][:3]
    if not (owner and repo and file):
        raise InvalidParameterError(
            f"{address!r} names no file. Write hf://OWNER/REPO/FILE, such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
        )
    repo, _, revision = repo.partition("@")
    path = _download(f"{owner}/{repo}", file, revision)
    for location in external_files(path) if path.suffix == ".onnx" else ():
        _download(f"{owner}/{repo}", str(PurePosixPath(file).parent / location), revision)
    return path


def _download(repo: str, file: str, revision: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, revision=revision or None))
    except errors.HFValidationError as error:
        raise InvalidParameterError(str(error)) from None
    except errors.LocalEntryNotFoundError as error:
        # The client raises this for any request that fails, so the cause tells a refusal from a dead network.
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            raise HubUnreachableError(
                f"{repo}/{file} is not in the cache, and the Hugging Face hub cannot be reached. Check the connection."
            ) from None
        refusal = error.__cause__
    except errors.HfHubHTTPError as error:
        refusal = error
    raise MissingFileError(
        f"the Hugging Face hub does not give {file!r} of {repo!r} (HTTP {refusal.response.status_code}). "
        "Check the names; a private or gated model needs `hf auth login`."
    )


class HubUnreachableError(MissingFileError):
    """The hub did not answer."""
