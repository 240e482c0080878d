"""Traces a static module without calls, by applying a rule to each op."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxlib.mlir import ir

from converter.errors import InvalidParameterError, Unsupported, UnsupportedOpError, context
from converter.jax.rules import COMBINERS, RULES, Result
from converter.runtime import mlir
from converter.runtime.attributes import attributes_of, combiner, is_descending, scope_of
from converter.runtime.stages.dataflow import takes_sizes


class Replay:
    """Its own methods are the rules of the ops that have regions or draw random numbers."""

    def __init__(self, key: Any, values: ChainMap[ir.Value, Any] | None = None) -> None:
        self._key, self._values = key, ChainMap() if values is None else values.new_child()

    def region(self, region: ir.Region, *arguments: Any) -> list[Any]:
        block = region.blocks[0]
        self._values.update(zip(block.arguments, arguments, strict=True))
        *operations, terminator = (view.operation for view in block.operations)
        for operation in operations:
            operands, name = [self._values[x] for x in operation.operands], operation.name.removeprefix("stablehlo.")
            with context(f"{operation.name} at {scope_of(operation)!r}"), jax.named_scope(scope_of(operation)):
                if name in _OWN_RULES:
                    results = _OWN_RULES[name](self, operation, *operands)
                else:
                    made = operation.results[0].type
                    result = (
                        Result(tuple(made.shape), mlir.dtype_of(made))
                        if isinstance(made, ir.RankedTensorType)
                        else None
                    )
                    results = RULES[name](result, *operands, **attributes_of(operation))
            many = results if isinstance(results, list | tuple) else [results]
            self._values.update(zip(operation.results, many, strict=True))
        return [self._values[x] for x in terminator.operands]

    def _inner(self, region: ir.Region, key: Any, *arguments: Any) -> list[Any]:
        return Replay(key, self._values).region(region, *arguments)

    def _fresh_key(self) -> Any:
        self._key, fresh = (None, None) if self._key is None else jax.random.split(self._key)
        return fresh

    def _folding(self, operation: ir.Operation, operands: Sequence[Any]) -> tuple[Any, Any, Callable[..., Any]]:
        """JAX differentiates a fold that it knows by its function and its initial value."""
        region, count = operation.regions[0], len(operation.results)
        if count == 1 and (known := COMBINERS.get(combiner(region) or "")):
            return operands[0], operands[1], known
        return operands[:count], operands[count:], lambda a, b: tuple(self._inner(region, None, *a, *b))

    def _reduce(self, operation: ir.Operation, *operands: Any) -> Any:
        return lax.reduce(*self._folding(operation, operands), attributes_of(operation)["dimensions"])

    def _reduce_window(self, operation: ir.Operation, *operands: Any) -> Any:
        given, ones = attributes_of(operation), [1] * operands[0].ndim
        padding = [tuple(pair) for pair in given.get("padding", [(0, 0)] * len(ones))]
        window = given["window_dimensions"], given.get("window_strides", ones), padding
        dilations = given.get("base_dilations", ones), given.get("window_dilations", ones)
        return lax.reduce_window(*self._folding(operation, operands), *window, *dilations)

    def _scatter(self, operation: ir.Operation, *operands: Any) -> Any:
        if len(operands) != 3 or (name := combiner(operation.regions[0])) is None:
            raise UnsupportedOpError("JAX scatters into one tensor, by a sum, a product, a maximum or a minimum")
        return RULES["scatter"](None, *operands, combiner=name, **attributes_of(operation))

    def _sort(self, operation: ir.Operation, *operands: Any) -> Any:
        axis = attributes_of(operation).get("dimension", -1) % operands[0].ndim
        if not is_descending(operation):
            return lax.sort(operands, axis)
        # Reversed twice, equal elements keep their order.
        return [lax.rev(x, [axis]) for x in lax.sort([lax.rev(x, [axis]) for x in operands], axis)]

    def _if(self, operation: ir.Operation, condition: Any) -> Any:
        return lax.cond(condition, *(partial(self._inner, each, self._fresh_key()) for each in operation.regions))

    def _while(self, operation: ir.Operation, *initial: Any) -> Any:
        (condition, body), key = operation.regions, self._fresh_key()

        def step(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            later, own = (None, None) if key is None else jax.random.split(state[0])
            return later, self._inner(body, own, *state[1])

        start = key, list(map(jnp.asarray, initial))
        if (count := _trip_count(operation)) is not None:
            # Only a loop of known length has a gradient.
            return lax.scan(lambda state, _: (step(state), None), start, length=count)[0][1]
        return lax.while_loop(lambda state: self._inner(condition, None, *state[1])[0], step, start)[1]

    def _rng(self, operation: ir.Operation, first: Any, second: Any, _: Any) -> Any:
        if self._key is None:
            raise InvalidParameterError("this model draws random numbers: call apply(weights, inputs, key)")
        kind = self._fresh_key(), operation.result.type.shape, first.dtype
        if attributes_of(operation)["rng_distribution"] == "UNIFORM":
            return jax.random.uniform(*kind, first, second)
        return first + second * jax.random.normal(*kind)


_OWN_RULES: dict[str, Callable[..., Any]] = {
    name: getattr(Replay, f"_{name}") for name in ("reduce", "reduce_window", "scatter", "sort", "if", "while", "rng")
}


def require_rules(module: ir.Module) -> None:
    """Ops on sizes need none, as they are gone once the shapes are known."""
    known = {*RULES, *_OWN_RULES, "return", "func.return", "get_dimension_size"}
    missing: dict[str, list[str]] = {}
    for operation in mlir.nested_operations(mlir.main_function(module)):
        if operation.name.removeprefix("stablehlo.") not in known and not takes_sizes(operation):
            missing.setdefault(operation.name, []).append(scope_of(operation))
    if missing:
        ops = [Unsupported(name, len(scopes), scopes[0]) for name, scopes in sorted(missing.items())]
        error = UnsupportedOpError("\n".join(["JAX has no form of these ops:", *(f"  {op}" for op in ops)]))
        error.unsupported = ops
        raise error


def _trip_count(loop: ir.Operation) -> int | None:
    """Of a loop that adds 1 to a constant until that reaches another."""
    test, body = (region.blocks[0] for region in loop.regions)
    comparison = mlir.producer(mlir.terminator(test).operands[0], "stablehlo.compare")
    if comparison is None or attributes_of(comparison)["comparison_direction"] != "LT":
        return None
    counter, limit = comparison.operands
    arguments: list[Any] = list(test.arguments)
    if counter not in arguments:
        return None
    position = arguments.index(counter)
    increment = mlir.producer(mlir.terminator(body).operands[position], "stablehlo.add")
    if increment is None or increment.operands[0] != body.arguments[position]:
        return None
    first, last, step = map(mlir.integers, (loop.operands[position], limit, increment.operands[1]))
    return max(last[0] - first[0], 0) if first and last and step == [1] else None
