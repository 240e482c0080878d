"""The choices that decide what a conversion writes."""

import ast
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from converter.errors import InvalidOptionError, InvalidParameterError, suggestion
from converter.frontend.options import ImportOptions, SizeRequest
from converter.graph.advice import flag
from converter.scope import Plugin

Names: TypeAlias = str | Iterable[str]
Shapes: TypeAlias = str | Mapping[str, Sequence[int | tuple[int, int] | None]]

_LARGEST_SIZE = 2**31 - 1
_SHAPE_FORM = 'Write --input-shape "a:1,3,224,224;b:1~8,-1".'


@dataclass(frozen=True)
class Settings:
    input_shapes: Mapping[str, Sequence[SizeRequest]] = field(default_factory=dict)
    in_nodes: Sequence[str] = ()
    out_nodes: Sequence[str] = ()
    freeze: Sequence[str] = ()
    signature: str | None = None
    plugins: Sequence[Plugin] = ()
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    exclude_scopes: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of transforms and formats that were given."""

    @classmethod
    def of(cls, **given: Any) -> "Settings":
        """Takes Python values, the command line's spellings, or what `as_json` gave. None and False are not given."""
        options = {name: value for name, value in given.items() if value is not None and value is not False}
        own: dict[str, Any] = {name: read(options.pop(name)) for name, read in _READERS.items() if name in options}
        return cls(**own, options=options)

    def as_json(self) -> dict[str, Any]:
        """A plugin that was given as an object is recorded by its repr, which cannot be loaded again."""
        plugins = [os.fspath(p) if isinstance(p, str | os.PathLike) else repr(p) for p in self.plugins]
        own = {name: getattr(self, name) for name in _READERS}
        return {**own, "plugins": plugins, "contrib_ops": False, **self.options}

    def import_options(self, inputs: Mapping[str, Any] | None = None) -> ImportOptions:
        """`inputs` is the first sample. It supplies the values of frozen inputs, and ranks."""
        given = inputs or {}
        frozen = dict(_frozen(text, given) for text in self.freeze)
        examples = {name: x.shape for name, x in given.items() if isinstance(x, np.ndarray | np.generic)}
        return ImportOptions(self.input_shapes, self.in_nodes, self.out_nodes, frozen, self.signature, examples)


def _frozen(text: str, given: Mapping[str, Any]) -> tuple[str, np.ndarray]:
    """NAME takes its tensor from the sample. NAME=VALUE spells it out."""
    if text in given:
        return text, np.asarray(given[text])
    name, _, spelled = text.rpartition("=")
    if not name:
        hint = suggestion(text, given) if given else f"Give --inputs FILE.npz, or {flag('--freeze', f'{text}=1')}."
        raise InvalidParameterError(f"--freeze {text!r} needs a tensor of that name in --inputs. {hint}")
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if (array := np.array(ast.literal_eval(spelled.strip().title()))).dtype.kind in "biuf":
            return name.strip(), array
    raise InvalidOptionError(f"--freeze: {spelled!r}, for {name!r}, is no number, true, false or list such as [1, 2]")


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,) if given else ()


def _names(given: Names, separators: str = ";") -> tuple[str, ...]:
    texts = _listed(given)
    return tuple(filter(None, (name.strip() for text in texts for name in re.split(f"[{separators}]", text))))


def _shapes(given: Shapes) -> dict[str, tuple[SizeRequest, ...]]:
    if isinstance(given, Mapping):
        return {name: tuple(_size(name, size) for size in shape) for name, shape in given.items()}
    shapes: dict[str, tuple[SizeRequest, ...]] = {}
    for item in _names(given):
        name, colon, sizes = (part.strip() for part in item.rpartition(":"))
        if not (colon and name):
            raise InvalidOptionError(f"--input-shape: {item!r} does not start with an input's name. {_SHAPE_FORM}")
        if name in shapes:
            raise InvalidOptionError(f"--input-shape: {name!r} is given twice")
        listed = sizes.strip("[]()").strip().removesuffix(",")
        shapes[name] = tuple(_parse_size(name, text.strip()) for text in listed.split(",")) if listed else ()
    return shapes


def _parse_size(name: str, text: str) -> SizeRequest:
    if text in ("-1", "?", "None"):
        return None
    if not (match := re.fullmatch(r"([0-9]{1,20})(?:\s*~\s*([0-9]{1,20}))?", text)):
        raise InvalidOptionError(f"--input-shape: {text!r}, for {name!r}, is no size, -1 or MIN~MAX. {_SHAPE_FORM}")
    return _size(name, (int(match[1]), int(match[2])) if match[2] else int(match[1]))


def _size(name: str, given: Any) -> SizeRequest:
    if given is None or given == -1:
        return None
    try:
        low, high = map(operator.index, given if isinstance(given, Sequence) else (given, given))
    except (TypeError, ValueError):
        raise InvalidOptionError(f"the shape of {name!r}: {given!r} is no size, None or (min, max)") from None
    if not 0 <= low <= high <= _LARGEST_SIZE:
        raise InvalidOptionError(f"the shape of {name!r}: {given} is not within 0 to {_LARGEST_SIZE:,}, least first")
    return low if low == high else (low, high)


_READERS: dict[str, Callable[[Any], Any]] = {
    "input_shapes": _shapes,
    **dict.fromkeys(["in_nodes", "out_nodes", "freeze"], _names),
    "signature": str,
    **dict.fromkeys(["plugins", "exclude_scopes"], _listed),
    **dict.fromkeys(["enable", "disable"], partial(_names, separators=",;")),
}
