"""Runs a compiled program on one device."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, context
from converter.runtime import foreign
from converter.runtime.compiled import CompiledProgram
from converter.runtime.padding.caches import is_view_of_store
from converter.runtime.signature import ByNameOrIndex, TensorInfo, by_index
from converter.runtime.target import device_index
from converter.runtime.tensor import Tensor, as_tensor

Allocator = Callable[[str, tuple[int, ...], np.dtype], Any]
_MOST_REMEMBERED = 256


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
        self._named_sizes = lru_cache(_MOST_REMEMBERED)(program._signature.named_sizes)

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
        return self._run(inputs, outputs=outputs, allocator=allocator, on_device=on_device, donate=donate)

    def run_async(self, inputs: ByNameOrIndex[Any], stream: Any, **how: Any) -> Future[dict[str, Any]]:
        """Puts `run(inputs, **how)` on a `Stream` and returns at once.

        The inputs are read when their turn comes, so they may be the output buffers of earlier work on the stream.
        On a CUDA stream of PyTorch or CuPy, it runs after the work that is there and before what is added later. The
        future is then done at once, and holds that library's tensors.
        """
        if foreign.is_cuda_stream(stream):
            done: Future[dict[str, Any]] = Future()
            how["on_device"] = True
            with stream:
                results = self._run(inputs, **how, waits=False).items()
                done.set_result({n: foreign.adopted(x, stream) if isinstance(x, Tensor) else x for n, x in results})
            return done
        # The caller may reuse the container for the next call.
        queued = inputs.copy() if isinstance(inputs, dict | list) else inputs
        return stream.submit(lambda: self.run(queued, **how))

    def _run(
        self,
        inputs: ByNameOrIndex[Any],
        *,
        outputs: ByNameOrIndex[Any] = (),
        allocator: Allocator | None = None,
        on_device: bool,
        donate: bool = False,
        waits: bool = True,
    ) -> dict[str, Any]:
        signature = self.program._signature
        buffers = by_index(outputs, self.outputs, "output") if not isinstance(outputs, tuple) or outputs else {}
        given = [_checked(item, info) for item, info in zip(signature.in_order(inputs), self.inputs, strict=True)]
        sizes = self._named_sizes(shapes := tuple([each.shape for each in given]))
        cache = self.program._static_cache
        taken = cache.take(list(map(as_tensor, given)), sizes, donate=donate) if cache else {}
        uploaded = [self._offered(taken.get(index, each)) for index, each in enumerate(given)]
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
            tensor = Tensor._holding(self._finished(result, on_device) if waits else result)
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

    def _offered(self, given: Tensor | np.ndarray) -> Any:
        """Padding happens on the host, so an array that is there waits for its stage."""
        array = given if isinstance(given, np.ndarray) else given._array
        is_waiting = self.program.options.pad and isinstance(array, np.ndarray)
        return array if is_waiting else self._target.upload(array, self._device)

    def _finished(self, result: Any, on_device: bool) -> Any:
        if not (self.program.options.pad and isinstance(result, np.ndarray)):
            return self._target.finish(result)
        if not on_device or is_view_of_store(result):
            return result
        return self._target.finish(self._target.upload(np.array(result), self._device))


def _checked(item: Any, info: TensorInfo) -> Tensor | np.ndarray:
    if type(item) is np.ndarray and item.dtype == info.dtype:
        return item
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
