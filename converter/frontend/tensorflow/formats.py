"""Tells TensorFlow's kinds of file apart by their contents. It imports nothing heavy: every model passes here."""

import re
import zipfile
from enum import Enum, auto
from pathlib import Path

_HEAD_BYTES = 4096
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_COMMENTS = r"(?:\s|#[^\n]*\n)*+"


class Format(Enum):
    GRAPH = auto()
    GRAPH_TEXT = auto()
    SAVED_MODEL = auto()
    SAVED_MODEL_TEXT = auto()
    CHECKPOINT = auto()
    KERAS = auto()
    TFLITE = auto()
    TFJS = auto()


def model_file(path: Path) -> Path:
    """The `saved_model.pb` of a SavedModel folder; any other path as it is."""
    inner = (path / name for name in ("saved_model.pb", "saved_model.pbtxt"))
    return next((file for file in inner if file.is_file()), path) if path.is_dir() else path


def format_of(path: Path) -> Format | None:
    """None for anything that is not TensorFlow's."""
    path = model_file(path)
    if path.is_dir():
        if (path / "model.weights.h5").exists():
            return Format.KERAS
        return Format.CHECKPOINT if any(path.glob("*.data-?????-of-?????")) else None
    if not path.is_file():
        return Format.CHECKPOINT if path.name and path.with_name(f"{path.name}.index").is_file() else None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(max(path.stat().st_size - len(TABLE_MAGIC), 0))
        tail = file.read()
    if tail == TABLE_MAGIC or re.search(r"\.data-\d{5}-of-\d{5}$", path.name):
        return Format.CHECKPOINT
    if head[4:8] == b"TFL3":
        return Format.TFLITE
    if head.startswith(b"\x89HDF") or (head.startswith(b"PK") and _is_keras_archive(path)):
        return Format.KERAS
    return _text_format(head.decode("utf-8-sig", errors="replace")) or _binary_format(head, path)


def _is_keras_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def _text_format(head: str) -> Format | None:
    if re.match(r'\s*\{.*"(modelTopology|weightsManifest)"', head, re.DOTALL):
        return Format.TFJS
    field = re.match(_COMMENTS + r"(\w+)\s*[:{<]", head)
    match field and field[1]:
        case "node" | "library" | "versions":
            return Format.GRAPH_TEXT
        case "saved_model_schema_version" | "meta_graphs":
            return Format.SAVED_MODEL_TEXT
        case "model_checkpoint_path" | "meta_info_def":
            return Format.CHECKPOINT
    return None


def _binary_format(head: bytes, path: Path) -> Format | None:
    """An ONNX model starts with a number as a SavedModel does, but goes on with a string or its graph."""
    if path.name == "saved_model.pb" and not head.startswith(b"\x0a"):
        return Format.SAVED_MODEL
    if re.match(rb"\x08\x01\x12" + _LENGTH + rb"[\x0a\x12]", head) and not path.name.endswith(".onnx"):
        return Format.SAVED_MODEL
    if re.match(rb"\x0a" + _LENGTH + rb"\x0a" + _LENGTH + rb"[^\x00-\x1f]+\x12" + _LENGTH + rb"\w", head):
        return Format.GRAPH
    # A MetaGraphDef starts with its list of ops.
    return Format.CHECKPOINT if re.match(rb"\x0a" + _LENGTH + rb"\x12" + _LENGTH + rb"\x0a", head) else None
