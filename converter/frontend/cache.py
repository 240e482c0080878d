"""The layout of the Hugging Face cache."""

import re
from pathlib import Path


def commit_of(path: Path) -> str | None:
    """The commit that a file in the cache belongs to. None for a file elsewhere."""
    return snapshot.name if (snapshot := _snapshot_of(path)) else None


def blob_folders(path: Path) -> list[Path]:
    """Where the links beside a file in the cache may lead: its repository's blobs, and those that all share."""
    return [folder / "blobs" for folder in snapshot.parents[1:3]] if (snapshot := _snapshot_of(path)) else []


def _snapshot_of(path: Path) -> Path | None:
    """CACHE/models--OWNER--REPO/snapshots/COMMIT"""
    for folder in (path.parent.resolve() / path.name).parents:
        if folder.parent.name == "snapshots" and re.match(r"(model|dataset|space)s--", folder.parents[1].name):
            return folder
    return None
