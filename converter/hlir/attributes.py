"""Attributes, and the exact text of strings and numbers in MLIR."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, UnsupportedDataTypeError
from converter.hlir.types import Type, bit_width, kind_of

_MOST_SPELLED_ELEMENTS = 16
_NEEDS_ESCAPE = re.compile(r'[^ -~]+|["\\]')
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Attribute:
    """A compile-time value: its `kind`, its Python `value` and its MLIR `text`. Equal text makes equal attributes."""

    kind: str
    value: Any = field(compare=False)
    text: str

    @classmethod
    def string(cls, value: str) -> Attribute:
        return cls("string", value, quoted(value))

    @classmethod
    def boolean(cls, value: bool) -> Attribute:
        return cls("bool", bool(value), "true" if value else "false")

    @classmethod
    def integer(cls, value: int, bits: int = 64) -> Attribute:
        if not -(1 << bits - 1) <= int(value) < 1 << bits - 1:
            raise InvalidParameterError(f"{value} does not fit an attribute of {bits} bits")
        return cls("integer", int(value), f"{int(value)} : i{bits}")

    @classmethod
    def floating(cls, value: Any, bits: int = 64) -> Attribute:
        number = np.dtype(f"float{bits}").type(value)
        return cls("float", float(number), f"{_float_text(number)} : f{bits}")

    @classmethod
    def dense(cls, value: Any) -> Attribute:
        array = np.asarray(value)
        return cls("dense", array, f"dense<{_elements_text(array)}> : {Type.tensor(array.shape, array.dtype).text}")

    @classmethod
    def array(cls, values: Iterable[Any]) -> Attribute:
        """Integers make an `array<i64>`, and anything else a list of attributes."""
        items = tuple(values)
        if all(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in items):
            return cls("array", items, f"array<i64: {', '.join(map(str, items))}>" if items else "array<i64>")
        return cls("array", items, f"[{', '.join(cls.of(item).text for item in items)}]")

    @classmethod
    def dictionary(cls, values: Mapping[str, Any]) -> Attribute:
        return cls("dictionary", dict(values), dictionary_text(values) or "{}")

    @classmethod
    def of(cls, value: Any) -> Attribute:
        """The attribute for a Python value."""
        match value:
            case Attribute():
                return value
            case tuple() | list():
                return cls.array(value)
            case str():
                return cls.string(value)
            case bool() | np.bool_():
                return cls.boolean(bool(value))
            case Integral():
                return cls.integer(int(value))
            case Real():
                return cls.floating(float(value))
            case np.ndarray() | np.generic():
                return cls.dense(value)
            case Mapping():
                return cls.dictionary(value)
        raise InvalidParameterError(f"an attribute cannot hold {value!r}; use strings, numbers, arrays or lists")


def dialect_attribute(value: Any, text: str) -> Attribute:
    """One of StableHLO's own enumerations and structures."""
    return Attribute("dialect", value, text)


def enumeration(name: str, member: str) -> Attribute:
    return dialect_attribute(member, f"#stablehlo<{name} {member}>")


def attributes_of(values: Mapping[str, Any]) -> dict[str, Attribute]:
    return {name: Attribute.of(value) for name, value in values.items()}


def quoted(text: str) -> str:
    """A string literal in printable ASCII, with other bytes of the UTF-8 form escaped."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))

    return f'"{_NEEDS_ESCAPE.sub(escape, text)}"'


def identifier(name: str) -> str:
    """A symbol's or an attribute's name, quoted where it must be."""
    if not name:
        raise InvalidParameterError("the name of a module, a function or an attribute cannot be empty")
    return name if _IDENTIFIER.fullmatch(name) else quoted(name)


def dictionary_text(attributes: Mapping[str, Any]) -> str:
    """Empty if there are no attributes."""
    entries = [f"{identifier(name)} = {Attribute.of(value).text}" for name, value in attributes.items()]
    return f"{{{', '.join(entries)}}}" if entries else ""


def _float_text(number: np.generic) -> str:
    value = float(number)
    if not math.isfinite(value):
        return "0x" + number.tobytes()[::-1].hex().upper()
    # MLIR reads a double and rounds it, and every narrower float is a double. It wants a point in the mantissa.
    text = repr(value)
    return text if "." in text else text.replace("e", ".0e")


def _elements_text(array: np.ndarray) -> str:
    kind = kind_of(array.dtype)
    if kind == "string":
        raise UnsupportedDataTypeError("HLIR cannot hold the elements of a string tensor")
    if array.size == 0:
        return ""
    # The raw form of elements narrower than a byte differs between MLIR releases.
    if kind == "complex" or (array.size > _MOST_SPELLED_ELEMENTS and bit_width(array.dtype) >= 8):
        return f'"0x{array.tobytes().hex().upper()}"'

    def spell(part: Any) -> str:
        if part.ndim:
            return f"[{', '.join(map(spell, part))}]"
        return _float_text(part) if kind == "float" else str(bool(part)).lower() if kind == "bool" else str(int(part))

    return spell(array[()])
