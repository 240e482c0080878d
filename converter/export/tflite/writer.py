"""From a lowered module to a file that LiteRT has been seen to load."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import InvalidParameterError, InvalidProgramError, UnsupportedOpError
from converter.export import portable
from converter.export.format import Runner
from converter.export.lowered import refusal, require_sizes_from_shapes
from converter.export.tflite.flatbuffer import SIGNATURE, write_flatbuffer
from converter.export.tflite.graph import Op
from converter.export.tflite.translation import TOP_K, translate
from converter.graph.data import Data
from converter.runtime import mlir
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.signature import Signature
from converter.runtime.stages.dataflow import takes_sizes
from converter.runtime.stages.specialising import guard_divisions, refined


def write_tflite(module: ir.Module, weights: Mapping[str, Data], path: Path) -> None:
    signature = Signature.of(main := mlir.main_function(module))
    if open_inputs := [info for info in signature.inputs if None in info.shape]:
        found = f"{open_inputs[0].name!r} is {open_inputs[0]}"
        raise UnsupportedOpError(f"a .tflite is written for fixed shapes, and {found}. Pin them with --input-shape.")
    if any(takes_sizes(op) or not _is_static(op) for op in mlir.nested_operations(module.operation)):
        inline_calls(module)
        require_sizes_from_shapes(module, "LiteRT")
        guard_divisions(main)
        module = ir.Module.parse(refined(module, [x.type.shape for x in mlir.body(main).arguments], []))
    guard_divisions(module.operation)
    _hide_top_k(module)
    portable.expand_chlo(module)
    names = ([info.name for info in side] for side in (signature.inputs, signature.outputs))
    ops = write_flatbuffer(translate(module, weights), next(names), next(names), path)
    _require_kernels(path, ops)


def open_tflite(path: Path) -> Runner:
    try:
        signature = Interpreter(str(path)).get_signature_runner(SIGNATURE)
    except (ValueError, RuntimeError) as error:
        raise InvalidProgramError(f"LiteRT cannot load {path}: {error}") from None

    def run(feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            return signature(**feeds)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidParameterError(f"LiteRT: {error}") from None

    return Runner(f"{path.name} on LiteRT", run)


def _is_static(op: ir.Operation) -> bool:
    return all(y.type.has_static_shape for y in op.results if isinstance(y.type, ir.RankedTensorType))


def _hide_top_k(module: ir.Module) -> None:
    """Expanded like the other `chlo` ops, it would sort whole rows."""
    for op in mlir.nested_operations(module.operation):
        if op.name == "chlo.top_k":
            with ir.InsertionPoint(op), op.location:
                call = stablehlo.CustomCallOp(op.results.types, op.operands, TOP_K)
            for old, new in zip(op.results, call.results, strict=True):
                old.replace_all_uses_with(new)
            op.erase()


def _require_kernels(path: Path, ops: Sequence[Op]) -> None:
    """Each kernel checks its operands' ranks and types as it is prepared, which takes no run."""
    try:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        Interpreter(str(path), experimental_op_resolver_type=plain).allocate_tensors()
    except (ValueError, RuntimeError) as error:
        said = " ".join(str(error).split())
        code = match[1] if (match := re.search(r"Node number \d+ \((\w+)\)", said)) else "an op"
        scope = next((op.scope for op in ops if op.code == code), "")
        raise refusal("LiteRT", [(code, scope, said[:300])], "Choose another --emit.") from None
