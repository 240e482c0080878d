"""Writes the HTML report: one file that loads nothing, and that builds its elements from JSON as they are opened."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from converter.report.page import ModelView
from converter.report.text import printable
from converter.runtime.storage.files import replacing
from converter.version import __version__

_SCRIPTS = (
    "elements address scopes kinds search tree layout drawing detail bars flame tensor plot check origin model run "
    "start"
).split()


def write_conversion(path: Path, view: ModelView) -> None:
    _write(path, view["name"], {"model": view})


def write_run(path: Path, view: Mapping[str, Any]) -> None:
    _write(path, view["title"], {"run": view})


def _write(path: Path, title: str, data: Mapping[str, Any]) -> None:
    # dagre's licence asks that its notice go with each copy, and every report is one.
    dagre = _template("dagre/dagre.min.js.LEGAL.txt") + _template("dagre/dagre.min.js")
    scripts = [dagre, "\n".join(_template(f"{name}.js") for name in _SCRIPTS)]
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": str, "allow_nan": False}
    page = environment.from_string(_template("report.html")).render(
        title=printable(title),
        version=__version__,
        style=_template("report.css"),
        scripts=scripts,
        script_hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        data=data,
    )
    with replacing(path) as draft:
        draft.write_bytes(page.encode())


def _template(name: str) -> str:
    return (files("converter.report") / "templates" / name).read_text(encoding="utf-8")
