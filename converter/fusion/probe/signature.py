"""A key that is equal for graphs that a probe cannot tell apart."""

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from converter import dims
from converter.graph import Value
from converter.graph.ir import Graph

_MOST_COMPARED_BYTES = 256 << 10


def signature(
    graph: Graph, numbers: dict[Value | None, int] | None = None, symbols: dict[str, dims.Size] | None = None
) -> Hashable:
    """Structure, types, attributes and the elements of constants, but no names, and no elements of inputs.

    Symbols are numbered too, since the cache of each layer has its own. Graphs that share them share `symbols`.
    """
    numbers = {None: 0} if numbers is None else numbers
    symbols = {} if symbols is None else symbols

    @cache
    def numbered(size: dims.Size) -> dims.Size:
        for symbol in (symbol for symbol in dims.symbols(size) if symbol.name not in symbols):
            symbols[symbol.name] = dims.symbol(f"s{len(symbols)}", symbol.lower, symbol.upper)
        return dims.substitute(size, {symbol.name: symbols[symbol.name] for symbol in dims.symbols(size)})

    def defined(value: Value) -> Hashable:
        numbers[value] = len(numbers)
        return value.dtype, value.shape and tuple(map(numbered, value.shape)), value.is_constant

    def read(value: Value | None) -> Hashable:
        if value is None or value in numbers:
            return numbers[value]
        if value.sizes is not None:
            return value.dtype, value.shape, tuple(map(numbered, value.sizes.ravel()))
        if value.data is None or value.data.nbytes > _MOST_COMPARED_BYTES:
            return value
        return attribute(value.data.array())

    def attribute(given: Any) -> Hashable:
        if isinstance(given, Graph):
            return signature(given, numbers, symbols)
        if isinstance(given, np.ndarray):
            return given.dtype, given.shape, tuple(given.ravel()) if given.dtype == object else given.tobytes()
        return repr(given)

    parts: list[Hashable] = [tuple(map(defined, graph.inputs))]
    for node in (node for node in graph.nodes if not node.is_sizes):
        attrs = tuple((name, attribute(given)) for name, given in node.attrs.items())
        # A definition hands out one body for equal uses.
        body = node.body if node.definition or node.body is None else signature(node.body)
        operands = tuple(map(read, node.inputs))
        parts.append((node.domain, node.op_type, body, attrs, operands, tuple(map(defined, node.outputs))))
    return (*parts, tuple(map(read, graph.outputs)))
