"""The results folder of a run. Each result is saved as it arrives, so an interrupted run can be continued."""

import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from zlib import crc32

from converter.accuracy.results import PIECES
from converter.errors import InvalidParameterError, StorageError
from converter.regression.isolation import Finished
from converter.regression.jobs import Result
from converter.report.document import PAGE
from converter.runtime.storage.files import replacing

JOURNAL = "journal.jsonl"
RESULTS = "results.json"
JUNIT = "junit.xml"

_VERSION = 1


class Journal:
    def __init__(self, folder: Path, *, resume: bool) -> None:
        self.folder, self._path = folder, folder / JOURNAL
        reports = [folder / name for name in (RESULTS, JUNIT, PAGE)]
        if not self._path.is_file() and (taken := [path for path in (*reports, folder / PIECES) if path.exists()]):
            raise InvalidParameterError(f"{taken[0]} is not from an earlier run. Choose another folder with -o.")
        self.earlier: dict[str, Result] = self._read() if resume and self._path.is_file() else {}
        """By the fingerprints of their jobs."""
        with replacing(self._path) as draft:
            draft.write_text("".join(_line(*item) for item in self.earlier.items()))
        # If this run is interrupted, no report of an earlier one may pass for its result.
        for path in reports:
            path.unlink(missing_ok=True)
        if not resume:
            shutil.rmtree(folder / PIECES, ignore_errors=True)

    def add(self, fingerprint: str, finished: Finished) -> Result:
        result = finished.result
        home = (
            f"{PIECES}/{'_'.join(re.findall('[A-Za-z0-9]+', result.key))[-80:]}-{crc32(ascii(result.key).encode()):08x}"
        )
        shutil.rmtree(self.folder / home, ignore_errors=True)
        for name, contents in finished.pieces.items():
            with replacing(self.folder / home / name) as draft:
                draft.write_bytes(contents)
        shown = result.view["check"]["localisation"]["faults"] if result.view and result.faults else []
        for fault in (*result.faults, *shown):
            fault["piece"] = fault["piece"] and home + fault["piece"].removeprefix(PIECES)
        try:
            with self._path.open("a") as file:
                file.write(_line(fingerprint, result))
        except OSError as error:
            raise StorageError(f"Cannot write {self._path}: {error.strerror}.") from None
        return result

    def _read(self) -> dict[str, Result]:
        found = {}
        for line in self._path.read_bytes().splitlines():
            try:
                record = json.loads(line)
                if not (is_later := record["version"] > _VERSION):
                    found[record["job"]] = Result.from_json(record["result"])
            except (ValueError, KeyError, TypeError):
                # The run was killed while it wrote this line. That model runs again.
                continue
            if is_later:
                raise InvalidParameterError(f"{self._path} needs a newer ScopeFuse. Run without --resume.")
        return found


def _line(fingerprint: str, result: Result) -> str:
    return json.dumps({"version": _VERSION, "job": fingerprint, "result": asdict(result)}) + "\n"
