"""The keys of a suite file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from converter.errors import InvalidOptionError, InvalidParameterError, suggestion
from converter.pipeline import Settings
from converter.runtime.options import CompileOptions
from converter.runtime.storage.files import reading

SUITE_VERSION = 1
ONNX_TARGET = "onnx"


def _target(name: str) -> str:
    try:
        return name if name == ONNX_TARGET else CompileOptions(name).arch
    except InvalidOptionError as error:
        raise ValueError(f"{error} For the fused ONNX model, write {ONNX_TARGET!r}.") from None


def _shapes(given: Any) -> Any:
    if not isinstance(given, str) and not (isinstance(given, dict) and all(type(s) is list for s in given.values())):
        raise ValueError('write "a:1,3;b:2", or a table such as { a = [1, 3], b = [2] }')
    Settings.of(input_shapes=given)
    return given


_as_list = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], _as_list]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Limit = Annotated[float, Field(gt=0)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Defaults(_Table):
    """What `[defaults]` may set for all models, and each model for itself."""

    input_shape: Annotated[Any, AfterValidator(_shapes)] = ""
    in_nodes: Texts = []
    out_nodes: Texts = []
    freeze: Texts = []
    signature: str | None = None
    plugins: Texts = []
    enable: Texts = []
    disable: Texts = []
    exclude_scopes: Texts = []
    targets: Annotated[list[Annotated[str, AfterValidator(_target)]], _as_list, Field(min_length=1)] = ["xla-cpu"]
    inputs: Texts | None = None
    """None looks for samples beside the model."""
    expect: Texts = []
    samples: Annotated[int, Field(ge=1, le=10_000)] = 3
    seed: Annotated[int, Field(ge=0)] = 0
    atol: Tolerance | None = None
    rtol: Tolerance | None = None
    top_k: Annotated[int, Field(ge=1)] = 5
    fusions: dict[str, Annotated[int, Field(ge=0)]] = {}
    timed_runs: Annotated[int, Field(ge=0)] = 5
    timeout: Limit = 900
    memory_mb: Limit | None = None


class Entry(Defaults):
    path: Annotated[str, Field(min_length=1)]
    name: Annotated[str, Field(min_length=1)] | None = None


class SuiteFile(_Table):
    version: Annotated[int, Field(ge=1)] = 1
    baseline: Annotated[str, Field(min_length=1)] | None = None
    defaults: Defaults = Defaults()
    models: Annotated[list[Entry], Field(min_length=1)]


def read_suite_file(path: Path) -> SuiteFile:
    """Raises InvalidParameterError, with the key of every mistake."""
    try:
        with reading(path):
            text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InvalidParameterError(
            f"{path} is not UTF-8 text. A suite is a TOML file or a folder of models."
        ) from None
    except tomllib.TOMLDecodeError as error:
        hint = " Write paths with / or within 'single quotes'." if "escape" in str(error) or "hex" in str(error) else ""
        # Escaped, so that a no-break space or a curly quote shows.
        place = re.search(r"at line (\d+)", str(error))
        line = "\n  " + ascii(text.split("\n")[int(place[1]) - 1][:200]) if place else ""
        raise InvalidParameterError(f"{path} is not valid TOML: {error}.{hint}{line}") from None
    if isinstance(version := document.get("version"), int) and version > SUITE_VERSION:
        raise InvalidParameterError(f"{path}: version is {version}, which needs a newer ScopeFuse")
    try:
        return SuiteFile.model_validate(document)
    except ValidationError as error:
        raise InvalidParameterError("\n".join(f"{path}: {_complaint(each)}" for each in error.errors())) from None


def _complaint(error: Any) -> str:
    place = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
    if error["type"] == "extra_forbidden":
        table = SuiteFile if len(place) == 1 else Defaults if place[0] == "defaults" else Entry
        is_misplaced = table is SuiteFile and place[0] in Defaults.model_fields
        hint = "Put it under [defaults]." if is_misplaced else suggestion(place[-1], table.model_fields)
        return f"{key}: no such key. {hint}"
    if place == ("models",):
        return "models: give each model a table that starts with [[models]]"
    if error["type"] == "missing":
        return f"{key}: this key is required"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}"
    expected = "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"].partition(" ")[2]
    return f"{key}: {expected}, found {error['input']!r}"
