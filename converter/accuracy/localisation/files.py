"""Finds where an output folder differs from a fresh conversion: it was edited, damaged, or written otherwise."""

import hashlib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from converter.errors import InvalidProgramError


def differing_places(written: Path, fresh: Path, emit: str) -> list[str]:
    """The names of the nodes and scopes whose ops or weights differ, or the root if most of them do."""
    if (read := {"hlir": _hlir_places, "onnx": _onnx_places}.get(emit)) is None:
        return []
    try:
        ours, theirs = read(written), read(fresh)
    except InvalidProgramError:
        return ["/"]
    places = [place for place in theirs if place and ours.get(place) != theirs[place]]
    return ["/"] if len(places) > max(1, len(theirs) // 2) else places


def _hlir_places(folder: Path) -> dict[str, list[Any]]:
    """The ops of `main` by location. Weights, constants and functions go by their contents, not by their names."""
    from jaxlib.mlir import ir

    from converter.runtime import Program, mlir
    from converter.runtime.signature import Signature

    @cache
    def function(name: str) -> tuple[Any, ...]:
        return tuple(map(described, mlir.nested_operations(ir.SymbolTable(module.operation)[name].operation)))

    def described(op: Any) -> tuple[Any, ...]:
        pairs = ((name, op.attributes[name]) for name in op.attributes)
        settings = {name: function(a.value) if isinstance(a, ir.FlatSymbolRefAttr) else str(a) for name, a in pairs}
        text = op.name, settings, [str(result.type) for result in op.results], [contents.get(v) for v in op.operands]
        if op.name == "stablehlo.constant":
            # It may serve many nodes, which all change with it.
            contents[op.result] = text
        return text

    program = Program.from_folder(folder)
    places: dict[str, list[Any]] = defaultdict(list)
    with mlir.parsed(program.text) as module:
        main = mlir.main_function(module)
        keys = {mlir.body(main).arguments[port]: info.name for port, info in Signature.of(main).weights.items()}
        contents: dict[Any, Any] = {value: _digest(program.weights.get(key)) for value, key in keys.items()}
        for op in mlir.body(main).operations:
            place = op.location.name_str if isinstance(op.location, ir.NameLoc) else ""
            places[place] += [described(each) for each in (op.operation, *mlir.nested_operations(op.operation))]
    return places


def _onnx_places(folder: Path) -> dict[str, list[Any]]:
    model = onnx.load_model(folder / "model.onnx", load_external_data=False)
    weights = {}
    while model.graph.initializer:
        tensor = model.graph.initializer.pop()
        weights[tensor.name] = _digest(numpy_helper.to_array(tensor, str(folder)))
    functions = {(each.domain, each.name, each.overload): str(each) for each in model.functions}
    return {
        node.name: [
            node.op_type,
            *map(str, node.attribute),
            *(weights.get(name, name) for name in node.input),
            functions.get((node.domain, node.op_type, node.overload), ""),
        ]
        for node in model.graph.node
    }


def _digest(array: np.ndarray | None) -> str:
    array = np.asarray(array)
    return hashlib.sha256(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()).hexdigest()
