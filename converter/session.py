"""`converter.InferenceSession`, which stands in for `onnxruntime.InferenceSession`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from converter.errors import InvalidOptionError, InvalidParameterError, UnsupportedDeviceError, suggestion
from converter.runtime import CompiledProgram, CompileOptions, Executor, Program, TensorInfo
from converter.runtime.storage.binary import is_binary

if TYPE_CHECKING:
    from onnx import ModelProto

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}
# What onnxruntime's own constructor takes as keywords. They have no meaning here.
_IGNORED = ("disabled_optimizers", "enable_fallback", "read_config_from_model")

Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, spelled as onnxruntime spells it."""

    name: str
    shape: list[int | str | None]
    type: str

    @classmethod
    def of(cls, info: TensorInfo) -> NodeArg:
        shape = [name if size is None else size for size, name in zip(info.shape, info.dims, strict=True)]
        return cls(info.name, shape, f"tensor({_TYPE_NAMES.get(info.dtype.name, info.dtype.name.replace('_', ''))})")


class InferenceSession:
    """Runs a model (a path, bytes or a ModelProto), an output folder or a binary. Safe from several threads.

    Dynamic shapes are padded, so that few compilations serve all of them. `options` are those of `CompileOptions`,
    and for a model also those of `converter.convert`, whose check is off unless `check=True` is given.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        # Libraries that wrap onnxruntime's sessions read this.
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # type: ignore[arg-type]
        self._session_options = sess_options
        names = {field.name for field in fields(CompileOptions)}
        compiling = {name: value for name, value in options.items() if name in names}
        converting = {name: value for name, value in options.items() if name not in (*names, *_IGNORED)}
        if threads := getattr(sess_options, "intra_op_num_threads", 0):
            compiling.setdefault("resource", threads)
        device = None if "arch" in compiling else _cuda_device(providers or (), provider_options or ())
        if device is not None:
            compiling["arch"] = "xla-cuda"
        self.program = _open(path_or_bytes, self._model_path, compiling, converting)
        self._inputs, self._outputs = (
            tuple(map(NodeArg.of, each)) for each in (self.program.inputs, self.program.outputs)
        )
        self._executor = Executor(self.program, device or 0)
        self.program._on_device(self._executor._device)

    @property
    def compilations(self) -> int:
        """How often it has compiled for input shapes. Work on the weights, at load, does not count."""
        return self.program._compilations_for_inputs()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray]:
        """The outputs that are named, or all in their order. A decoder's caches come back as read-only views."""
        known = [each.name for each in self._outputs]
        if isinstance(output_names, str):
            raise InvalidParameterError(f"Give the names of the outputs as a list: [{output_names!r}].")
        if unknown := sorted({*(output_names or ())}.difference(known)):
            raise InvalidParameterError(f"The model has no output {unknown[0]!r}. {suggestion(unknown[0], known)}")
        outputs = self._executor.run(input_feed)
        return [outputs[name] for name in output_names or known]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are fixed by the conversion."""
        return []

    def get_providers(self) -> list[str]:
        return [_CUDA, _CPU] if self._executor.device.startswith("cuda") else [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        index = self._executor.device.partition(":")[2]
        return {name: {"device_id": index} if name == _CUDA else {} for name in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._session_options


def _open(model: Any, given: str | None, compiling: dict[str, Any], converting: dict[str, Any]) -> CompiledProgram:
    path = Path(given).expanduser() if given else None
    folder = path and (path.parent if path.name == "model.mlir" else path)
    is_folder = folder is not None and (folder / "model.mlir").is_file()
    if is_folder or (path and path.is_file() and is_binary(path)):
        if converting:
            raise InvalidOptionError(f"{path} is converted already, so it takes no option {next(iter(converting))!r}.")
        if path and not is_folder:
            return CompiledProgram.load(path, "-pad=on", **compiling)
        return Program.from_folder(folder or "").compile("-pad=on", **compiling)
    from converter.pipeline import convert

    if {"emit", "output", "html"} & converting.keys():
        raise InvalidOptionError("A session keeps no output folder. Use converter.convert, and open what it writes.")
    shared: dict[str, Any] = {name: compiling[name] for name in ("plugins", "kernels") if name in compiling}
    converting = {"check": False} | shared | converting
    with TemporaryDirectory(prefix="scopefuse-", ignore_cleanup_errors=True) as scratch:
        conversion = convert(model, out := Path(scratch, "model"), **converting)
        if not conversion.ok:
            raise InvalidParameterError(f"The converted model fails its check: {conversion.check.reason}")
        # The weights' file stays open, so the folder can go.
        return Program.from_folder(out).compile("-pad=on", **compiling)


def _cuda_device(providers: Sequence[Provider], options: Sequence[Mapping[str, Any] | None]) -> int | None:
    """The GPU that is asked for. Like onnxruntime, it warns and takes the CPU where there is none."""
    for position, provider in enumerate(providers):
        name, settings = provider if isinstance(provider, tuple) else (provider, [*options[position:], {}][0])
        if name == _CPU:
            break
        try:
            if name != _CUDA:
                raise UnsupportedDeviceError("ScopeFuse has no such target. Choose one with arch=.")
            (chosen := CompileOptions("xla-cuda")).target(chosen)
            return int((settings or {}).get("device_id", 0))
        except UnsupportedDeviceError as error:
            warnings.warn(f"{name} is not used: {error}", stacklevel=3)
    return None
