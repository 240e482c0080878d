"""Writes graphs as a `.tflite` file. The constants follow the flatbuffer, so each is read only as it is written."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from converter.export.tflite.fusing import fused_ops
from converter.export.tflite.graph import Graph, Op, Tensor
from converter.version import __version__

SIGNATURE = "serving_default"
_SCHEMA_VERSION = 3
_ALIGNMENT = 64
# Where `offset` is in the table of contents of a Buffer.
_OFFSET_FIELD = 6
_OPTIONS = {
    **dict.fromkeys(("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **{code: code.title().replace("_", "") for code in "ADD SUB MUL DIV RESHAPE CONCATENATION STRIDED_SLICE".split()},
    **{code: code.title().replace("_", "") for code in "FULLY_CONNECTED CONV_2D CONV_3D DEPTHWISE_CONV_2D".split()},
    **{code: code.title().replace("_", "") for code in "TRANSPOSE_CONV GATHER CUMSUM GELU SOFTMAX IF WHILE".split()},
    "BATCH_MATMUL": "BatchMatMul",
    "STABLEHLO_COMPOSITE": "StableHLOComposite",
}
# The versions of the ops that have what we use of them. For the others, that is the first.
_VERSIONS = {"BROADCAST_TO": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 5}


def write_flatbuffer(main: Graph, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> list[Op]:
    """`inputs` and `outputs` are the names of the signature. Returns the ops of all graphs."""
    packer = _Packer()
    packer.index(main, dict(zip([*main.inputs, *main.outputs], [*inputs, *outputs], strict=True)))
    first = packer.model.subgraphs[0]
    sides = (map(schema.TensorMapT, *side) for side in ((inputs, first.inputs), (outputs, first.outputs)))
    packer.model.signatureDefs = [schema.SignatureDefT(*map(list, sides), SIGNATURE)]
    builder = flatbuffers.Builder()
    builder.Finish(packer.model.Pack(builder), b"TFL3")
    head = builder.Output()
    with path.open("wb") as file:
        file.seek(len(head))
        for tensor, index in packer.buffers.items():
            assert tensor.read is not None
            file.write(bytes(-file.tell() % _ALIGNMENT))
            table = schema.Model.GetRootAs(head).Buffers(index)._tab
            struct.pack_into("<Q", head, table.Pos + table.Offset(_OFFSET_FIELD), file.tell())
            file.write(np.ascontiguousarray(tensor.read(), tensor.stored or tensor.dtype).data)
        # Vectorised kernels read a little past the end of a tensor.
        file.write(bytes(_ALIGNMENT))
        file.seek(0)
        file.write(head)
    return packer.ops


class _Packer:
    def __init__(self) -> None:
        note = schema.BufferT(np.frombuffer(b"outside flatbuffers", np.uint8))
        self.model = schema.ModelT(_SCHEMA_VERSION, [], [], f"ScopeFuse {__version__}", [schema.BufferT(), note])
        self.model.metadata = [schema.MetadataT("buffer_location", 1)]
        self.buffers: dict[Tensor, int] = {}
        self.ops: list[Op] = []
        self._graphs: dict[Graph, int] = {}
        self._codes: dict[str, int] = {}

    def index(self, graph: Graph, names: Mapping[Tensor, str]) -> int:
        if graph not in self._graphs:
            self._graphs[graph] = len(self._graphs)
            self.model.subgraphs.append(packed := schema.SubGraphT([], operators=[], name=_text(graph.name)))
            self._fill(packed, graph, names)
        return self._graphs[graph]

    def _fill(self, packed: Any, graph: Graph, names: Mapping[Tensor, str]) -> None:
        indices: dict[Tensor | None, int] = {None: -1}
        uses: Counter[str] = Counter()

        def add(x: Tensor, dtype: np.dtype, buffer: int) -> int:
            scope = x.op.scope if x.op else "constant" if x.read else "input"
            uses[scope] += 1
            name, kind = names.get(x) or f"{scope};{uses[scope]}", getattr(schema.TensorType, dtype.name.upper())
            packed.tensors.append(schema.TensorT(list(x.shape), kind, buffer, _text(name), hasRank=True))
            return len(packed.tensors) - 1

        def index(x: Tensor | None) -> int:
            if x and x not in indices:
                indices[x] = add(x, x.stored or x.dtype, self._buffer(x))
                if x.stored:
                    narrow, indices[x] = indices[x], add(x, x.dtype, 0)
                    widening = Op("DEQUANTIZE" if x.stored == np.float16 else "CAST", [], {})
                    packed.operators.append(self._operator(widening, [narrow], [indices[x]]))
            return indices[x]

        packed.inputs = list(map(index, graph.inputs))
        for op in fused_ops(graph):
            operator = self._operator(op, list(map(index, op.inputs)), list(map(index, op.outputs)))
            packed.operators.append(operator)
        packed.outputs = list(map(index, graph.outputs))

    def _buffer(self, x: Tensor) -> int:
        if x.read and x.size and x not in self.buffers:
            self.buffers[x] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(offset=1, size=x.size * (x.stored or x.dtype).itemsize))
        return self.buffers.get(x, 0)

    def _operator(self, op: Op, inputs: list[int], outputs: list[int]) -> Any:
        self.ops.append(op)
        if op.code not in self._codes:
            self._codes[op.code], number = len(self._codes), getattr(schema.BuiltinOperator, op.code)
            old_number = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
            self.model.operatorCodes.append(schema.OperatorCodeT(old_number, None, _VERSIONS.get(op.code, 1), number))
        packed = schema.OperatorT(self._codes[op.code], inputs, outputs)
        if op.code in _OPTIONS:
            fields = {key: self.index(x, {}) if isinstance(x, Graph) else x for key, x in op.options.items()}
            options = getattr(schema, f"{(name := f'{_OPTIONS[op.code]}Options')}T")(**fields)
            if hasattr(schema.BuiltinOptions, name):
                packed.builtinOptionsType, packed.builtinOptions = getattr(schema.BuiltinOptions, name), options
            else:
                packed.builtinOptions2Type, packed.builtinOptions2 = getattr(schema.BuiltinOptions2, name), options
        return packed


def _text(name: str) -> bytes:
    return name.encode(errors="replace")
