"""The options of a compilation, from keywords or from strings such as `-arch=iree-cpu`."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, fields, replace
from typing import Any

from converter.errors import InvalidOptionError

ARCHITECTURES = ("xla-cpu", "xla-cuda", "iree-cpu", "iree-aarch64", "iree-cuda", "iree-vulkan")
PIPELINES = ("default", "plain")
_SHORT_NAMES = {"cpu": "xla-cpu", "cuda": "xla-cuda", "iree": "iree-cpu"}
_MOST_CORES = 1024
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


@dataclass(frozen=True)
class CompileOptions:
    """Checked when made."""

    arch: str = "xla-cpu"
    """The target. IREE's take a processor after a colon: `iree-cuda:sm_86`."""
    resource: int | None = None
    """The number of cores to use; all by default."""
    hlir: str = "default"
    """The pipeline: `default` rearranges weights and layouts for speed, `plain` compiles the module as written."""
    cache: str | os.PathLike[str] | None = None
    """A folder that keeps compiled code between processes."""
    kernels: bool = True
    """Whether `xla-cpu` may run fused ops on native kernels."""
    plugins: tuple[Any, ...] = ()
    """Files, modules, or what `register_kernel` makes: kernels beyond the built-in and installed ones."""

    def __post_init__(self) -> None:
        target, colon, processor = str(self.arch).partition(":")
        target = _SHORT_NAMES.get(target, target)
        if target not in ARCHITECTURES or (colon and not (processor and target.startswith("iree"))):
            raise InvalidOptionError(f"Unknown arch {self.arch!r}. Valid: {', '.join(ARCHITECTURES)}.")
        object.__setattr__(self, "arch", target + colon + processor)
        if self.hlir not in PIPELINES:
            raise InvalidOptionError(f"Unknown hlir pipeline {self.hlir!r}. Valid: {', '.join(PIPELINES)}.")
        if str(self.kernels).lower() not in _SWITCHES:
            raise InvalidOptionError(f"kernels is on or off, not {self.kernels!r}.")
        object.__setattr__(self, "kernels", _SWITCHES[str(self.kernels).lower()])
        plugins = self.plugins if isinstance(self.plugins, list | tuple) else [self.plugins]
        object.__setattr__(self, "plugins", tuple(plugins))
        if self.resource is not None:
            if not str(self.resource).isdecimal() or not 1 <= int(self.resource) <= _MOST_CORES:
                raise InvalidOptionError(f"resource is a number of cores, 1 to {_MOST_CORES}, not {self.resource!r}.")
            object.__setattr__(self, "resource", int(self.resource))

    def updated(self, *options: str | CompileOptions, **keywords: Any) -> CompileOptions:
        """These options, overridden from left to right. One string may hold several, quoted as in a shell."""
        chosen: dict[str, Any] = {}
        for option in options:
            chosen |= vars(option) if isinstance(option, CompileOptions) else _parse(option)
        chosen |= keywords
        for name in chosen.keys() - {field.name for field in fields(self)}:
            raise _unknown(name)
        return replace(self, **chosen)


def _parse(text: str) -> dict[str, str]:
    if not isinstance(text, str):
        raise _unknown(text)
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InvalidOptionError(f"Cannot read the options {text!r}: {error}.") from None
    chosen = {}
    for word in words:
        name, _, value = word.partition("=")
        if not name.startswith("-") or not value:
            raise _unknown(word)
        chosen[name.lstrip("-")] = value
    return chosen


def _unknown(option: object) -> InvalidOptionError:
    valid = ", ".join(f"-{field.name}=VALUE" for field in fields(CompileOptions))
    return InvalidOptionError(f"Unknown option {option!r}. Valid: {valid}, or the same names as keywords.")
