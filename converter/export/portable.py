"""StableHLO's portable artifacts: bytecode that every later release of StableHLO reads."""

import re
from functools import cache
from typing import Any

import numpy as np
from jax.errors import JaxRuntimeError
from jax.extend.mlir import serialize_portable_artifact
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import InvalidOptionError, InvalidProgramError, UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.attributes import entries, scope_of

OLDEST = "0.19.0"
"""The first version with composites."""


def require_known(version: str) -> None:
    newest = stablehlo.get_current_version()
    numbers = [tuple(map(int, re.findall(r"[0-9]+", each))) for each in (OLDEST, version, newest)]
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", version) or numbers != sorted(numbers):
        raise InvalidOptionError(f"--stablehlo-version takes a version from {OLDEST} to {newest}, not {version!r}")


def expand_chlo(module: ir.Module) -> None:
    _register_passes()
    mlir.run_passes(module, "func.func(chlo-legalize-to-stablehlo,shape-legalize-to-stablehlo),cse")


def serialised(module: ir.Module, version: str) -> bytes:
    """Changes the module: `chlo` ops, which have no versions, and ops that are too new are spelled out by others."""
    expand_chlo(module)
    mlir.run_passes(module, f"stablehlo-compatibility-expander{{target={version}}}")
    expand_chlo(module)
    try:
        return serialize_portable_artifact(mlir.bytecode(module), version)
    except JaxRuntimeError as error:
        raise UnsupportedOpError(
            f"StableHLO {version} cannot hold {_culprit(module, str(error))}. Try a later --stablehlo-version."
        ) from None


def deserialised(artifact: bytes) -> str:
    """The text of the HLIR module."""
    with mlir.parsed("module {}") as empty:
        try:
            module = stablehlo.deserialize_portable_artifact(empty.context, artifact)
        except (ValueError, ir.MLIRError):
            raise InvalidProgramError("model.mlirbc is damaged, or was written for a later StableHLO") from None
        for operation in (module.operation, *mlir.nested_operations(module.operation)):
            for name in {"arg_attrs", "composite_attributes", "hlir.kv_cache"}.intersection(operation.attributes):
                operation.attributes[name] = _with_arrays(operation.attributes[name])
        return mlir.text(module, enable_debug_info=True)


@cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


def _with_arrays(attribute: Any) -> Any:
    """An artifact holds each `array<i64>` as a tensor."""
    match attribute:
        case ir.DictAttr():
            return ir.DictAttr.get({name: _with_arrays(item) for name, item in entries(attribute).items()})
        case ir.ArrayAttr():
            return ir.ArrayAttr.get(list(map(_with_arrays, attribute)))
        case ir.DenseIntElementsAttr() if re.fullmatch(r"tensor<\d+xi64>", str(attribute.type)):
            return ir.DenseI64ArrayAttr.get(np.array(attribute).tolist())
    return attribute


def _culprit(module: ir.Module, said: str) -> str:
    """The op that the serialiser names, by its scope and its types."""
    named = re.search(r"operation '\w+\.(\w+?)(_v\d+)?'", said)
    for operation in mlir.nested_operations(module.operation) if named else ():
        scope = scope_of(operation)
        if named and operation.name.partition(".")[2] == named[1] and scope in said:
            types = [x.type for x in (*operation.operands, *operation.results)]
            types = types or list(mlir.body(operation).arguments.types)
            return f"{operation.name}{f' at {scope!r}' if scope else ''} on {', '.join(dict.fromkeys(map(str, types)))}"
    return f"this model: {' '.join(said.split())[:400]}"
