"""The module that IREE compiles: `@main` takes the inputs alone, tests their sizes, and loads the weights."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce

from jaxlib.mlir import ir

from converter.dims import Call, Dim, Shape, Size, from_atom
from converter.hlir.attributes import quoted
from converter.runtime import mlir
from converter.runtime.signature import Signature

SCOPE = "model"
RECORD = "scopefuse.signature"
"""The key of `@main`'s reflection that holds the target and the names and types of the inputs and outputs, as JSON."""
_ARITHMETIC = {"floordiv": "floordivsi", "min": "minsi", "max": "maxsi"}


def with_entry(text: str, signature: Signature, shapes: Sequence[Shape], margins: Mapping[Size, str], arch: str) -> str:
    """`shapes` are those of the inputs. Each margin must be at least 0, and comes with that in words."""
    with mlir.make_ir_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(text)
        inner = mlir.main_function(module)
        kind = mlir.attribute(inner, "function_type").value
        types, results = list(map(str, kind.inputs)), ", ".join(map(str, kind.results))
        inner.attributes["sym_name"], inner.attributes["sym_visibility"] = map(ir.StringAttr.get, ("model", "private"))
        body = inner.get_asm(enable_debug_info=True, use_local_scope=True, print_generic_op_form=True)
    inputs = [at for at in range(len(types)) if at not in signature.weights]
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    record = {"arch": arch} | {side: {info.name: info.dtype.name for info in infos} for side, infos in sides.items()}
    tests = _Tests()
    for at, info, shape in zip(inputs, signature.inputs, shapes, strict=True):
        for axis in (axis for axis, size in enumerate(info.shape) if size is None):
            tests.read(shape[axis], f"%x{at}", types[at], axis, f"axis {axis} of {info.name!r}")
    for margin, condition in margins.items():
        tests.require("sge", tests.value(margin), tests.value(0), f"the sizes must satisfy {condition}")
    named = ", ".join(f"%y#{n}" for n in range(len(signature.outputs)))
    arguments = (
        f"%x{at}: {types[at]} {{iree.abi.name = {quoted(info.name)}}}"
        for at, info in zip(inputs, signature.inputs, strict=True)
    )
    globals_, loads = [], []
    for at, info in signature.weights.items():
        # A global cannot have an unsigned type.
        stored = types[at].replace("ui", "i")
        globals_.append(
            f'util.global private @w{at} = #flow.parameter.named<"{SCOPE}"::{quoted(info.name)}> : {stored}'
        )
        loads.append(f"%w{at} = util.global.load immutable @w{at} : {stored}")
        loads.append(f"%x{at} = stablehlo.bitcast_convert %w{at} : ({stored}) -> {types[at]}")
    lines = [
        "module {",
        *globals_,
        f"func.func public @main({', '.join(arguments)}) -> ({results})",
        f"attributes {{iree.reflection = {{{RECORD} = {quoted(json.dumps(record))}}}}} {{",
        *tests.lines,
        *loads,
        f"%y:{len(signature.outputs)} = func.call @model({', '.join(f'%x{at}' for at in range(len(types)))})",
        f": ({', '.join(types)}) -> ({results})",
        f"return {named} : {results}",
        "}",
        str(body),
        "}",
    ]
    return "\n".join(lines)


class _Tests:
    """The compiled code would read past its tensors for sizes that it was not derived for."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._values: dict[Size, str] = {}
        self._places: dict[Size, str] = {}

    def read(self, size: Size, tensor: str, kind: str, axis: int, place: str) -> None:
        index = self._add(f"tensor.dim {tensor}, {self._add(f'arith.constant {axis} : index')} : {kind}")
        found = self._add(f"arith.index_cast {index} : index to i64")
        if self._values.setdefault(size, found) != found:
            self.require("eq", found, self._values[size], f"{place} must equal {self._places.get(size, size)}")
        self._places.setdefault(size, place)

    def value(self, size: Size) -> str:
        if size not in self._values:
            self._values[size] = self._computed(size)
        return self._values[size]

    def require(self, predicate: str, left: str, right: str, message: str) -> None:
        holds = self._add(f"arith.cmpi {predicate}, {left}, {right} : i64")
        self.lines.append(f"cf.assert {holds}, {quoted(message)}")

    def _computed(self, size: Size) -> str:
        if not isinstance(size, Dim):
            return self._add(f"arith.constant {size} : i64")
        if isinstance(call := size.atom, Call):
            return self._folded(_ARITHMETIC[call.function], [self.value(call.left), self.value(call.right)])
        terms: list[list[Size]] = [[factor, *map(from_atom, atoms)] for atoms, factor in size.terms.items()]
        return self._folded("addi", [self._folded("muli", list(map(self.value, term))) for term in terms])

    def _folded(self, name: str, values: Sequence[str]) -> str:
        return reduce(lambda a, b: self._add(f"arith.{name} {a}, {b} : i64"), values)

    def _add(self, op: str) -> str:
        self.lines.append(f"%t{len(self.lines)} = {op}")
        return f"%t{len(self.lines) - 1}"
