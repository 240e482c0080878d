"""What a reader needs to repeat a run: its files, the versions of what ran, and the command."""

import hashlib
import platform
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from converter.runtime.storage.files import reading
from converter.version import __version__

_LIBRARIES = "onnx onnxruntime jax jaxlib numpy llvmlite tensorflow tensorflow-cpu iree-base-compiler".split()


def origin(source: str, files: Iterable[Path], command: str, omissions: Sequence[str] = ()) -> dict[str, Any]:
    """This reads all the files. `omissions` say what the command lacks."""
    return {
        "source": source,
        "files": [_fingerprint(file) for file in sorted(files)],
        "command": command,
        "omissions": omissions,
        "folder": str(Path.cwd()),
        "versions": {"ScopeFuse": __version__, "Python": platform.python_version(), **_library_versions()},
        "platform": f"{platform.system()} {platform.machine()}",
        "time": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def _fingerprint(file: Path) -> dict[str, Any]:
    with reading(file), file.open("rb") as contents:
        digest = hashlib.file_digest(contents, "sha256").hexdigest()
        return {"name": file.name, "bytes": contents.tell(), "sha256": digest}


def _library_versions() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in [*metadata.distributions(name=name)][:1]}
