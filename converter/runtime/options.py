"""The options of a compilation, from keywords or from strings such as `-arch=iree-cpu`."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from converter.errors import InvalidOptionError
from converter.plugins import Extension, ExtensionPoint, load

TARGETS = ExtensionPoint("targets", "converter.runtime.targets")
PIPELINES = ("default", "plain")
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
    """Whether fused ops may run on native kernels: our own on `xla-cpu`, and cuDNN's attention on `xla-cuda`."""
    plugins: tuple[Any, ...] = ()
    """Files, modules, or what `register_kernel` or `register_target` makes, beyond the built-in and installed ones."""
    pad: bool = False
    """Whether dynamic shapes are padded to bounds, so that one compilation serves many of them."""
    cache_size: int = 2000
    """The megabytes of code that `cache` may hold. What was used longest ago goes first."""
    tf32: bool = False
    """Whether `xla-cuda` may round the factors of float32 products to TensorFloat-32."""

    def __post_init__(self) -> None:
        plugins = self.plugins if isinstance(self.plugins, list | tuple) else [self.plugins]
        object.__setattr__(self, "plugins", tuple(plugins))
        object.__setattr__(self, "arch", self.target.name + "".join(str(self.arch).partition(":")[1:]))
        if self.hlir not in PIPELINES:
            raise InvalidOptionError(f"Unknown hlir pipeline {self.hlir!r}. Valid: {', '.join(PIPELINES)}.")
        for name in ("kernels", "pad", "tf32"):
            if (switch := _SWITCHES.get(str(getattr(self, name)).lower())) is None:
                raise InvalidOptionError(f"{name} is on or off, not {getattr(self, name)!r}.")
            object.__setattr__(self, name, switch)
        if not str(self.cache_size).isdecimal():
            raise InvalidOptionError(f"cache_size is a whole number of megabytes, not {self.cache_size!r}.")
        object.__setattr__(self, "cache_size", int(self.cache_size))
        if self.resource is not None:
            if not str(self.resource).isdecimal() or not 1 <= int(self.resource) <= _MOST_CORES:
                raise InvalidOptionError(f"resource is a number of cores, 1 to {_MOST_CORES}, not {self.resource!r}.")
            object.__setattr__(self, "resource", int(self.resource))

    @cached_property
    def extensions(self) -> list[Extension]:
        """What the plugins hold. That may be only passes, so that one list serves both converting and running."""
        return [each for plugin in self.plugins for each in load(plugin)]

    @cached_property
    def target(self) -> Any:
        """The class that `arch` names."""
        known = {name: each.item for name, each in TARGETS.by_name(self.extensions).items()}
        name, colon, processor = str(self.arch).partition(":")
        if name not in known or (colon and not (processor and known[name].processor)):
            valid = ", ".join(sorted({each.name for each in known.values()}))
            raise InvalidOptionError(f"Unknown arch {self.arch!r}. Valid: {valid}. Others need their --plugin.")
        return known[name]


def merged(*options: str | CompileOptions, **keywords: Any) -> dict[str, Any]:
    """The last value of each option that is given. One string may hold several, quoted as in a shell."""
    names = [field.name for field in fields(CompileOptions)]
    chosen: dict[str, Any] = {}
    for option in options:
        chosen |= {n: getattr(option, n) for n in names} if isinstance(option, CompileOptions) else _parse(option)
    chosen |= keywords
    for name in chosen.keys() - names:
        raise _unknown(name)
    return chosen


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
