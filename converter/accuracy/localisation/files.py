"""Finds where an output folder differs from a fresh conversion: it was edited, damaged, or written otherwise."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from converter.accuracy.runners import HLIR_FILE, ONNX_FILE, holds_onnx
from converter.runtime.stored import StoredTensors

_STRING = r'"((?:[^"\\]|\\.)*)"'
_FUNCTION = re.compile(r'^\s*func\.func (?:public |private )?(@[\w.$-]+|@"[^"]*")', re.MULTILINE)
_WEIGHT = re.compile(rf"(%\w+): [^%]*?hlir\.weight = {_STRING}")
_LOCATION = re.compile(rf"loc\({_STRING}\)\s*$")
_REFERENCE = re.compile(r'%\w+|@[\w.$-]+|@"[^"]*"')


def differing_places(written: Path, fresh: Path) -> list[str]:
    """The names of the nodes and scopes whose ops or weights differ, or the root if most of them do."""
    read = _onnx_places if holds_onnx(written) else _hlir_places
    ours, theirs = read(written), read(fresh)
    places = [place for place in theirs if place and ours.get(place) != theirs[place]]
    return ["/"] if len(places) > max(1, len(theirs) // 2) else places


def _hlir_places(folder: Path) -> dict[str, list[str]]:
    """The lines of `main` by location, each name replaced by what it stands for, so that numbering is no matter."""
    _, *parts = _FUNCTION.split((folder / HLIR_FILE).read_text(encoding="utf-8", errors="replace"))
    functions = dict(zip(parts[::2], parts[1::2], strict=True))
    weights = StoredTensors(folder / "weights.safetensors", "a weights file")
    main = functions.pop("@main", "")
    meanings = {name: _digest(weights[key]) for name, text in _WEIGHT.findall(main) if (key := _text(text)) in weights}

    def meaning(name: str) -> str:
        if name in functions:
            body = _REFERENCE.sub(lambda m: meaning(m[0]) if m[0][0] == "@" else m[0], functions.pop(name))
            meanings[name] = hashlib.sha256(body.strip("} \n").encode()).hexdigest()
        return meanings.get(name, "")

    places, lines = defaultdict(list), []
    for line in main.partition("{\n")[2].splitlines():
        lines.append(line.strip())
        if found := _LOCATION.search(line):
            statement = " ".join(lines)
            places[_text(found[1])].append(_REFERENCE.sub(lambda m: meaning(m[0]), statement))
            # A constant may serve many nodes, which all change with it.
            is_constant = "stablehlo.constant" in lines[0]
            meanings[statement.split()[0].partition(":")[0]] = statement.partition("=")[2] if is_constant else ""
            lines = []
    return places


def _onnx_places(folder: Path) -> dict[str, list[str]]:
    model = onnx.load_model(folder / ONNX_FILE, load_external_data=False)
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


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()).hexdigest()


def _text(literal: str) -> str:
    """The text of an MLIR string, whose escapes are bytes in hexadecimal."""
    escaped = re.sub(rb"\\([0-9A-Fa-f]{2})", rb"\\x\1", literal.encode())
    return escaped.decode("unicode_escape").encode("latin-1").decode(errors="replace")
