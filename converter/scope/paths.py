"""Scope paths and their names."""

import re
from collections.abc import Iterable

from converter.graph.ir import ScopePath

_INDEX = re.compile(r"(?<=.)[._][0-9]+\Z", re.DOTALL)


def scope_name(path: ScopePath) -> str:
    return "/" + "/".join(path)


def without_index(part: str) -> str:
    return _INDEX.sub("", part)


def common_path(paths: Iterable[ScopePath]) -> ScopePath:
    distinct = set(paths)
    first, last = min(distinct), max(distinct)
    depth = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))
    return first[:depth]
