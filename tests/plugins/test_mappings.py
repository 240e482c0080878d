"""Mappings: the one of the tutorial, and what becomes of a wrong one."""

import re

import pytest

import converter
from converter import fused
from converter.errors import InvalidOptionError
from converter.mapping import CompositeMapping, composite, register_mapping
from tests.single_op import normal
from tests.support import ROOT, cli, save_model

ACME = re.search(r"# acme\.py\n(.*?)```", (ROOT / "docs/plugins.md").read_text(encoding="utf-8"), re.DOTALL)[1]
MODEL = "g (float[n, 24] x) => (float[n, 24] y) { a = RMSNormalization(x, scale) b = Gelu(a) y = Softmax(b) }"


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, MODEL, opset=23, weights={"scale": normal(24)})


def mapped(model, code):
    (plugin := model.with_name("acme.py")).write_text(code)
    done = converter.convert(model, model.with_name("out"), plugins=plugin, mapping="acme")
    assert done.check.verdict == "passed"
    return done.details, re.findall(
        r'stablehlo.composite "(.*?)".*?= \{(.*?)\}', (done.output / "model.mlir").read_text()
    )


def test_the_tutorial_maps_one_composite_keeps_one_and_spells_out_the_rest(model):
    details, composites = mapped(model, ACME)
    assert details == {"mapped to acme": {"acme.norm": 1}}
    assert [name for name, _ in composites] == ["acme.norm", "hlir.gelu"]
    assert re.fullmatch(r"eps = \S+ : f32", composites[0][1])


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [("scale - 1", "scale", "expected"), ("scale is None or", "scale is not None or", "does not fit")],
)
def test_a_mapping_that_differs_or_does_not_fit_is_not_used(model, right, wrong, reason):
    details, composites = mapped(model, ACME.replace(right, wrong))
    assert [name for name, _ in composites] == ["hlir.gelu"]
    assert reason in next(iter(details["not mapped to acme"]))


def test_a_mapping_may_only_choose_what_stays_whole(model):
    @register_mapping("few")
    class Few(CompositeMapping):
        keep = ("hlir.softmax",)

    done = converter.convert(model, model.with_name("out"), plugins=Few, mapping="few", check=False)
    assert re.findall(r'composite "(.*?)"', (done.output / "model.mlir").read_text()) == ["hlir.softmax"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--mapping", "literl"], "Did you mean 'litert'"), (["--mapping", "litert", "--emit", "onnx"], "odml.rms_norm")],
)
def test_bad_usage_is_named(model, flags, said):
    ran = cli(model, "-o", model.with_name("out"), *flags)
    assert ran.status == 2 and said in ran.text


@pytest.mark.parametrize("name", ["norm", "hlir.norm", "acme.", None])
def test_a_composite_needs_the_namespace_of_its_back_end(name):
    with pytest.raises(InvalidOptionError, match="namespace"):
        composite(name)


def test_a_method_gets_only_the_attributes_that_it_names(model):
    @register_mapping("exact")
    class Exact(CompositeMapping):
        def gelu(self, x):
            return composite("acme.gelu")(lambda x: fused.gelu.function(x, approximate="none"))(x)

    done = converter.convert(model, model.with_name("out"), plugins=Exact, mapping="exact", check=False)
    assert done.details == {"mapped to exact": {"acme.gelu": 1}}
