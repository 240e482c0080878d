import os
import shutil
import subprocess
import sys

from tests.support import EXAMPLE, ROOT

SCRIPT = [sys.executable, "-c", "from converter.cli.app import run; run()"]


def test_a_name_that_the_output_cannot_encode_is_escaped(tmp_path):
    command = [*SCRIPT, shutil.copy(EXAMPLE, tmp_path / "模型.onnx"), "-o", tmp_path / "o", "--no-check"]
    ran = subprocess.run(command, capture_output=True, cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert ran.returncode == 0 and rb"\u6a21\u578b.onnx" in ran.stdout


def test_the_exit_status_and_a_file_that_a_plugin_leaves_open_survive_the_exit(tmp_path):
    assert subprocess.run([*SCRIPT, tmp_path / "absent.onnx"], capture_output=True, cwd=ROOT).returncode == 2
    (plugin := tmp_path / "noting.py").write_text(
        "from converter.scope import register_lowering\n"
        "lower = register_lowering('com.example', 'Op')(lambda x: x)\n"
        f"import sys; sys.log = open({str(tmp_path / 'log')!r}, 'w'); sys.log.write('loaded')"
    )
    subprocess.run([*SCRIPT, "passes", "--plugin", plugin], capture_output=True, cwd=ROOT, check=True)
    assert (tmp_path / "log").read_text() == "loaded"
