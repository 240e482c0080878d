import sys

import pytest

from scripts.measure import measure


def test_a_process_is_not_charged_with_the_memory_of_the_one_that_measures_it():
    held = b"x" * 300_000_000
    assert measure([sys.executable, "-c", "pass"]).megabytes < len(held) / 2e6
    assert measure([sys.executable, "-c", "b'x' * 200_000_000"]).megabytes > 200


def test_a_failing_command_is_not_measured():
    with pytest.raises(RuntimeError, match="ended with 1: broken"):
        measure([sys.executable, "-c", "raise SystemExit('broken')"])
