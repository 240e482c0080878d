"""Inspects an output folder or a binary."""

import json
import math
from collections import Counter
from pathlib import Path

from converter.errors import InvalidProgramError, context
from converter.export.folder import REPORT, read_report
from converter.frontend.contents import contents_of
from converter.report.inspection import Inspection
from converter.runtime.storage.binary import open_binary
from converter.runtime.storage.files import reading


def inspect_folder(folder: Path) -> Inspection:
    found = Inspection(str(folder), "an output folder")
    if (module := folder / "model.mlir").exists():
        with reading(module), context(str(module)):
            _describe_module(module.read_text(encoding="utf-8-sig", errors="replace"), found)
    elif (folder / "model.onnx").exists():
        contents = contents_of(folder / "model.onnx", None, ())
        found.facts, found.ops, found.weight_bytes = contents.facts, contents.ops, contents.weight_bytes
    if (folder / REPORT).exists():
        report = read_report(folder)
        try:
            found.inputs, found.outputs = (
                found.inputs or dict(report["inputs"]),
                found.outputs or dict(report["outputs"]),
            )
            found.notes = list(report.get("notes", ()))
            found.facts |= {
                "producer": f"scopefuse {report['scopefuse']}",
                "format": report["emit"],
                "source": report.get("origin", report["model"]),
                "commit": report.get("commit"),
                "check": report["check"]["verdict"],
                "fused": Counter(fusion["op"] for fusion in report["fusions"]),
            }
        except (KeyError, TypeError, ValueError):
            raise InvalidProgramError(f"{folder / REPORT} is damaged. Convert the model again.") from None
    return found


def inspect_binary(path: Path) -> Inspection:
    stored, found = open_binary(path), Inspection(str(path), "a compiled binary")
    try:
        options, toolchain = (json.loads(stored.metadata[key]) for key in ("options", "toolchain"))
        found.facts = {"options": options, "toolchain": toolchain, "executables": len(stored.under("code/"))}
        text = stored["hlir"].tobytes().decode()
    except (KeyError, ValueError):
        raise InvalidProgramError(f"{path} is damaged. Copy or compile it again.") from None
    with context(str(path)):
        _describe_module(text, found)
    return found


def _describe_module(text: str, found: Inspection) -> None:
    from converter.runtime import mlir
    from converter.runtime.signature import Signature

    with mlir.parsed(text) as module:
        signature = Signature.of(main := mlir.main_function(module))
        for each in mlir.nested_operations(main):
            if not each.name.endswith(".return") and each.name != "func.func":
                found.ops[mlir.attribute(each, "name").value if each.name == "stablehlo.composite" else each.name] += 1
    found.inputs, found.outputs = ({i.name: str(i) for i in infos} for infos in (signature.inputs, signature.outputs))
    for info in signature.weights.values():
        found.weight_bytes[info.dtype.name] += math.prod(size or 0 for size in info.shape) * info.dtype.itemsize
