import json
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper

from tests.support import cli, save_model

SOFTMAX = 'g (float[n, 4] x) => (float[n, 4] y) { ["/head/Softmax"] y = Softmax(x) }'
WRONG_NEG = "from converter.scope import register_lowering\nnegate = register_lowering('', 'Neg')(lambda x: x)"


def write_suite(folder, *entries):
    """The ONNX target is the default here, because its processes start sooner."""
    save_model(folder, SOFTMAX)
    tables = [
        f"[[models]]\nname = '{name}'\n" + keys + "\npath = 'model.onnx'" * ("path" not in keys)
        for name, keys in entries
    ]
    (folder / "suite.toml").write_text("\n".join(["[defaults]\ntargets = 'onnx'", *tables]))
    return [folder / "suite.toml", "-o", folder / "results"]


def plugin(folder, name, code):
    """Runs `code` when it is loaded, and lowers Neg wrongly."""
    (folder / f"{name}.py").write_text(f"{code}\n{WRONG_NEG}")
    return f"plugins = '{name}.py'"


def results(folder):
    return {each["name"]: each for each in json.loads((folder / "results/results.json").read_text())["models"]}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hang_once(folder):
    """A plugin that, the first time it is loaded, notes its process and hangs."""
    marker = folder / "hanging"
    code = f"""
import os, pathlib, time
if not (marker := pathlib.Path({str(marker)!r})).exists():
    marker.with_suffix(".new").write_text(str(os.getpid()))
    marker.with_suffix(".new").rename(marker)
    time.sleep(600)
"""
    return marker, plugin(folder, "hang_once", code)


def test_each_model_gets_its_own_result(tmp_path):
    (tmp_path / "corrupt.onnx").write_bytes(save_model(tmp_path, SOFTMAX).read_bytes()[:40])
    save_model(tmp_path, 'g (float[3] x) => (float[3] y) { ["/flip/Neg"] y = Neg(x) }', name="neg.onnx")
    arguments = write_suite(
        tmp_path,
        ("crashing", plugin(tmp_path, "crash", "import ctypes\nctypes.string_at(0)")),
        ("hanging", plugin(tmp_path, "hang", "while True: pass") + "\ntimeout = 2"),
        ("greedy", plugin(tmp_path, "eat", "import time\nx = b'x' * 2**29\ntime.sleep(600)") + "\nmemory_mb = 400"),
        ("corrupt <&>", "path = 'corrupt.onnx'"),
        ("wrong", plugin(tmp_path, "wrong", "") + "\npath = 'neg.onnx'\ntargets = 'xla-cpu'"),
        ("good", "fusions = { softmax = 1 }\ntop_k = 2"),
    )
    ran = cli("regress", *arguments, "--jobs", 2)
    found = results(tmp_path)
    assert ran.status == 1
    assert {name: each["status"] for name, each in found.items()} == {
        "crashing": "crashed",
        "hanging": "timed out",
        "greedy": "out of memory",
        "corrupt <&>": "error",
        "wrong": "failed",
        "good": "passed",
    }
    assert "Segmentation fault" in found["crashing"]["message"] and "truncated" in found["corrupt <&>"]["message"]
    good = found["good"]
    assert good["ok"] and good["check"]["latency"] > 0 and good["check"]["outputs"][0]["top_k_agreement"] == 1
    (fault,) = found["wrong"]["check"]["localisation"]["faults"]
    assert (
        "/flip (Neg), blame: lowering" in ran.text and (tmp_path / "results" / fault["piece"] / "model.onnx").exists()
    )
    junit = ElementTree.parse(tmp_path / "results/junit.xml").find("testsuite")
    assert [junit.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["6", "1", "4", "0"]
    assert junit[3].get("name") == "corrupt <&> [onnx]"


def test_a_lost_fusion_fails_against_the_baseline(tmp_path):
    (data := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(np.zeros((1, 4), np.float32)), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(np.full((1, 4), 0.25, np.float32)), data / "output_0.pb")
    assert cli("regress", *write_suite(tmp_path, ("m", "")), "--update-baseline").status == 0
    assert results(tmp_path)["m"]["check"]["reference"] == "the recorded outputs"
    ran = cli("regress", *write_suite(tmp_path, ("m", "disable = 'softmax'")), "--resume", "--html")
    assert ran.status == 1 and "lost softmax in /head" in ran.text
    assert "lost softmax (1 before, 0 now)" in (tmp_path / "results/report.html").read_text()


def test_a_killed_run_leaves_no_process_and_resumes(tmp_path):
    marker, hanging = hang_once(tmp_path)
    arguments = write_suite(tmp_path, ("first", ""), ("second", hanging))
    script = "from converter.cli.app import run; run()"
    with subprocess.Popen([sys.executable, "-c", script, "regress", *arguments], stdout=subprocess.DEVNULL) as run:
        try:
            wait_for(lambda: marker.exists() and (tmp_path / "results/journal.jsonl").stat().st_size)
        finally:
            run.kill()
    wait_for(lambda: has_ended(int(marker.read_text())))
    with (tmp_path / "results/journal.jsonl").open("a") as journal:
        journal.write('{"version": 1, "job": "cut sho')
    ran = cli("regress", *arguments, "--resume")
    assert ran.status == 0
    assert ["earlier run" in line for line in ran.text.splitlines()[:2]] == [True, False]
    assert [each["status"] for each in results(tmp_path).values()] == ["passed", "passed"]


def test_someone_elses_results_are_left_alone(tmp_path):
    arguments = write_suite(tmp_path, ("m", ""))
    (tmp_path / "results").mkdir()
    (tmp_path / "results/junit.xml").write_text("mine")
    assert cli("regress", *arguments).status == 2
    assert (tmp_path / "results/junit.xml").read_text() == "mine"


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--host", "127.0.0.1"]
        flags = ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            wait_for(lambda: len(local.scheduler.workers) == 2)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_finishes_although_a_worker_is_killed(tmp_path, cluster):
    address, workers = cluster
    marker = tmp_path / "killed"
    code = f"""
import os, pathlib, time
assert {str(tmp_path)!r} not in __file__, "the plugin should have travelled with the job"
if not (marker := pathlib.Path({str(marker)!r})).exists():
    marker.write_text(str(os.getppid()))
    os.kill(os.getppid(), {int(signal.SIGKILL)})
    time.sleep(600)
"""
    arguments = write_suite(tmp_path, ("fatal", plugin(tmp_path, "kill_worker", code)), ("plain", ""))
    ran = cli("regress", *arguments, "--scheduler", address)
    assert ran.status == 0, ran.text
    assert [each["status"] for each in results(tmp_path).values()] == ["passed", "passed"]
    assert [worker.pid for worker in workers if worker.poll() is not None] == [int(marker.read_text())]
