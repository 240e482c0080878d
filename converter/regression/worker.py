"""The process that converts and checks one model: `python -m converter.regression.worker FOLDER`."""

import faulthandler
import json
import os
import pickle
import sys
import threading
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from converter import frontend
from converter.accuracy import CheckOptions, CheckResult
from converter.errors import InvalidParameterError, OutOfMemoryError, ScopeFuseError
from converter.frontend.onnx.loader import read
from converter.pipeline import Settings, prepare
from converter.pipeline.checking import check_prepared
from converter.pipeline.reporting import Run, view_of
from converter.pipeline.writing import Writer
from converter.regression.data_sets import read_data_set
from converter.regression.isolation import JOB_FILE, OUTPUT_FOLDER, RESULT_FILE
from converter.regression.jobs import Job, Result, Status
from converter.regression.schema import ONNX_TARGET, Entry
from converter.runtime.npz import read_tensors


def main(folder: Path) -> None:
    faulthandler.enable()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    job: Job = pickle.loads((folder / JOB_FILE).read_bytes())
    result = Result(job.name, job.target, Status.ERROR)
    try:
        _run(job, folder, result)
    except (MemoryError, OutOfMemoryError) as error:
        result.status, result.message = Status.OUT_OF_MEMORY, str(error)
    except ScopeFuseError as error:
        result.status, result.message = Status.ERROR, str(error)
    except Exception as error:
        result.status, result.message = Status.ERROR, f"{type(error).__name__}: {error}"
    (folder / RESULT_FILE).write_text(json.dumps(asdict(result), default=str, allow_nan=False))
    # A plugin's threads, or a library's teardown, must not turn a finished model into a hang.
    os._exit(0)


def _end_with_parent() -> None:
    """The parent holds the other end of standard input and never writes, so this returns when it is gone."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _run(job: Job, folder: Path, result: Result) -> None:
    entry, output, is_onnx = job.entry, folder / OUTPUT_FOLDER, job.target == ONNX_TARGET
    path = frontend.locate(entry.path)
    inputs, expect = _samples(entry, path)
    same = entry.model_dump(
        include={"in_nodes", "out_nodes", "freeze", "signature", "enable", "disable", "exclude_scopes"}
    )
    settings = Settings.of(input_shapes=entry.input_shape, plugins=_plugins(job, folder), **same)

    started = time.perf_counter()
    prepared = prepare(path, settings, inputs[0] if inputs else None, fixed_ranks=not is_onnx)
    output.mkdir()
    writer = Writer("onnx" if is_onnx else "hlir", prepared.passes)
    writer.write(prepared.model, output)
    result.conversion_seconds = time.perf_counter() - started
    scopes = defaultdict(list)
    for fusion in prepared.log.fusions:
        scopes[fusion.op].append(fusion.scope)
    result.fusions = dict(scopes)

    same = entry.model_dump(include={"samples", "seed", "atol", "rtol", "top_k", "timed_runs"})
    options = CheckOptions(
        inputs,
        expect,
        target=CheckOptions.target if is_onnx else job.target,
        localise="always" if job.with_view else "on failure",
        accumulate=job.with_view,
        map_errors=job.with_view,
        **same,
    )
    checked = check_prepared(prepared, output, options, writer)
    if job.with_view:
        # A folder of ONNX test data is nothing that `--inputs` takes, so the command leaves it out and says so.
        files = [
            sample if Path(name).is_dir() else name for name, sample in zip(entry.inputs or (), inputs, strict=True)
        ]
        given = {"plugins": entry.plugins, "inputs": files, "expect": entry.expect or expect}
        run = Run(entry.path, f"{path.stem}.{writer.emit}.out", writer.emit, settings, options, given)
        result.view = view_of(run, prepared, checked)
    _drop_what_only_the_view_shows(checked)
    result.status, result.message, result.check = Status(checked.verdict), checked.reason, asdict(checked)


def _drop_what_only_the_view_shows(checked: CheckResult) -> None:
    for output in checked.outputs:
        output.error_map = None
    if found := checked.localisation:
        found.blocks = []
        for fault in found.faults:
            fault.error_map = None


def _plugins(job: Job, folder: Path) -> list[str]:
    plugins = list(job.entry.plugins)
    for index, name in enumerate(plugins):
        if name in job.shipped_plugins:
            copy = folder / f"plugin-{index}" / Path(name).name
            copy.parent.mkdir()
            copy.write_bytes(job.shipped_plugins[name])
            plugins[index] = str(copy)
    return plugins


def _samples(entry: Entry, model: Path) -> tuple[list[Any], list[Any]]:
    """Inputs and expected outputs. The outputs of data sets count only if all samples have them."""
    paths = list(map(Path, entry.inputs or ()))
    if not any(map(Path.is_dir, paths)):
        return list(map(read_tensors, paths)), list(map(read_tensors, entry.expect))
    graph = read(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    input_names = [info.name for info in graph.input if info.name not in weights]
    inputs = [read_data_set(path, "input", input_names) if path.is_dir() else read_tensors(path) for path in paths]
    if input_names and (empty := [path for path, sample in zip(paths, inputs, strict=True) if not sample]):
        raise InvalidParameterError(f"{empty[0]} holds no input_N.pb")
    output_names = [] if entry.out_nodes else [info.name for info in graph.output]
    expect = [read_data_set(path, "output", output_names) for path in paths if path.is_dir() and output_names]
    return inputs, expect if len(expect) == len(inputs) and all(expect) else []


if __name__ == "__main__":
    main(Path(sys.argv[1]))
