import shutil

import pytest

from converter import convert
from converter.accuracy import CheckResult, Verdict
from converter.accuracy.results import BlockError, Localisation
from converter.fusion import Fusion, FusionLog, NodeRecord, Refusal
from converter.graph.ir import Graph, Model, Node
from converter.regression.baseline import Change
from converter.regression.jobs import Result, Status
from converter.regression.reports import write_html
from converter.regression.verdicts import Judged
from converter.report.html import write_conversion
from converter.report.page import model_view
from converter.scope import register_lowering
from tests.support import EXAMPLE

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=\"document.title='run'\"><!--<script>{{7*7}}&amp;"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a file offline. The test fails if the page logs an error or asks for anything else."""
    page, troubles = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert troubles == []


def view_with_scopes(names):
    """A model with a node in each scope, of which every other one was fused and the rest refused."""
    nodes = [Node("Relu", [], [], {}, name=name, scope=(name,)) for name in names]
    record = (NodeRecord(names[0], names[0], (names[0],), ("out",)),)
    fusions = [Fusion(name, f"/{name}", "gelu", "fused", {name: name}, record, record, 0.0) for name in names[::2]]
    refusals = [Refusal("gelu", f"/{name}", "probe", name, name) for name in names[1::2]]
    blocks = [BlockError(name, "Relu", f"/{name}", 1e-7, index * 1e-8, 1e-5) for index, name in enumerate(names)]
    check = CheckResult(Verdict.NOT_CHECKED, names[0], localisation=Localisation(blocks=blocks))
    return model_view(Model(Graph([], nodes, []), [], names[0]), FusionLog(fusions, refusals), check, (1, 1))


def test_a_conversion_shows_its_fault_its_fusions_and_its_errors(tmp_path, visit):
    @register_lowering("", "Add")
    def add(a, b, *, node):
        return (a + b) * 1.01 if node.scope[1:] == ("layer.1", "mlp", "up") else a + b

    page = visit(convert(EXAMPLE, tmp_path / "out", plugins=[add], html=True).output / "report.html")
    assert page.locator(".row.faulty.selected .name").inner_text() == "up"
    assert "blame: lowering" in page.locator(".detail").inner_text()
    assert page.locator(".plot circle.faulty").count() == 1

    page.get_by_label("Find a scope").fill("layer.0/MLP/act")
    page.locator(".row.fused:visible .name").click()
    before, after = (side.locator("g:not(.value) text").all_text_contents() for side in page.locator(".drawing").all())
    assert (sorted(before), after) == (["Add", "Div", "Erf", "Mul", "Mul"], ["gelu"])


def test_names_stay_text(tmp_path, visit):
    write_conversion(tmp_path / "r.html", view_with_scopes([f"{MARKUP}2", MARKUP, "\udc80"]))
    page = visit(tmp_path / "r.html")
    assert page.title().startswith(MARKUP) and page.locator("h1").inner_text().startswith(MARKUP)
    page.locator(".row.refused .name").click()
    assert f"Expected {MARKUP}, found {MARKUP}." in page.locator(".detail").inner_text()
    assert page.locator("img").count() == 0


def test_ten_thousand_scopes_make_few_elements_and_can_all_be_reached(tmp_path, visit):
    write_conversion(tmp_path / "r.html", view_with_scopes([f"block{index}" for index in range(10_000)]))
    page = visit(tmp_path / "r.html")
    assert page.locator("*").count() < 4000
    page.get_by_label("Find a scope").fill("block9998")
    page.locator(".row:visible .name").click()
    assert "by the pass block9998" in page.locator(".detail").inner_text()
    page.locator(".plot").click(position={"x": 70, "y": 50})
    assert page.locator(".row.selected:visible").count() == 1


def test_a_run_shows_its_changes_and_opens_each_model(tmp_path, visit):
    lost = Change("regression", "lost gelu in </script><img src=x>")
    judged = [
        Judged(Result("first", "onnx", Status.PASSED, view=view_with_scopes(["a"])), [], [], []),
        Judged(Result("second", "onnx", Status.PASSED, view=view_with_scopes(["b"])), [lost], [lost.text], []),
        Judged(Result("third", "onnx", Status.CRASHED, "signal 11"), [], ["crashed"], []),
    ]
    write_html(tmp_path / "r.html", "suite", judged)
    page = visit(tmp_path / "r.html")
    assert all(text in page.locator("main").inner_text() for text in (lost.text, "signal 11", "1 worse than"))
    assert page.locator(".model h1").inner_text() == "second [onnx]"
    page.get_by_role("button", name="first [onnx]").click()
    assert page.locator(".row.fused .name").inner_text() == "a"
