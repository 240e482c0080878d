# ruff: noqa: RUF001
import hashlib
import json
import shlex
from itertools import combinations

import numpy as np
import onnxruntime
import pytest

from converter import __version__, convert
from converter.accuracy import CheckResult, Verdict
from converter.accuracy.results import BlockError, Localisation
from converter.fusion import Fusion, FusionLog, NodeRecord, Refusal
from converter.graph.ir import Graph, Model, Node, Value
from converter.report.html import write_conversion
from converter.report.invocation import Invocation
from converter.report.page import model_view
from tests.report.reading import MARKUP, OVERFLOWING, fact, paste, serious_violations, settle
from tests.support import EXAMPLE, cli, save_model

ATTENTION = "/encoder/layer.0/attention/attention"

WRONG_IN_A_CORNER = """
from converter import hlir
from converter.scope import register_lowering

@register_lowering("", "Add")
def add(a, b, *, node):
    total = a + b
    is_in_corner = (hlir.iota(total.shape, 0) >= 1) & (hlir.iota(total.shape, 1) >= 12)
    return hlir.select(is_in_corner, total + 5, total) if node.scope[1] == "layer.3" else total
"""

DECLINING = """
from converter.scope import *

@register_scope_fusion_pass()
class Picky(ScopeBasePass):
    def define_patterns(self):
        return ScopePattern("up", NodeOpTypeFeature("MatMul", 1), NodeOpTypeFeature("Add", 1))

    def generate_fusion_result(self, group):
        if group.scope.name.endswith("up"):
            raise Declined("a square weight", "a wide one")
"""


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """Without its GELUs, and with a pass that declines the dense layers."""
    (plugin := tmp_path_factory.mktemp("transformer") / "picky one.py").write_text(DECLINING)
    options = {"emit": "onnx", "disable": "gelu", "plugins": plugin, "check": False, "html": True}
    return convert(EXAMPLE, plugin.with_name("out"), **options).output


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Fourteen layers, of which the fourth is lowered wrongly, and a head in float16."""
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "wrong.py").write_text(WRONG_IN_A_CORNER)
    layers = " ".join(
        f'["/net/layer.{n}/shift/Add"] s{n} = Add(x{n}, b) ["/net/layer.{n}/act/Softmax"] a{n} = Softmax(s{n})'
        f' ["/net/layer.{n}/Sub"] x{n + 1} = Sub(s{n}, a{n})'
        for n in range(14)
    )
    head = '["/head/Cast"] half = Cast<to=10>(x14) ["/head/MatMul"] y = MatMul(half, w)'
    weights = {"b": np.linspace(0, 1, 16, dtype=np.float32), "w": np.eye(16, 100, dtype=np.float16)}
    model = save_model(folder, f"g (float[2, 16] x0) => (float16[2, 100] y) {{ {layers} {head} }}", weights=weights)
    return convert(model, folder / "out", plugins=folder / "wrong.py", kernels=False, html=True).output


def write_view(folder, nodes, log=None, check=None, name="model"):
    model, check = Model(Graph([], nodes, []), [], name), check or CheckResult(Verdict.NOT_CHECKED, name)
    write_conversion(folder / "report.html", model_view(model, log or FusionLog(), check, Invocation(name, name, {})))
    return folder


def write_scopes(folder, names):
    """A model with a node in each scope, of which every other one was fused and the rest refused."""
    nodes = [Node("Relu", [], [Value(name)], {}, name=name, scope=(name,)) for name in names]
    old, new = ((NodeRecord(age, names[0], (names[0],), ("out",)),) for age in ("old", "new"))
    fusions = [Fusion(name, f"/{name}", "gelu", "fused", {name: name}, old, new, 0.0) for name in names[::2]]
    refusals = [Refusal("gelu", f"/{name}", "probe", name, name) for name in names[1::2]]
    blocks = [BlockError(name, "Relu", f"/{name}", 1e-7, index * 1e-8, 1e-5) for index, name in enumerate(names)]
    check = CheckResult(Verdict.NOT_CHECKED, names[0], localisation=Localisation(blocks=blocks))
    return write_view(folder, nodes, FusionLog(fusions, refusals), check, names[0])


def found(page, query):
    page.get_by_label("Find a scope").fill(query)
    return page.locator(".row .name").all_inner_texts()


def selected(page):
    return page.locator(".detail h2").inner_text()


def boxes(locator):
    return locator.evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")


def is_inside(inner, outer):
    starts, ends = ("left", "top"), ("right", "bottom")
    return all(inner[side] >= outer[side] - 1 for side in starts) and all(inner[s] <= outer[s] + 1 for s in ends)


def test_search_finds_scopes_by_words_ops_and_names_of_nodes(faulty, transformer, visit):
    page = visit(faulty)
    layer = ["/net/layer.3", "/net/layer.3/shift", "/net/layer.3/act"]
    assert found(page, "layer 3") == found(page, " Layer3") == found(page, "layer_3") == layer
    assert (
        found(page, "layer 3 softmax") == found(page, "act 3") == found(page, "/net/layer.3/act/Softmax") == layer[2:]
    )
    assert found(page, "matmul") == ["/head"] and "holds MatMul" in page.locator(".row").inner_text()
    assert found(page, "layer 30") == found(page, "(") == [] and page.get_by_role("status").inner_text().startswith("0")
    page = visit(transformer)
    assert found(page, "Erf") == [f"/encoder/layer.{n}/mlp/act" for n in (0, 1)]
    assert found(page, "Softmax 0")[0] == ATTENTION and "held Softmax" in page.locator(".row").first.inner_text()
    assert len(found(page, "LayerNorm")) == 5


@pytest.mark.parametrize("width", [1280, 400])
def test_both_drawings_of_attention_are_whole_and_legible(transformer, visit, width):
    page = settle(visit(transformer, f"scope={ATTENTION}", width))
    before, after = page.locator(".drawing").all()
    for side, op in ((before, "Softmax"), (after, "attention")):
        (frame,), labels = boxes(side.locator(".frame")), side.locator("text").all_text_contents()
        assert op in labels and "…" not in "".join(labels)
        for shape, text in zip(boxes(side.locator("rect")), boxes(side.locator("text")), strict=True):
            assert is_inside(shape, frame) and is_inside(text, shape) and text["height"] >= 10


def test_a_drawing_zooms_and_gives_full_names_on_demand(transformer, visit):
    page = settle(visit(transformer, f"scope={ATTENTION}"))
    before = page.locator(".drawing").first
    (fitted,) = boxes(before.locator("svg"))
    before.get_by_label("Zoom in").click()
    assert boxes(before.locator("svg"))[0]["width"] == pytest.approx(fitted["width"] * 1.25, abs=2)
    before.get_by_text("Fit").click()
    assert boxes(before.locator("svg"))[0]["width"] == fitted["width"]
    before.get_by_role("img", name="Softmax", exact=True).click()
    assert "/encoder/layer.0/attention/Softmax" in before.locator(".readout").inner_text()
    page.get_by_label("Full names").check()
    assert "/encoder/layer.0/attention/Softmax" in before.locator("text").all_text_contents()


def test_a_block_of_200_nodes_is_drawn_legibly_and_without_overlap(tmp_path, visit):
    random, values, nodes = np.random.default_rng(0), [Value("x")], []
    for index in range(200):
        inputs = [values[-1 - back % len(values)] for back in random.integers(0, 8, 2)]
        values.append(Value(f"v{index}"))
        nodes.append(Node("Add", inputs, values[-1:], {}, name=f"n{index}", scope=("block",)))
    page = settle(visit(write_view(tmp_path, nodes), "scope=/block"))
    shapes = boxes(page.locator(".vertex:not(.value) rect"))
    assert len(shapes) == 200 and min(text["height"] for text in boxes(page.locator(".vertex text"))) >= 9
    apart = (("right", "left"), ("bottom", "top"))
    assert all(
        any(a[end] <= b[start] or b[end] <= a[start] for end, start in apart) for a, b in combinations(shapes, 2)
    )
    page.get_by_text("Fit").click()
    assert is_inside(*boxes(page.locator(".frame svg")), *boxes(page.locator(".frame")))


def test_a_disabled_pass_is_named_with_the_command_that_fuses_the_scope(transformer, visit, tmp_path):
    detail = visit(transformer, "scope=/encoder/layer.1/mlp/act").locator(".detail")
    assert fact(detail, "to do").inner_text() == "leave out that --disable"
    assert fact(detail, "found").inner_text().startswith("--disable gelu.")
    explained = paste(fact(detail, "look closer").locator("code").inner_text())
    assert fact(detail, "found").inner_text().partition("it is ")[2] in explained.text.partition("Refused")[0]
    assert "5 nodes -> gelu" in explained.text
    command = fact(detail, "convert with it").locator("code").inner_text()
    assert "hlir.gelu" in paste(f"{command} -o {tmp_path / 'again'}").text


@pytest.mark.parametrize(("scope", "why"), [("up", "a wide one"), ("down", "none")])
def test_a_pass_that_declines_gives_its_reason_as_explain_does(transformer, visit, scope, why):
    finding = visit(transformer, f"scope=/encoder/layer.0/mlp/{scope}").locator(".detail .finding")
    said = {label: fact(finding, label).inner_text() for label in ("stage", "expected", "found", "to do")}
    assert (said["stage"], said["found"]) == ("declined", why)
    explained = paste(fact(finding, "look closer").locator("code").inner_text()).text
    assert "\n".join(f"      {label + ':':10}{text}" for label, text in said.items()) in explained
    assert "@register_scope_fusion_pass" in paste(fact(finding, "start a pass").locator("code").inner_text()).text


def test_the_selection_survives_a_reload_going_back_and_being_sent(transformer, visit):
    page = visit(transformer)
    found(page, "norm")
    page.get_by_text("/embeddings/norm", exact=True).click()
    page.get_by_label("Size").select_option("weights")
    sent = page.url
    page.get_by_text("/encoder/layer.1/mlp_norm", exact=True).click()
    page.reload()
    assert selected(page) == "/encoder/layer.1/mlp_norm"
    page.go_back()
    assert selected(page) == "/embeddings/norm"
    page = settle(visit(transformer, sent.partition("#")[2]))
    assert selected(page) == page.locator("[aria-selected=true] .name").inner_text() == "/embeddings/norm"
    assert (page.get_by_label("Find a scope").input_value(), page.get_by_label("Size").input_value()) == (
        "norm",
        "weights",
    )
    assert page.evaluate("scrollY") > 0 and 0 <= boxes(page.locator(".detail h2"))[0]["top"] < 450
    page = visit(transformer, "scope=/embeddings/gone&size=constructor&zoom=%")
    assert selected(page) == "/embeddings" and "no scope /embeddings/gone" in page.locator(".detail").inner_text()


@pytest.mark.parametrize(("command", "flags"), [("convert", "--atol 1e-12 --rtol 1e-12"), ("check", "--rtol 1e-12")])
def test_the_advised_tolerance_passes(tmp_path, visit, command, flags):
    text = "g (float[4, 64] x) => (float[4, 64] y) { e = Exp(x) s = ReduceSum(e, last) y = Div(e, s) }"
    model = save_model(tmp_path, text, weights={"last": [1]})
    assert cli(model, "-o", tmp_path / "out", "--emit", "onnx", "--no-check").status == 0
    folder = [tmp_path / "out"] if command == "check" else ["-o", tmp_path / "out", "--emit", "onnx"]
    failed = cli(command, model, *folder, "--html", *flags.split())
    assert failed.status == 1
    advice = visit(tmp_path / ("out" if command == "check" else "out.failed")).locator(".next code").inner_text()
    assert advice.startswith(f"convert-model {command} ") and paste(advice).status == 0
    advised = failed.text.partition(", if that is close enough")[0].split()[-2:]
    assert cli("check", model, tmp_path / "out", *flags.split(), *advised).status == 0


def test_the_advised_way_round_a_fault_passes(faulty, visit, tmp_path):
    command = visit(faulty).locator(".next code").inner_text()
    assert "Check passed" in paste(f"{command} -o {tmp_path / 'again'}").text


def test_the_report_names_its_source_and_versions_and_its_command_repeats_the_run(transformer, visit, tmp_path):
    run = visit(transformer).locator(".origin")
    assert fact(run, "source").inner_text() == str(EXAMPLE)
    assert hashlib.sha256(EXAMPLE.read_bytes()).hexdigest() in fact(run, "SHA-256").inner_text()
    versions = fact(run, "versions").inner_text()
    assert f"ScopeFuse {__version__}" in versions and f"onnxruntime {onnxruntime.__version__}" in versions
    command = fact(run, "to repeat it").locator("code").inner_text()
    assert str(transformer) in shlex.split(command) and paste(f"{command} -o {tmp_path / 'again'}").status == 0
    first, again = (json.loads((folder / "report.json").read_text()) for folder in (transformer, tmp_path / "again"))
    assert all(first[key] == again[key] for key in ("settings", "emit", "fusions", "refusals", "check"))


def test_the_keyboard_reaches_everything(faulty, visit):
    page = settle(visit(faulty))
    press = page.keyboard.press
    page.evaluate("addEventListener('focusin', ({ target }) => (window.reached ??= new Set()).add(target))")
    controls = "a, button:enabled, input, select, summary, [role=slider], [role=treeitem], .vertex"
    for _ in range(45):
        press("Tab")
    unreached = """(all) => all.filter((each) => each.checkVisibility() && !reached.has(each))
        .filter((each) => ![...reached].some((stop) => each.closest(".tree, .chart, svg")?.contains(stop)))
        .map((each) => each.outerHTML)"""
    assert page.locator(controls).evaluate_all(unreached) == []

    page.get_by_label("Find a scope").focus()
    for key in "ArrowDown End Enter".split():
        press(key)
    assert selected(page) == "/head"
    for key in "Home ArrowRight ArrowRight ArrowRight ArrowRight ArrowDown Space".split():
        press(key)
    assert selected(page) == "/net/layer.0/act"
    settle(page).locator(".vertex[tabindex='0']").first.focus()
    press("ArrowDown")
    assert "/net/layer.0/act/Softmax" in page.locator(".drawing .readout").first.inner_text()
    page.locator(".bar").first.focus()
    for key in "ArrowDown ArrowDown ArrowRight Enter".split():
        press(key)
    assert selected(page) == "/net/layer.3"
    page.get_by_role("slider").focus()
    for key in "Home ArrowRight ArrowRight ArrowRight Enter".split():
        press(key)
    assert selected(page) == "/net/layer.1/shift" == page.locator(":focus").inner_text()


def test_nothing_overflows_a_window_of_400_pixels(faulty, transformer, visit):
    for folder, place in ((faulty, ""), (transformer, "scope=/encoder/layer.0/mlp/act")):
        page = visit(folder, place, 400)
        page.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
        assert settle(page).evaluate(OVERFLOWING) == []
    page.get_by_role("treeitem", name="embeddings").click()
    assert selected(page) == "/embeddings" and 0 <= boxes(page.locator(".detail h2"))[0]["top"] < 450


def test_axe_finds_nothing_serious_in_light_or_dark(faulty, visit):
    assert serious_violations(visit(faulty)) == []


def test_the_flame_chart_folds_equal_layers_and_marks_the_odd_one(faulty, visit):
    page = settle(visit(faulty))

    def share(label):
        (bar,), (chart,) = boxes(page.locator(".bar").get_by_text(label, exact=True)), boxes(page.locator(".chart"))
        return bar["width"] / chart["width"]

    assert share("layer.0–2,4–13 ×13") == pytest.approx(39 / 44, abs=0.002)
    assert page.locator(".bar.odd").all_inner_texts() == ["≠ layer.3"]
    page.locator(".bar.odd").click()
    assert "faults: 1, not 0" in fact(page, "differs from").inner_text()
    page.get_by_label("Size").select_option("weights")
    assert share("head") == pytest.approx(3200 / (3200 + 64), abs=0.002)
    page.get_by_label("Colour").select_option("type")
    assert page.locator(".bar").first.get_attribute("aria-label").endswith("3.26 kB, 98% float16, 1.96% float32")
    page.get_by_text("Zoom to selection").click()
    page.get_by_label("Size").select_option("nodes")
    assert share("shift") == pytest.approx(1 / 3, abs=0.002)


def test_numbers_anywhere_in_a_name_fold_and_what_every_block_has_is_not_odd(tmp_path, visit):
    def node(block, step, op):
        return Node(op, [], [Value()], {}, name=f"{block}{step}{op}", scope=(f"block{block}_main", f"conv.{step}"))

    steps = [(0, "Conv"), (0, "Relu"), (1, "Conv"), (1, "Relu"), (2, "Conv")]
    nodes = [node(block, *step) for block in range(4) for step in steps] + [node(2, 2, "Tanh")]
    page = settle(visit(write_view(tmp_path, nodes)))
    assert page.locator(".bar").all_inner_texts()[1:5] == [
        "block0–1,3_main ×3",
        "conv.0–1 ×2",
        "conv.2",
        "≠ block2_main",
    ]


def test_a_refused_block_without_a_scope_of_its_own_is_drawn(tmp_path, visit):
    model = save_model(tmp_path, "g (float[4] x) => (y) { s = Sigmoid(x) a = Mul(x, s) y = Neg(a) }")
    options = {"emit": "onnx", "disable": "silu", "check": False, "html": True}
    page = settle(visit(convert(model.read_bytes(), tmp_path / "out", **options).output))
    assert "It lacks the model" in fact(page, "to repeat it").inner_text()
    assert page.locator(".vertex:not(.value) text").all_text_contents() == ["Sigmoid", "Mul"]
    assert page.locator(".bar[aria-current=true]").inner_text() == "silu"


def test_a_disabled_family_is_named_and_its_block_drawn_across_scopes(tmp_path, visit):
    text = (
        'g (float[2, 4] x) => (y) { ["/a/up/M"] u = MatMul(x, w) ["/a/act/G"] g = Gelu(u) ["/b/M"] y = MatMul(g, v) }'
    )
    weights = {"w": np.eye(4, 8, dtype=np.float32), "v": np.eye(8, 4, dtype=np.float32)}
    options = {"emit": "onnx", "enable": "transformer_layer", "disable": "layers", "check": False, "html": True}
    page = visit(convert(save_model(tmp_path, text, 20, weights), tmp_path / "out", **options).output)
    assert fact(page, "found").inner_text().startswith("--disable layers.")
    assert "--disable" not in fact(page, "convert with it").inner_text()
    after = page.locator(".drawing").last
    assert after.locator(".vertex:not(.value) text").all_text_contents() == ["MatMul", "gelu", "MatMul"]


def test_a_fault_shows_where_its_error_lies_and_both_distributions(faulty, visit):
    page = settle(visit(faulty))
    assert selected(page) == "/net/layer.3/shift" and page.locator(".plot circle.faulty").count() == 1
    fault = page.locator(".faults")
    assert [fact(fault, f"axis {axis}").inner_text() for axis in (0, 1)] == ["only 1 of 2", "only 12–15 of 16"]
    (plane,) = boxes(heat := fault.locator(".plane"))
    heat.hover(position={"x": plane["width"] - 2, "y": plane["height"] - 2})
    assert fault.locator(".readout").inner_text() == "axis 0, index 1; axis 1, index 15: error up to 5.0e+0"
    reference, converted = map(float, fault.locator('dt:text-is("mean") + dd').all_inner_texts())
    left, right = boxes(fault.locator(".histogram"))
    assert converted - reference == pytest.approx(5 * 4 / 32, abs=0.002) and left["top"] == right["top"]


def test_names_stay_text(tmp_path, visit):
    page = visit(write_scopes(tmp_path, [f"{MARKUP}2", MARKUP, "\udc80", "__proto__", "a&scope=#%"]))
    assert page.title().startswith(MARKUP) and page.locator("h1").inner_text().startswith(MARKUP)
    assert fact(page.locator(".detail"), "found").inner_text() == MARKUP
    assert shlex.split(fact(page, "look closer").locator("code").inner_text())[-1] == f"/{MARKUP}"
    for index in range(1, 6):
        page.get_by_role("treeitem").nth(index).click()
        assert page.get_by_role("treeitem").nth(index).get_attribute("aria-selected") == "true"
        assert page.locator("img").count() == 0


def test_ten_thousand_scopes_make_few_elements_and_can_all_be_reached(tmp_path, visit):
    page = settle(visit(write_scopes(tmp_path, [f"block{index}" for index in range(10_000)]), "scope=/block9001"))
    assert page.locator("*").count() < 4000 and page.locator("[aria-selected=true] .name").inner_text() == "block9001"
    page.get_by_role("treeitem", name="Show more").last.click()
    assert page.locator(":focus .name").inner_text() == "block9200"
    assert found(page, "block9998") == ["/block9998"]
    page.keyboard.press("Enter")
    assert "by the pass block9998" in page.locator(".detail").inner_text()
