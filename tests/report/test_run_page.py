import json
from xml.etree import ElementTree

import numpy as np
import pytest

from converter.regression.baseline import Change
from converter.regression.jobs import Result, Status
from converter.regression.page import write_page
from converter.regression.verdicts import Judged
from converter.report.origin import origin
from tests.report.reading import MARKUP, OVERFLOWING, fact, paste, serious_violations, settle
from tests.support import cli, run_onnx, save_model

TWO_HEADS = """
g (float[2, 4] x) => (float[2, 4] y) { ["/first/Softmax"] s = Softmax(x) ["/second/Softmax"] y = Softmax(s) }
"""
SUITE = """
[[models]]
name = "worse"
path = "model.onnx"
targets = "onnx"
inputs = "in.npz"
expect = "out.npz"
exclude_scopes = "second"
"""
RECORDED = {
    "status": "passed",
    "errors": {"y": 1e-7},
    "fusions": {"softmax": ["/first", "/second"]},
    "seconds": {"conversion": 1e-5},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Of a model that lost a fusion and whose error grew within its tolerance. Another has left the suite."""
    folder = tmp_path_factory.mktemp("run")
    inputs = {"x": np.arange(8, dtype=np.float32).reshape(2, 4)}
    np.savez(folder / "in.npz", **inputs)
    np.savez(folder / "out.npz", y=run_onnx(save_model(folder, TWO_HEADS), inputs)["y"] * np.float32(1 + 8e-6))
    (folder / "suite.toml").write_text(SUITE)
    models = {"gone [onnx]": RECORDED, "worse [onnx]": RECORDED}
    baseline = {"format": "scopefuse.baseline", "version": 1, "models": models}
    (folder / "suite.baseline.json").write_text(json.dumps(baseline))
    ran = cli("regress", folder / "suite.toml", "-o", folder / "results", "--html")
    assert ran.status == 1 and "Run failed: 1 regressed, 1 missing" in ran.text
    return folder / "results"


def cells(page, name):
    row = page.locator(".models tbody tr", has_text=name)
    return {cell.get_attribute("data-title"): cell.inner_text() for cell in row.locator("td").all()}


def test_a_model_that_got_worse_within_tolerance_stands_out_with_before_and_after(results, visit):
    page = visit(results)
    worse = cells(page, "worse")
    assert worse["result"].split("\n") == ["regressed", "within tolerance"] and page.locator(".badge.good").count() == 0
    assert worse["rel. error"].startswith("1.0e-7 → 8.") and worse["fusions"] == "softmax 2 → 1"
    assert worse["conversion"].startswith("0.01 ms → ")
    assert "worse" in page.locator("tbody tr.marked.bad:first-child").inner_text()


def test_a_model_that_left_the_suite_is_listed_as_missing(results, visit):
    gone = cells(visit(results), "gone")
    assert gone["result"] == "missing" and gone["fusions"].startswith("softmax 2 → ")
    skipped = ElementTree.parse(results / "junit.xml").find("testsuite/testcase[@name='gone [onnx]']/skipped")
    assert skipped.get("message").startswith("missing")


def test_a_change_leads_to_its_scope_in_the_report_of_the_model(results, visit, tmp_path, monkeypatch):
    page = visit(results)
    assert "regress" in fact(page, "to repeat it").inner_text()
    page.locator(".changes").get_by_role("link", name="/second").click()
    page.reload()
    assert page.locator("h1").inner_text() == "worse [onnx]" and page.locator(".detail h2").inner_text() == "/second"
    assert fact(page.locator(".detail"), "stage").inner_text() == "excluded"
    monkeypatch.chdir(tmp_path)
    repeated = paste(fact(page, "to repeat it").locator("code").inner_text())
    assert "against the recorded outputs" in repeated.text and "--exclude-scope second" in repeated.text
    page.go_back()
    assert page.locator("h1").inner_text() == "suite"


def test_a_run_fits_400_pixels_and_passes_axe(results, visit):
    for place in ("", "model=worse [onnx]"):
        assert settle(page := visit(results, place, 400)).evaluate(OVERFLOWING) == []
    assert serious_violations(page) == []


def test_models_without_a_report_are_listed_and_their_names_stay_text(tmp_path, visit):
    lost = Change("regression", f"lost gelu in </script>{MARKUP}", (MARKUP,))
    judged = [
        Judged(Result("fine", "onnx", Status.PASSED), [], [], []),
        Judged(Result(MARKUP, "onnx", Status.CRASHED, "signal 11"), [lost], ["crashed"], []),
    ]
    write_page(tmp_path / "report.html", "suite", judged, {}, origin("suite", [], ""))
    page = visit(tmp_path)
    assert page.locator("tbody td:first-child").all_inner_texts() == [f"{MARKUP} [onnx]", "fine [onnx]"]
    assert all(text in page.locator(".changes").inner_text() for text in (lost.text, "signal 11"))
    assert page.locator("img").count() == 0
