from dataclasses import replace

import pytest

from converter.errors import InvalidParameterError
from converter.regression.baseline import read_baseline, write_baseline
from converter.regression.jobs import Job, Result, Status
from converter.regression.schema import Entry
from converter.regression.verdicts import judge

NORMS = {"layer_norm": ["/a", "/b"]}


def result(status=Status.PASSED, error=1e-6, fusions=NORMS):
    if status not in (Status.PASSED, Status.FAILED):
        return Result("m", "onnx", status, "why", fusions=fusions if status.is_good else None)
    check = {
        "latency": None,
        "outputs": [{"name": "y", "max_rel_error": error, "noise_floor": 5e-7}],
        "localisation": None,
    }
    return Result("m", "onnx", status, "why", fusions=fusions, check=check)


@pytest.fixture
def problems(tmp_path):
    def compare(before, after, **entry):
        write_baseline(tmp_path / "b.json", [before], {})
        return judge(Job("m", "onnx", Entry(path="m", **entry)), after, read_baseline(tmp_path / "b.json")).problems

    return compare


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (result(), result(error=2.5e-6)),
        (result(error=0), result(error=4e-7)),
        (result(), result(error=0, fusions={"layer_norm": ["/b", "/a", "/c"], "gelu": ["/d"]})),
        (result(Status.CRASHED), result(Status.CRASHED)),
        (result(Status.ERROR), result()),
        (result(Status.FAILED, None), result(Status.FAILED, None)),
        (result(Status.FAILED, 0), result(Status.FAILED, None)),
    ],
)
def test_noise_gains_and_known_failures_pass(problems, before, after):
    assert problems(before, after) == []


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        (result(), result(error=4e-6), "the error of 'y' grew from 1.0e-06 to 4.0e-06"),
        (result(Status.FAILED, 0.01), result(Status.FAILED, 0.5), "the error of 'y' grew from 1.0e-02 to 5.0e-01"),
        (result(), result(fusions={"layer_norm": ["/a"]}), "lost layer_norm in /b (2 before, 1 now)"),
        (result(), result(fusions={"layer_norm": ["/a", "/c"]}), "lost layer_norm in /b (2 before, 2 now)"),
        (result(), result(Status.ERROR), "was passed, is now error"),
        (result(), result(Status.NOT_CHECKED), "was passed, is now not checked"),
        (result(Status.FAILED, 0.01), result(Status.FAILED, None), "the output 'y' is no longer compared"),
        (result(Status.FAILED), result(Status.CRASHED), "was failed, is now crashed"),
    ],
)
def test_regressions_fail(problems, before, after, problem):
    assert problems(before, after)[-1] == problem


def test_expected_counts_hold_whatever_the_baseline_says(problems):
    assert problems(result(), result(), fusions={"layer_norm": 2, "gelu": 1}) == ["fusions.gelu: expected 1, found 0"]


def test_an_update_changes_only_the_lines_that_matter(tmp_path):
    path = tmp_path / "b.json"
    write_baseline(path, [result()], {})
    before = path.read_text().splitlines()
    write_baseline(path, [result(error=1.4e-6, fusions={"layer_norm": ["/b", "/aa", "/a"]})], read_baseline(path))
    assert [line.strip() for line in path.read_text().splitlines() if line not in before] == ['"/aa",']


def test_times_are_recorded_when_they_move_beyond_noise_and_fail_no_run(tmp_path, problems):
    def recorded(seconds):
        earlier = read_baseline(path) if (path := tmp_path / "times.json").exists() else {}
        write_baseline(path, [replace(result(), conversion_seconds=seconds)], earlier)
        return read_baseline(path)["m [onnx]"].seconds

    assert [recorded(seconds)["conversion"] for seconds in (1.234, 1.7, 0.9, 1.9)] == [1.2, 1.2, 1.2, 1.9]
    assert problems(replace(result(), conversion_seconds=1), replace(result(), conversion_seconds=100)) == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<<<<<<< HEAD", "not valid JSON"),
        ("[]", "not a baseline"),
        (
            '{"format": "scopefuse.baseline", "version":1,"models": {"m": {"status": "error", "errors": {"y": NaN}}}}',
            "finite",
        ),
        ('{"format": "scopefuse.baseline", "version": 2}', "needs a newer ScopeFuse"),
        ('{"format": "scopefuse.baseline", "version": 1, "models": {"m": {"status": "fine"}}}', "status"),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, text, complaint):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(InvalidParameterError, match=complaint):
        read_baseline(tmp_path / "b.json")
