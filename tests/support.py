"""Helpers for tests whose graphs are short ONNX texts."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from converter.cli import main
from converter.graph.evaluate import open_session

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "models" / "tiny_transformer.onnx"


def save_model(folder, text, opset=18, weights=None, name="model.onnx"):
    """`text` is a graph in ONNX's text syntax, with or without a header. `weights` become initializers."""
    header = "" if text.lstrip().startswith("<") else f'<ir_version: 10, opset_import: ["": {opset}]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items())
    path = Path(folder, name)
    onnx.save(model, path)
    return path


def run_onnx(path, feeds):
    """The outputs by name, from onnxruntime with optimisation off."""
    session = open_session(Path(path))
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def run_hlir(folder, feeds):
    from converter.runtime import Executor, Program

    return Executor(Program.from_folder(folder).compile()).run(feeds)


class Ran(NamedTuple):
    status: int
    text: str


def cli(*arguments):
    """Runs `convert-model` in this process. The text is both of its streams."""
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        status = main([str(argument) for argument in arguments])
    return Ran(status, said.getvalue())
