"""Exchanges device memory with PyTorch and CuPy. DLPack makes each side's CUDA stream wait for the other's."""

import sys
from typing import Any


def is_writable(data: Any) -> bool:
    return hasattr(data, "__setitem__") and _library(data).__name__ in ("torch", "cupy")


def is_cuda_stream(stream: Any) -> bool:
    """Both libraries' streams become the current one in a `with` block."""
    return _library(stream).__name__ in ("torch", "cupy")


def adopted(tensor: Any, like: Any) -> Any:
    """A tensor of the library of `like`, on the same memory. That library's current stream waits until it is ready."""
    return _library(like).from_dlpack(tensor)


def overwrite(target: Any, source: Any) -> None:
    target[...] = adopted(source, target)
    # Reading an element waits for the copy, before which the source's memory must not be used again.
    target[(slice(1),) * target.ndim].tolist()


def _library(thing: Any) -> Any:
    """The package that defines its class, or the base class of a subclass."""
    packages = (kind.__module__.partition(".")[0] for kind in type(thing).__mro__)
    return sys.modules[next((name for name in packages if name in ("torch", "cupy")), "builtins")]
