"""One model on one target, and what became of it. Both travel between processes."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from converter.regression.schema import Entry
from converter.version import __version__


class Status(StrEnum):
    PASSED = "passed"
    NOT_CHECKED = "not checked"
    FAILED = "failed"
    ERROR = "error"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"
    OUT_OF_MEMORY = "out of memory"

    @property
    def is_good(self) -> bool:
        return self in (Status.PASSED, Status.NOT_CHECKED)


@dataclass(frozen=True)
class Job:
    name: str
    target: str
    entry: Entry
    """With the defaults filled in, and every path absolute."""
    with_view: bool = False
    """Whether to gather what the HTML report shows, which takes a comparison of every block."""
    shipped_plugins: dict[str, bytes] = field(default_factory=dict)
    """The contents of plugin files by path, for a machine that does not have them."""

    @property
    def key(self) -> str:
        return f"{self.name} [{self.target}]"

    def plugin_files(self) -> dict[str, bytes]:
        return {name: Path(name).read_bytes() for name in self.entry.plugins if Path(name).is_absolute()}

    def fingerprint(self) -> str:
        """Changes with anything that could change the result, so that `--resume` never reuses a stale one."""
        model = Path(self.entry.path)
        named = [model, *map(Path, (*(self.entry.inputs or ()), *self.entry.expect))]
        # By convention, external data is in a file whose name starts like the model's.
        named += [path for path in model.parent.glob("*data") if path.name.startswith(model.stem)]
        files = sorted(file for path in named for file in (path, *path.rglob("*")) if file.is_file())
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        facts = (__version__, self.key, self.entry.model_dump(), self.with_view, stamps, self.plugin_files())
        return hashlib.sha256(ascii(facts).encode()).hexdigest()


@dataclass
class Result:
    """JSON can hold every field."""

    name: str
    target: str
    status: Status
    message: str = ""
    seconds: float = 0.0
    peak_memory_mb: int | None = None
    conversion_seconds: float | None = None
    fusions: dict[str, list[str]] | None = None
    """The scopes where each op was made. None if the model did not get that far."""
    check: dict[str, Any] | None = None
    """A CheckResult."""
    view: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        return f"{self.name} [{self.target}]"

    @property
    def fusion_counts(self) -> Counter[str]:
        return Counter({op: len(scopes) for op, scopes in (self.fusions or {}).items()})

    @property
    def outputs(self) -> list[dict[str, Any]]:
        return self.check["outputs"] if self.check else []

    @property
    def faults(self) -> list[dict[str, Any]]:
        return self.check["localisation"]["faults"] if self.check and self.check["localisation"] else []

    @property
    def error(self) -> float | None:
        """The largest relative error of any output. None if one failed in a way that has no figure, as by NaN."""
        if any(each["max_rel_error"] is None and each["verdict"] == Status.FAILED for each in self.outputs):
            return None
        return max((each["max_rel_error"] for each in self.outputs if each["max_rel_error"] is not None), default=None)

    @property
    def latency(self) -> float | None:
        return self.check and self.check["latency"]  # type: ignore[return-value]

    @property
    def times(self) -> dict[str, float]:
        """Those that were measured, in seconds."""
        return {name: time for name, time in (("conversion", self.conversion_seconds), ("run", self.latency)) if time}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Result":
        return cls(**{**fields, "status": Status(fields["status"])})
