"""Loads object code into this process."""

import ctypes
import itertools
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from llvmlite import binding

from converter.errors import InvalidParameterError, LibraryLoadError
from converter.kernel.codegen.compiling import assemble, llvm_lock, object_files

_SUPPORT = ("scopefuse_parallel_for", "scopefuse_call_from_xla", "scopefuse_call_with_threads")
_CALL = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

_serial_numbers = itertools.count()


class Linked(NamedTuple):
    """Code that stays in memory for as long as this object does."""

    library: Any
    call: Any

    @property
    def handler(self) -> int:
        """The address of the function that XLA's FFI calls."""
        return self.library["handler"]

    def run(self, words: Sequence[int], threads: int) -> None:
        if failure := self.call(self.library["entry"], (ctypes.c_int64 * len(words))(*words), threads):
            raise InvalidParameterError(failure.decode())


def link(code: bytes) -> Linked:
    with llvm_lock:
        jit, support = _support()
        library = binding.JITLibraryBuilder().add_current_process()
        for file in object_files(code):
            library.add_object_img(file)
        for name in _SUPPORT:
            library.import_symbol(name, support[name])
        library.export_symbol("entry").export_symbol("handler")
        try:
            linked = library.link(jit, f"kernel{next(_serial_numbers)}")
        except RuntimeError as problem:
            raise LibraryLoadError(f"A kernel cannot be loaded on this machine: {problem}") from None
        return Linked(linked, _CALL(support["scopefuse_call_with_threads"]))


@cache
def _support() -> tuple[Any, Any]:
    """Never unloaded, since a worker may start only after its loop is over."""
    # The older linker maps code and constants apart, and aborts the process if they land over 2 GB from each other.
    jit = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    code = assemble(files(__package__).joinpath("support.ll").read_text())
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in _SUPPORT:
        library.export_symbol(name)
    return jit, library.link(jit, "support")
