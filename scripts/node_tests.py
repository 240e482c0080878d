"""Runs ONNX's node tests, and prints those that do not pass."""

import argparse
import sys
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from tests.backend.conformance import node_tests, run_test, write_failures

EXPECTED_FAILURES = Path(__file__).parents[1] / "tests/backend/expected_failures.tsv"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="*", help="a glob on the names of the tests")
    choice.add_argument("--update", action="store_true", help=f"rewrite {EXPECTED_FAILURES.name}")
    arguments = parser.parse_args()

    cases = [case for case in node_tests() if fnmatch(case.name, arguments.only)]
    failures = []
    for failure in filter(None, map(run_test, cases)):
        print(*failure, sep="  ", flush=True)
        failures.append(failure)
    kinds = Counter(failure.kind for failure in failures)
    print(
        f"{len(cases) - len(failures)} of {len(cases)} passed", *(f"{n} {kind}" for kind, n in kinds.items()), sep="; "
    )
    if arguments.update:
        write_failures(EXPECTED_FAILURES, failures)
    return int(not cases or bool(kinds["wrong"] + kinds["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
