"""`hf://` addresses, with the real client and its cache against a hub on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from huggingface_hub import constants, file_download

import converter
from converter.cli import main
from converter.frontend.hub import Address
from tests.single_op import normal
from tests.support import cli, run_hlir, save_model

OLD, NEW = "a" * 40, "b" * 40
ADDRESS = "hf://owner/repo/onnx/model.onnx"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, _, _, revision, file = self.path.split("/", 5)
        commit = self.server.refs.get(unquote(revision), revision)
        contents = self.server.commits.get(commit, {}).get(file)
        self.server.asked.append(file)
        self.send_response(404 if contents is None else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(contents or b"").hexdigest())
        self.send_header("Content-Length", str(len(contents or b"")))
        self.end_headers()
        return contents or b""

    def do_GET(self):
        contents = self.do_HEAD()
        self.wfile.write(contents[:10] if self.server.is_cutting and self.path.endswith("data") else contents)
        # Someone pushes while the first file is on its way.
        self.server.refs["main"] = NEW

    def log_message(self, *arguments):
        pass


def files(folder, scale):
    path = save_model(folder, "g (float[40] x) => (float[40] y) { y = Mul(x, w) }", weights={"w": normal(40) * scale})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.data", size_threshold=0)
    found = {f"onnx/{name}": (folder / name).read_bytes() for name in ("model.onnx", "model.data")}
    (folder / "model.data").unlink()
    return found


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.refs, server.asked, server.is_cutting = {"main": OLD, "refs/pr/1": NEW}, [], False
        server.commits = {OLD: files(tmp_path, 1), NEW: files(tmp_path, 2)}
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(file_download.time, "sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def scale_of(result):
    return float(np.mean(run_hlir(result.output, {"x": np.ones(40, np.float32)})["y"] / normal(40)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("o/r/a/m.onnx", (None, "o/r", None, "a/m.onnx")),
        ("models/o/r@refs/pr/12/m.onnx", ("model", "o/r", "refs/pr/12", "m.onnx")),
        ("o/r@feature%2Fx/refs/m.onnx", (None, "o/r", "feature/x", "refs/m.onnx")),
        ("spaces/o/r@v1.0/m@2.onnx", ("space", "o/r", "v1.0", "m@2.onnx")),
    ],
)
def test_addresses(text, expected):
    assert Address.parse(f"hf://{text}") == expected


@pytest.mark.parametrize("text", ["o/r", "o/r/", "models/o/r", "o/r@/m.onnx", "o/r@refs/pr/1"])
def test_an_address_without_a_file_is_refused(text):
    with pytest.raises(converter.errors.InvalidParameterError, match="names no file"):
        Address.parse(f"hf://{text}")


def test_all_files_and_a_later_check_come_from_one_commit(hub, tmp_path):
    result = converter.convert(ADDRESS, tmp_path / "out", check=False)
    assert (scale_of(result), json.loads((result.output / "report.json").read_text())["commit"]) == (1, OLD)
    assert cli("check", ADDRESS, result.output).status == 0
    proposed = converter.convert("hf://models/owner/repo@refs/pr/1/onnx/model.onnx", tmp_path / "new", check=False)
    assert (scale_of(proposed), proposed.commit) == (2, NEW)


def test_an_interrupted_download_is_finished_by_the_next_run(hub, tmp_path):
    hub.is_cutting = True
    ran = cli(ADDRESS, "-o", tmp_path / "out")
    assert ran.status == 2 and "was interrupted" in ran.text and not (tmp_path / "out").exists()
    hub.is_cutting, hub.refs["main"] = False, OLD
    assert scale_of(converter.convert(ADDRESS, tmp_path / "out", check=False)) == 1


def test_data_in_the_blobs_that_repositories_share(hub, tmp_path):
    shared = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    address, cache = ADDRESS.replace("repo", f"repo@{OLD}"), tmp_path / "cache"
    converter.convert(address, tmp_path / "out", check=False)
    data = next(cache.glob("*/snapshots/*/onnx/model.data"))
    blob = data.resolve()
    assert shared.publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="c" * 64, cache_dir=cache, expected_size=blob.stat().st_size
    )
    assert data.resolve().parent == cache / "blobs" / "cc"
    assert converter.convert(address, tmp_path / "out").check.verdict == "passed"

    elsewhere = data.resolve().rename(tmp_path / "elsewhere")
    data.unlink()
    data.symlink_to(elsewhere)
    assert "leaves the model's folder" in cli(address, "-o", tmp_path / "out").text


def test_inspecting_fetches_no_external_data(hub, capsys):
    assert main(["inspect", ADDRESS, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["converts"], found["weight_bytes"], found["commit"]) == (True, {"float32": 160}, OLD)
    assert set(hub.asked) == {"onnx/model.onnx"}
