"""An op's attributes and regions as Python values, for the code that translates a module to another library."""

import re
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import UnsupportedOpError
from converter.runtime import mlir

_STRUCTURES = (
    stablehlo.DotDimensionNumbers,
    stablehlo.ConvDimensionNumbers,
    stablehlo.GatherDimensionNumbers,
    stablehlo.ScatterDimensionNumbers,
)
_ENUMERATION = re.compile(r"#stablehlo<\w+ (\w+)>")
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or")
# Whether each comparator of `hlir.sort` puts the greatest first. To all of them, NaN is the greatest.
_DESCENDING = {
    "LT(0, 1)": False,
    "or(LT(0, 1), and(EQ(0, 0), NE(1, 1)))": False,
    "or(GT(0, 1), and(EQ(1, 1), NE(0, 0)))": True,
}


def attributes_of(operation: ir.Operation) -> dict[str, Any]:
    if operation.name == "stablehlo.constant":
        return {"value": _elements(operation)}
    return {name: python_value(operation.attributes[name]) for name in operation.attributes}


def python_value(attribute: Any) -> Any:
    """Arrays become lists, and a member of an enumeration its name. Dimension numbers stay StableHLO's objects."""
    match attribute:
        case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr():
            return list(attribute)
        case ir.DenseElementsAttr():
            return np.array(attribute).tolist()
        case ir.ArrayAttr():
            return list(map(python_value, attribute))
        case ir.DictAttr():
            return {name: python_value(item) for name, item in entries(attribute).items()}
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.StringAttr() | ir.FlatSymbolRefAttr():
            return attribute.value
    if structure := next((each for each in _STRUCTURES if each.isinstance(attribute)), None):
        return structure(attribute)
    return member[1] if (member := _ENUMERATION.fullmatch(str(attribute))) else attribute


def entries(dictionary: Any) -> dict[str, ir.Attribute]:
    return {entry.name: entry.attr for entry in dictionary}


def formula(region: ir.Region) -> str:
    """What a small region returns, with its arguments by position: `add(0, 1)`, `LT(0, 1)` or just `1`."""
    arguments: list[Any] = list(region.blocks[0].arguments)

    def spelled(value: ir.Value) -> str:
        if isinstance(value.owner, ir.Block):
            return str(arguments.index(value)) if value in arguments else "?"
        operation = value.owner.operation
        name, operands = operation.name.removeprefix("stablehlo."), list(map(spelled, operation.operands))
        if name == "compare":
            name = python_value(operation.attributes["comparison_direction"])
        return f"{name}({', '.join(sorted(operands) if name in _COMMUTATIVE else operands)})"

    return ", ".join(map(spelled, mlir.terminator(region.blocks[0]).operands))


def combiner(region: ir.Region) -> str | None:
    """The name of the one op that a region applies to its two arguments, or `replace` if it gives the second."""
    text = formula(region)
    return "replace" if text == "1" else next((name for name in _COMMUTATIVE if text == f"{name}(0, 1)"), None)


def is_descending(sort: ir.Operation) -> bool:
    """Refuses a sort that is not by the size of its first operand."""
    if (descending := _DESCENDING.get(formula(sort.regions[0]))) is None:
        raise UnsupportedOpError("it sorts by a comparison of its own")
    return descending


def scope_of(operation: ir.Operation) -> str:
    """The name of the source's node or scope that an op comes from."""
    return operation.location.name_str if isinstance(operation.location, ir.NameLoc) else ""


def _elements(constant: ir.Operation) -> np.ndarray:
    dtype, shape = mlir.dtype_of(constant.result.type), constant.result.type.shape
    if dtype.isbuiltin == 1 and dtype.kind != "c":
        return np.array(constant.attributes["value"], dtype).reshape(shape)
    # The bindings give no buffer of the other types, so these are read from their exact text.
    text = str(constant.get_asm(use_local_scope=True)).partition("dense<")[2].partition(">")[0]
    if text.startswith('"0x'):
        flat = np.frombuffer(bytes.fromhex(text[3:-1]), dtype)
    else:
        part = ml_dtypes.finfo(dtype).dtype if dtype.kind == "c" else dtype
        flat = np.array([_number(word, part) for word in re.findall(r"[^\s,()\[\]]+", text)], part).view(dtype)
    return np.full(shape, flat[0], dtype) if flat.size == 1 else flat.reshape(shape)


def _number(word: str, dtype: np.dtype) -> Any:
    """Infinities and NaN are printed as their bits."""
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
    with suppress(ValueError):
        return np.array(int(word)).astype(dtype)
    return np.array(float(word)).astype(dtype)
