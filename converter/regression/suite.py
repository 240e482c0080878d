"""Turns a suite file or a folder of models into jobs."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from converter.errors import InvalidParameterError, MissingFileError, context
from converter.frontend import hub
from converter.regression.discovery import matching, models_in, samples_beside
from converter.regression.jobs import Job
from converter.regression.schema import Entry, SuiteFile, read_suite_file


@dataclass(frozen=True)
class Suite:
    name: str
    baseline: Path
    names_baseline: bool
    jobs: list[Job]


def load_suite(path: Path) -> Suite:
    """Paths in a suite file are relative to that file. A model that is missing is that model's result, not an error."""
    if path.is_dir():
        home, name, baseline = path.absolute(), path.resolve().name, "baseline.json"
        file = SuiteFile(models=[Entry(path=".")])
    else:
        home, name, baseline = path.absolute().parent, path.stem, f"{path.stem}.baseline.json"
        file = read_suite_file(path)
    jobs: dict[str, Job] = {}
    for index, given in enumerate(file.models):
        entry = Entry(**file.defaults.model_dump(exclude_unset=True) | given.model_dump(exclude_unset=True))
        with context(str(path) if path.is_dir() else f"{path}: models[{index}]"):
            for job in _jobs(entry, home):
                if jobs.setdefault(job.key, job) is not job:
                    raise InvalidParameterError(f"name: {job.key} is in the suite twice. Give one of them a name.")
    return Suite(name, home / (file.baseline or baseline), bool(file.baseline), list(jobs.values()))


def _jobs(entry: Entry, home: Path) -> Iterator[Job]:
    plugins = [_plugin(name, home) for name in entry.plugins]
    inputs, expect = _files("inputs", entry.inputs or [], home), _files("expect", entry.expect, home)
    if expect and (len(expect) != len(inputs) or any(map(Path.is_dir, (*inputs, *expect)))):
        raise InvalidParameterError("expect: give one .npz file for each .npz file of `inputs`, in the same order")
    models = _models(entry.path, home)
    for name, model in models.items():
        found = inputs, expect
        if entry.inputs is None and isinstance(model, Path) and not entry.in_nodes:
            found = samples_beside(model)
            found = found[0], [] if entry.out_nodes else found[1]
        paths = {"inputs": list(map(str, found[0])), "expect": list(map(str, found[1])), "path": str(model)}
        resolved = entry.model_copy(update=paths | {"plugins": plugins})
        if entry.name:
            name = entry.name if len(models) == 1 else f"{entry.name}/{name}"
        # macOS spells accents apart from their letters, and the baseline must fit on every system.
        name = unicodedata.normalize("NFC", name)
        yield from (Job(name, target, resolved) for target in dict.fromkeys(entry.targets))


def _models(pattern: str, home: Path) -> dict[str, Path | str]:
    """By name, which is the same wherever the suite is checked out."""
    if pattern.startswith(hub.SCHEME):
        return {pattern.removeprefix(hub.SCHEME): pattern}
    paths = [model for path in matching(pattern, home) for model in (models_in(path) if path.is_dir() else [path])]
    if not paths:
        raise MissingFileError(f"path: no model fits {pattern!r} in {home}")
    names = (path.relative_to(home) if path.is_relative_to(home) and path != home else path for path in paths)
    return {name.as_posix(): path for name, path in zip(names, paths, strict=True)}


def _files(key: str, patterns: list[str], home: Path) -> list[Path]:
    found = []
    for pattern in patterns:
        if not (paths := [path for path in matching(pattern, home) if path.exists()]):
            raise MissingFileError(f"{key}: nothing fits {pattern!r} in {home}")
        found += paths
    return found


def _plugin(name: str, home: Path) -> str:
    path = home / Path(name).expanduser()
    if path.is_file():
        return os.fspath(path)
    if path.suffix == ".py" or not all(part.isidentifier() for part in name.split(".")):
        raise MissingFileError(f"plugins: {path} is not a file")
    return name
