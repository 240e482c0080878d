"""Fuzzes the readers of model files with atheris, which is not a dependency: `pip install atheris`.

    python scripts/fuzz_readers.py CORPUS_FOLDER -max_total_time=300

Seed the folder with small .onnx and .pb files. Any exception that is not a refusal stops it with the input saved.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["converter"]):
    from converter import frontend
    from converter.errors import ScopeFuseError
    from converter.frontend import onnx, tensorflow, wire  # noqa: F401  (so that they are instrumented)


def main() -> None:
    # Small inputs then reach the code that leaves tensors in their file.
    wire.SMALLEST_LEFT_IN_FILE = 48
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.pb")

        def load(contents: bytes) -> None:
            path.write_bytes(contents)
            try:
                frontend.load(path)
            except ScopeFuseError as error:
                if error.exit_status not in (2, 3):
                    raise

        atheris.Setup(sys.argv, load)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
