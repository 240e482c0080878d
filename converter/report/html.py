"""Writes the HTML report: one file that loads nothing, and that builds its elements from JSON as they are opened."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from converter.report.page import ModelView
from converter.report.text import printable
from converter.runtime.storage.files import replacing
from converter.version import __version__

_SCRIPTS = ("elements.js", "drawing.js", "plot.js", "scopes.js", "model.js", "run.js")


def write_conversion(path: Path, view: ModelView) -> None:
    _write(path, view["name"], {"model": view})


def write_run(path: Path, title: str, summary: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Each row is the result for one model, with its changes from the baseline and, if it converted, its view."""
    _write(path, title, {"run": {"title": title, "summary": summary, "rows": rows}})


def _write(path: Path, title: str, data: Mapping[str, Any]) -> None:
    script = "\n".join(map(_template, _SCRIPTS))
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": str, "allow_nan": False}
    page = environment.from_string(_template("report.html")).render(
        title=printable(title),
        version=__version__,
        style=_template("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data,
    )
    with replacing(path) as draft:
        draft.write_bytes(page.encode())


def _template(name: str) -> str:
    return (files("converter.report") / "templates" / name).read_text(encoding="utf-8")
