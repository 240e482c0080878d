"""Runs a compiled program on one device."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, context
from converter.runtime.compiled import CompiledProgram
from converter.runtime.padding.caches import is_view_of_store
from converter.runtime.signature import ByNameOrIndex, TensorInfo, by_index
from converter.runtime.stream import Stream
from converter.runtime.target import device_index
from converter.runtime.tensor import Tensor, as_tensor

Allocator = Callable[[str, tuple[int, ...], np.dtype], Any]


class Executor:
    """Safe from several threads. Executors of one program share its code, and its weights on each device."""

    def __init__(self, program: CompiledProgram, device: str | int = 0) -> None:
        if not isinstance(program, CompiledProgram):
            raise InvalidParameterError(f"Executor takes the result of Program.compile, not {type(program).__name__}.")
        self.program = program
        self._target = program._target
        devices = self._target.devices()
        self._device = device_index(device, devices)
        self.device = devices[self._device]

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.program.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.program.outputs

    def output_shapes(self, shapes: ByNameOrIndex[Sequence[int]] = ()) -> dict[str, tuple[int | None, ...]]:
        """The outputs' shapes for inputs of these shapes, without running. None is a size that needs the data."""
        return {info.name: shape for info, shape in zip(self.outputs, self.program._rehearse(shapes)[0], strict=True)}

    def run(
        self,
        inputs: ByNameOrIndex[Any] = (),
        *,
        outputs: ByNameOrIndex[Any] = (),
        allocator: Allocator | None = None,
        on_device: bool = False,
        donate: bool = False,
    ) -> dict[str, Any]:
        """Executes, waits, and returns every output by name.

        An input is a NumPy array, a `Tensor`, or anything with `__dlpack__`. An output goes into its buffer in
        `outputs`, else into `allocator(name, shape, dtype)`, else into a new NumPy array, or with `on_device` into a
        `Tensor` that stays where it was computed. With `donate`, the caller gives up the `Tensor`s of a static cache,
        so that it is updated in place.
        """
        signature = self.program._signature
        buffers = by_index(outputs, self.outputs, "output")
        given = [_checked(item, info) for item, info in zip(signature.in_order(inputs), self.inputs, strict=True)]
        sizes = signature.named_sizes(shapes := [tensor.shape for tensor in given])
        cache = self.program._static_cache
        taken = cache.take(given, sizes, donate=donate) if cache else {}
        uploaded = [self._offered(taken.get(index, tensor)._array) for index, tensor in enumerate(given)]
        with signature.blaming_namesakes(shapes):
            results = self.program._execute(uploaded, self._device)
        # An input that is passed straight through may still share the caller's memory.
        passed_through = {id(buffer) for index, buffer in enumerate(uploaded) if index not in taken}
        delivered: dict[str, Any] = {}
        copies = []
        for index, (info, result) in enumerate(zip(self.outputs, results, strict=True)):
            if not (on_device or allocator or buffers) and is_view_of_store(result):
                # Nothing ever changes it, so it needs no copy.
                delivered[info.name] = result
                continue
            tensor = Tensor._holding(self._finished(result, on_device))
            if id(result) in passed_through:
                tensor = tensor.to(tensor.device)
            if allocator is not None and index not in buffers:
                buffers[index] = allocator(info.name, tensor.shape, tensor.dtype)
            if index in buffers:
                with context(f"Output {info.name!r}"):
                    copies.append((_destination(buffers[index], tensor), tensor))
                delivered[info.name] = buffers[index]
            else:
                delivered[info.name] = tensor if on_device else np.array(tensor.numpy())
        for destination, tensor in copies:
            destination.copy_from(tensor)
        return delivered

    def run_async(self, inputs: ByNameOrIndex[Any], stream: Stream, **how: Any) -> Future[dict[str, Any]]:
        """Puts `run(inputs, **how)` on a stream and returns at once.

        The inputs are read when their turn comes, so they may be the output buffers of earlier work on the stream.
        """
        # The caller may reuse the container for the next call.
        queued = inputs.copy() if isinstance(inputs, dict | list) else inputs
        return stream.submit(lambda: self.run(queued, **how))

    def _offered(self, array: Any) -> Any:
        """Padding happens on the host, so an array that is there waits for its stage."""
        is_waiting = self.program.options.pad and isinstance(array, np.ndarray)
        return array if is_waiting else self._target.upload(array, self._device)

    def _finished(self, result: Any, on_device: bool) -> Any:
        if not (self.program.options.pad and isinstance(result, np.ndarray)):
            return self._target.finish(result)
        if not on_device or is_view_of_store(result):
            return result
        return self._target.finish(self._target.upload(np.array(result), self._device))


def _checked(item: Any, info: TensorInfo) -> Tensor:
    if type(item) is np.ndarray and item.dtype == info.dtype:
        return Tensor(item)
    with context(f"Input {info.name!r}"):
        if isinstance(item, list | tuple | bool | int | float) and not isinstance(item, np.generic):
            item = _from_python(item, info.dtype)
        elif isinstance(item, np.ndarray) and info.dtype.isbuiltin != 1 and item.dtype == f"V{info.dtype.itemsize}":
            # What numpy.save makes of bfloat16 and the other small types.
            item = item.view(info.dtype)
        dtype = (tensor := as_tensor(item)).dtype
    if dtype != info.dtype:
        raise InvalidParameterError(
            f"Input {info.name!r} is {tensor.dtype}, but the model takes {info}. Convert it: .astype('{info.dtype}')."
        )
    return tensor


def _from_python(numbers: Any, dtype: np.dtype) -> np.ndarray:
    try:
        array = np.array(numbers, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidParameterError(f"not a tensor of {dtype}: {error}") from None
    if dtype.kind in "biu" and not np.array_equal(array, numbers):
        raise InvalidParameterError(f"{dtype} cannot hold these numbers.")
    return array


def _destination(buffer: Any, result: Tensor) -> Tensor:
    destination = as_tensor(buffer)
    destination._require_writable_like(result)
    return destination
