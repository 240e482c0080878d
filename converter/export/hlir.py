from pathlib import Path

from converter.export import HlirFormat
from converter.graph.ir import Model


def write_hlir(model: Model, folder: Path) -> None:
    HlirFormat().write(model, folder)
