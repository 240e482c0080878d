"""Saves failing blocks as models of their own."""

import re
import shutil
from pathlib import Path

from converter.accuracy.localisation.blame import Suspect
from converter.accuracy.results import PIECES
from converter.accuracy.source import OnnxSource
from converter.errors import StorageError
from converter.runtime.npz import write_tensors

_MOST_WEIGHT_BYTES = 1 << 30


def remove_pieces(folder: Path) -> None:
    """Those of an earlier check would accuse blocks that may be right now."""
    for piece in (folder / PIECES).glob("[0-9]*-*"):
        shutil.rmtree(piece, ignore_errors=True)


def save_piece(source: OnnxSource, suspect: Suspect, folder: Path, number: int) -> str:
    """Returns the piece's path within the output folder."""
    name = f"{PIECES}/{number}-{'_'.join(re.findall('[A-Za-z0-9]+', suspect.block.node.name))[-80:]}"
    outputs = {info.name: tensor for info, tensor in zip(suspect.piece.graph.output, suspect.wanted, strict=True)}
    if sum(v.data.nbytes for node in suspect.block.nodes for v in node.operands if v.data) > _MOST_WEIGHT_BYTES:
        raise StorageError("its weights are too large for one ONNX file. Cut it out with --in-nodes and --out-nodes.")
    write_tensors(folder / name / "inputs.npz", suspect.inputs)
    write_tensors(folder / name / "outputs.npz", outputs)
    try:
        source.save(suspect.piece, folder / name / "model.onnx")
    except OSError as error:
        raise StorageError(f"Cannot write {folder / name}: {error.strerror}.") from None
    return name
