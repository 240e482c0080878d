"""Writes `model.vmfb` and `weights.irpa`, and runs them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from converter import dims
from converter.dims import Shape, Size
from converter.errors import (
    InvalidOptionError,
    InvalidProgramError,
    UnsupportedDataTypeError,
    UnsupportedDeviceError,
    UnsupportedOpError,
)
from converter.export.arguments import read_narrow_weights, trial_shapes, with_weights
from converter.export.format import NotRunnableHereError, Runner
from converter.export.iree.entry import RECORD, SCOPE, with_entry
from converter.export.lowered import require_no_custom_calls, require_sizes_from_shapes
from converter.graph.data import Data
from converter.runtime import CompileOptions, mlir
from converter.runtime.padding.assumptions import UnsuitedSizesError
from converter.runtime.signature import Signature, fits
from converter.runtime.stages.specialising import guard_divisions, refined
from converter.runtime.storage.files import reading
from converter.runtime.targets.iree import IreeTarget, static_text
from converter.runtime.unpadded.sizes import Unbounded

_LARGEST_SIZE = 2**31 - 1
_PIN = "Pin the shapes with --input-shape."


def iree_target(arch: str) -> IreeTarget:
    options = CompileOptions(arch=arch)
    if not issubclass(options.target, IreeTarget):
        raise InvalidOptionError(f"--emit iree takes an --arch of IREE's, such as iree-cpu or iree-cuda, not {arch!r}")
    return options.target(options)


def write_iree(
    module: ir.Module,
    weights: Mapping[str, Data],
    target: IreeTarget,
    folder: Path,
    samples: Sequence[Mapping[str, Any]],
) -> list[str]:
    """Returns the conditions on the open sizes, beyond that none is 0. The code tests them in each call."""
    signature = Signature.of(main := mlir.main_function(module))
    for info in (info for info in (*signature.inputs, *signature.outputs) if not target.passes(info.dtype)):
        raise UnsupportedDataTypeError(f"IREE cannot take or give {info.name!r}, a tensor of {info.dtype}")
    target.prepare(module, signature.weights)
    require_no_custom_calls(module, "IREE")
    require_sizes_from_shapes(module, "IREE")
    guard_divisions(main)
    read_narrow_weights(main, signature)
    for tags in {"arg_attrs", "res_attrs"}.intersection(main.attributes):
        del main.attributes[tags]
    mlir.run_passes(module, "cse")
    shapes: list[Any] = [info.shape for info in signature.inputs]
    margins: dict[Size, str] = {}
    if is_static := not any(None in shape for shape in shapes):
        text = static_text(refined(module, with_weights(signature, shapes), []))
    else:
        text, shapes, margins = _for_all_sizes(module, signature, target, samples)
    arch = f"{target.name}:{target.processor}"
    code = target.compiled(with_entry(text, signature, shapes, margins, arch), is_static=is_static)
    (folder / "model.vmfb").write_bytes(code)
    _write_archive(target.new_archive(), weights, folder / "weights.irpa")
    return [said for margin, said in margins.items() if dims.bounds(margin)[0] < 0]


def open_iree(folder: Path) -> Runner:
    with reading(path := folder / "model.vmfb"):
        code = path.read_bytes()
    record = json.loads(iree_target("iree-cpu").reflection(code)[RECORD])
    archive = (target := iree_target(record["arch"])).new_archive()
    try:
        archive.load(str(folder / "weights.irpa"))
    except (RuntimeError, ValueError, IndexError) as error:
        raise InvalidProgramError(f"IREE cannot read {folder / 'weights.irpa'}: {error}") from None
    executable = target.load(code, 0, archive.create_provider(scope=SCOPE))

    def run(feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        try:
            target.devices()
            operands = [target.upload(feeds[name], 0) for name in record["inputs"]]
            results = executable(operands, list(map(np.dtype, record["outputs"].values())))
        except UnsupportedDeviceError as error:
            cause = str(error).partition(". ")[0]
            raise NotRunnableHereError(f"model.vmfb is for {record['arch']}. {cause}.") from None
        return dict(zip(record["outputs"], map(target.download, results), strict=True))

    return Runner(f"model.vmfb on {target.name}", run)


def _for_all_sizes(
    module: ir.Module, signature: Signature, target: IreeTarget, samples: Sequence[Mapping[str, Any]]
) -> tuple[str, list[Shape], dict[Size, str]]:
    """The dynamic form is derived along one example, and holds for the sizes that keep each margin at 0 or more."""
    given = ([np.shape(sample.get(info.name, ())) for info in signature.inputs] for sample in samples)
    usable = [shapes for shapes in given if all(map(fits, shapes, signature.inputs)) and all(map(all, shapes))]
    for example in (*usable, *trial_shapes(signature)):
        shapes, sizes = _symbolic(signature, example)
        assumptions = Unbounded(sizes)
        with suppress(UnsuitedSizesError), mlir.parsed(mlir.bytecode(module)) as copy:
            try:
                text, _ = target.dynamic_form(copy, with_weights(signature, shapes), assumptions)
            except UnsupportedOpError as error:
                raise UnsupportedOpError(f"IREE cannot keep the sizes open: {str(error).rstrip('.')}. {_PIN}") from None
            margins = [*_bounds(signature, shapes), *assumptions.guards]
            return text.decode(), shapes, {margin: _as_condition(margin) for margin in margins}
    raise UnsupportedOpError(f"IREE needs sizes that the model takes. Give an example with --inputs FILE.npz. {_PIN}")


def _symbolic(signature: Signature, example: Sequence[Sequence[int]]) -> tuple[list[Shape], dict[str, int]]:
    """Axes of one name share a symbol where they are equal in the example."""
    sizes: dict[str, int] = {}

    def symbol(name: str, size: int) -> Size:
        while sizes.setdefault(name, size) != size:
            name += "'"
        return dims.symbol(name, 1, _LARGEST_SIZE)

    shapes = [
        tuple(
            symbol(info.dims[axis] or f"{info.name}[{axis}]", size) if info.shape[axis] is None else size
            for axis, size in enumerate(shape)
        )
        for info, shape in zip(signature.inputs, example, strict=True)
    ]
    return shapes, sizes


def _bounds(signature: Signature, shapes: Sequence[Shape]) -> Iterable[Size]:
    for info, shape in zip(signature.inputs, shapes, strict=True):
        for size, declared, (least, most) in zip(shape, info.shape, info.bounds, strict=True):
            if declared is None:
                yield from (size - max(least, 1), min(most or _LARGEST_SIZE, _LARGEST_SIZE) - size)


def _as_condition(margin: Size) -> str:
    terms = margin.terms.items() if isinstance(margin, dims.Dim) else [((), margin)]
    less = sum(-factor * dims.product(list(map(dims.from_atom, atoms))) for atoms, factor in terms if factor < 0)
    return f"{less} <= {margin + less}"


def _write_archive(archive: Any, weights: Mapping[str, Data], path: Path) -> None:
    """IREE wants all tensors at hand, so they go through a file instead of memory."""
    with TemporaryFile(dir=path.parent) as file:
        file.writelines(chunk for data in weights.values() for chunk in data.chunks())
        file.flush()
        offset = 0
        for key, data in weights.items():
            archive.add_buffer(key, np.memmap(file, np.uint8, "r", offset, data.nbytes))
            offset += data.nbytes
        archive.create_archive_file(str(path))
