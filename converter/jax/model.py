"""Loads an HLIR folder, and traces its module for the shapes of each call."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from converter.errors import InvalidParameterError, UnsupportedOpError
from converter.jax.replay import Replay, require_rules
from converter.runtime import Program, mlir
from converter.runtime.rewrites.grouping import keep_grouping
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.signature import Signature, TensorInfo, fits, read_weight
from converter.runtime.stages.cutting import make_schedule
from converter.runtime.stages.specialising import Shape, refined, results_of
from converter.runtime.stages.steps import IllShapedError, Machine, Stage

_MOST_SPECIALISATIONS = 64


class NarrowedInputWarning(UserWarning):
    """JAX has cut a 64-bit input down to 32 bits before the model could see it."""


def load(folder: str | os.PathLike[str]) -> "JaxModel":
    """The model in an HLIR folder, static or dynamic."""
    return JaxModel(Program.from_folder(folder))


class JaxModel:
    def __init__(self, program: Program) -> None:
        with mlir.parsed(program.text) as module:
            inline_calls(module)
            require_rules(module)
            self._signature = Signature.of(mlir.main_function(module))
            self._schedule = make_schedule(module, (), prepare_weights=False).main
            self._module = mlir.bytecode(module)
        self.inputs, self.outputs = self._signature.inputs, self._signature.outputs
        self.weights: dict[str, jax.Array] = {}
        """Floats and quantised integers. Tables of indices and masks are part of `apply`, as nothing trains them."""
        self._tables: dict[str, np.ndarray] = {}
        with jax.enable_x64(True):
            for info in self._signature.weights.values():
                array = read_weight(program.weights, info)
                if info.dtype == np.bool_ or (info.dtype.kind in "iu" and info.dtype.itemsize >= 4):
                    self._tables[info.name] = array
                else:
                    self.weights[info.name] = jnp.asarray(array)
        self._specialised = lru_cache(_MOST_SPECIALISATIONS)(_Specialised)

    def apply(self, weights: Mapping[str, Any], inputs: Mapping[str, Any], key: Any = None) -> dict[str, jax.Array]:
        """The outputs by name. `key` is a JAX random key, which a model with unseeded random ops needs."""
        may_be_narrowed = not jax.config.read("jax_enable_x64")
        # The module means its types: 32 bits would change what its integers compute.
        with jax.enable_x64(True):
            given = zip(self.inputs, self._signature.in_order(inputs), strict=True)
            arguments = [_as_declared(x, info, may_be_narrowed) for info, x in given]
            shapes = [x.shape for x in arguments]
            self._signature.named_sizes(shapes)
            for position, info in self._signature.weights.items():
                arguments.insert(position, self._weight(weights, info, may_be_narrowed))
            with self._signature.blaming_namesakes(shapes):
                results = self._results(arguments, key)
            return {info.name: jnp.asarray(y) for info, y in zip(self.outputs, results, strict=True)}

    def _weight(self, weights: Mapping[str, Any], info: TensorInfo, may_be_narrowed: bool) -> Any:
        if info.name in self._tables:
            return self._tables[info.name]
        if info.name not in weights:
            raise InvalidParameterError(f"The weights lack {info.name!r}. Call apply(model.weights, inputs).")
        if not fits((weight := _as_declared(weights[info.name], info, may_be_narrowed)).shape, info):
            raise InvalidParameterError(f"{info.name!r} has shape {list(weight.shape)}, but the model takes {info}.")
        return weight

    def _results(self, arguments: Sequence[Any], key: Any) -> Sequence[Any]:
        if len(self._schedule.steps) > 1 or not all(isinstance(step, Stage) for step in self._schedule.steps):
            # Whole, a branch is a `lax.cond`, whose condition may be traced. In stages, the host must read it.
            with suppress(UnsupportedOpError, IllShapedError):
                return self._specialised(self._module, tuple(x.shape for x in arguments), ())(arguments, key)
        keys = [key]

        def call(stage: Stage, operands: Sequence[Any], numbers: Sequence[np.ndarray]) -> Sequence[Any]:
            keys[:] = [None, None] if key is None else jax.random.split(keys[0])
            sizes = tuple((n.shape, tuple(n.ravel().tolist())) for n in numbers)
            return self._specialised(stage.module, tuple(x.shape for x in operands), sizes)(operands, keys[1])

        return self._schedule.call(arguments, {}, Machine(call, _concrete))


class _Specialised:
    """A module for operands of these shapes, as a jitted function. Results that are sizes come as NumPy arrays."""

    def __init__(self, module: bytes, shapes: Sequence[Shape], sizes: Sequence[tuple[Shape, Any]]) -> None:
        with mlir.parsed(module) as parsed:
            static = refined(parsed, shapes, [np.reshape(elements, shape) for shape, elements in sizes])
        self._known = [result.numbers for result in results_of(static)]
        self._function = jax.jit(partial(_replayed, static))

    def __call__(self, operands: Sequence[Any], key: Any) -> list[Any]:
        results = zip(self._known, self._function(list(operands), key), strict=True)
        return [traced if known is None else known for known, traced in results]


def _replayed(static: bytes, operands: Sequence[Any], key: Any) -> list[Any]:
    with mlir.parsed(static) as module, jax.enable_x64(True):
        keep_grouping(module)
        return Replay(key).region(mlir.main_function(module).regions[0], *operands)


def _concrete(value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise UnsupportedOpError(
            "A size in this model depends on the elements of a tensor, which jit and vmap do not know. "
            "Call apply without them, or make that size constant with --freeze."
        ) from None


def _as_declared(given: Any, info: TensorInfo, may_be_narrowed: bool) -> Any:
    """Widens a tensor, and gives Python's numbers the declared type. Nothing is ever rounded."""
    if not hasattr(given, "dtype"):
        given = np.asarray(given)
        if np.can_cast(given.dtype, info.dtype, "same_kind") and (
            info.dtype.kind == "f" or np.array_equal(given, given.astype(info.dtype))
        ):
            given = given.astype(info.dtype)
    if given.dtype == info.dtype:
        return jnp.asarray(given)
    advice = "Call jax.config.update('jax_enable_x64', True) first."
    if may_be_narrowed and isinstance(given, jax.Array) and 2 * given.dtype.itemsize == info.dtype.itemsize >= 8:
        if info.dtype.kind not in "iu":
            raise InvalidParameterError(f"{info.name!r} is {info.dtype}, which JAX rounds to {given.dtype}. {advice}")
        lost = f"{info.name!r} is {info.dtype}, but JAX has made it {given.dtype}, so any larger number is lost."
        warnings.warn(f"{lost} {advice}", NarrowedInputWarning, stacklevel=4)
    if not np.can_cast(given.dtype, info.dtype):
        raise InvalidParameterError(f"{info.name!r} is {given.dtype}, but the model takes {info}.")
    return jnp.asarray(given).astype(info.dtype)
