"""Spells a conversion as shell commands: the one that repeats it, and those that differ from it in a setting."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

_DEFAULTS = {"emit": "hlir", "check": True, "kernels": True, "seed": 0, "samples": 2, "arch": "xla-cpu"}
_FLAGS = {"input_shapes": "input-shape", "plugins": "plugin", "exclude_scopes": "exclude-scope"}
_OF_MODEL = ("input_shapes", "in_nodes", "out_nodes", "signature", "plugins", "enable", "disable", "exclude_scopes")
_OF_CHECK = ("inputs", "expect", "seed", "atol", "rtol", "kernels")
_ONLY_OF_CHECK = ("samples", "arch")


@dataclass(frozen=True)
class Invocation:
    model: str
    output: str
    arguments: Mapping[str, Any]
    """Named as `converter.convert` names them, with `samples` and `arch` of the command `check`."""
    only_checks: bool = False
    """Whether the folder was written earlier."""
    format_options: Collection[str] = ()
    """The arguments that no other format takes."""

    def command(self) -> str:
        """It also writes the HTML report."""
        given = {name for name, value in self.arguments.items() if [*_flags(name, value)]}
        check = self._line("check", [self.output], ("plugins", *_OF_CHECK, *_ONLY_OF_CHECK), "--html")
        if self.only_checks:
            return check
        if given.isdisjoint(_ONLY_OF_CHECK):
            return self._line("convert", ["-o", self.output], self.arguments, "--html")
        # `--freeze` and transforms read `--inputs` too.
        names = [name for name in self.arguments if name == "inputs" or name not in (*_OF_CHECK, *_ONLY_OF_CHECK)]
        return f"{self._line('convert', ['-o', self.output], names, '--no-check')} && {check}"

    def about_model(self, command: str, *words: str) -> str:
        """A command that only loads and fuses the model, as `explain` and `scopes` do."""
        return self._line(command, [], _OF_MODEL, *words)

    def omissions(self) -> list[str]:
        """What was an object in Python, which no command can give."""
        pairs = ((name, item) for name, value in self.arguments.items() for item in _items(name, value))
        flags = dict.fromkeys(_flag(name) for name, item in pairs if not _can_be_typed(item))
        return ["the model", *flags] if self.model.startswith("memory://") else [*flags]

    def changed(self, changes: Mapping[str, Any]) -> "Invocation":
        """A pass to disable and a scope to exclude join the others. Any other value replaces the earlier one."""
        arguments = dict(self.arguments)
        for name, value in changes.items():
            is_added = name in ("disable", "exclude_scopes")
            arguments[name] = [*dict.fromkeys([*_items(name, arguments.get(name)), value])] if is_added else value
        if "disable" in changes:
            arguments["enable"] = [name for name in arguments.get("enable", ()) if name != changes["disable"]]
        if "emit" in changes:
            arguments = {name: value for name, value in arguments.items() if name not in (*self.format_options, "arch")}
        keeps_folder = self.only_checks and bool(changes) and changes.keys() <= {*_OF_CHECK}
        return replace(self, arguments=arguments, only_checks=keeps_folder)

    def not_disabling(self, name: str) -> "Invocation":
        disable = [other for other in self.arguments.get("disable", ()) if other != name]
        return replace(self, arguments={**self.arguments, "disable": disable}, only_checks=False)

    def _line(self, command: str, after_model: list[str], names: Collection[str], *last: str) -> str:
        flags = (word for name in names for word in _flags(name, self.arguments.get(name)))
        model = f"./{self.model}" if self.model.startswith("-") else self.model
        return shlex.join(["convert-model", command, model, *after_model, *flags, *last])


def _flag(name: str) -> str:
    return f"--{_FLAGS.get(name, name.replace('_', '-'))}"


def _flags(name: str, value: Any) -> Iterator[str]:
    if name in _DEFAULTS and value == _DEFAULTS[name]:
        return
    if value is True:
        yield _flag(name)
    elif value is False:
        yield from [f"--no-{name}"] if name in _DEFAULTS else []
    else:
        for item in filter(_can_be_typed, _items(name, value)):
            yield from (_flag(name), os.fspath(item) if isinstance(item, os.PathLike) else str(item))


def _items(name: str, value: Any) -> list[Any]:
    """What follows each occurrence of the flag."""
    if name == "input_shapes" and value:
        return [";".join(f"{tensor}:{','.join(map(_size, shape))}" for tensor, shape in value.items())]
    if value is None or (isinstance(value, Mapping) and not value):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _size(size: int | tuple[int, int] | None) -> str:
    return "-1" if size is None else str(size) if isinstance(size, int) else f"{size[0]}~{size[1]}"


def _can_be_typed(item: Any) -> bool:
    return isinstance(item, str | int | float | os.PathLike)
