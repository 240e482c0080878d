"""Guesses that a decoder only appends to its caches, where its graph allows more.

GroupQueryAttention gathers each cache anew from the old one and the new tokens, since the entries of a batch may have
other lengths. As a rule the gather leaves every token in its place. Without it, the cache can grow in place.
"""

from functools import reduce
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.transposes import transposition

_TOKENS_SECOND, _TOKENS = (0, 2, 1, 3), 2


def guess_appending(function: ir.Operation) -> bool:
    """Says whether it changed the function. That then has one more result, which is 0 where the guess was right."""
    end, misses = mlir.terminator(mlir.body(function)), []
    for cache in dict.fromkeys(end.operands):
        if (found := _gathered(cache)) is not None:
            with ir.InsertionPoint(end), end.location:
                misses.append(_misses(*found))
            cache.replace_all_uses_with(found[0])
    if misses:
        with ir.InsertionPoint(end), end.location:
            ir.Operation.create(end.name, operands=[*end.operands, reduce(stablehlo.add, misses)])
        end.erase()
        mlir.update_signature(function)
        if "res_attrs" in function.attributes:
            function.attributes["res_attrs"] = ir.ArrayAttr.get(
                [*mlir.attribute(function, "res_attrs"), ir.DictAttr.get({})]
            )
    return bool(misses)


def _gathered(cache: ir.Value) -> tuple[ir.Value, ir.Operation, ir.Value] | None:
    """For cache[b, :, s] = pad(joined)[b, :, rows[b, s]]: `joined`, the op that counts b, and `rows`."""
    gather = _before_transpose(cache, "stablehlo.dynamic_gather")
    if not gather:
        return None
    numbers = stablehlo.GatherDimensionNumbers(gather.attributes["dimension_numbers"])
    form = numbers.offset_dims, numbers.collapsed_slice_dims, numbers.start_index_map, numbers.index_vector_dim
    pad = _before_transpose(gather.operands[0], "stablehlo.pad")
    indices = mlir.producer(gather.operands[1], "stablehlo.concatenate")
    if form != ([2, 3], [0, 1], [0, 1], 2) or not pad or not indices or len(indices.operands) != 2:
        return None
    joined, batches = pad.operands[0], mlir.producer(indices.operands[0], "stablehlo.dynamic_iota")
    is_shifted = any(n for name in ("edge_padding_low", "interior_padding") for n in mlir.attribute(pad, name))
    is_whole = joined.type == cache.type and mlir.declared_shape(cache.type)[1::2].count(None) == 0
    if is_shifted or not is_whole or not batches or mlir.attribute(batches, "iota_dimension").value != 0:
        return None
    return (joined, batches, indices.operands[1]) if mlir.producer(joined, "stablehlo.concatenate") else None


def _before_transpose(value: Any, name: str) -> ir.Operation | None:
    return mlir.producer(value.owner.operands[0], name) if transposition(value) == _TOKENS_SECOND else None


def _misses(joined: ir.Value, batches: ir.Operation, rows: ir.Value) -> ir.Value:
    """Counts the tokens that are not in their place, and the sizes that differ."""
    places = batches.clone().operation
    places.attributes["iota_dimension"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 1)
    count = mlir.converted(mlir.compare(rows, "NE", places.result), np.int32)
    for axis in reversed(range(rows.type.rank)):
        count = mlir.summed(count, axis)
    for ours, theirs in ((0, 0), (_TOKENS, 1)):
        sizes = stablehlo.get_dimension_size(joined, ours), stablehlo.get_dimension_size(rows, theirs)
        count = stablehlo.add(count, mlir.converted(mlir.compare(sizes[0], "NE", sizes[1]), np.int32))
    return count
