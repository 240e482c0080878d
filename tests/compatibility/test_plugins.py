"""Plugins that were written against a release."""

from pathlib import Path

from converter import convert
from tests import quantised_models
from tests.support import cli


def test_a_template_that_counts_the_nodes_of_a_4_bit_layer_still_fuses(tmp_path):
    model, feeds = quantised_models.n_bits(tmp_path, depth=1024, outputs=520)
    conversion = convert(model, tmp_path / "out", plugins=Path(__file__).with_name("int4_plugin.py"), inputs=feeds)
    assert (conversion.fusion_counts, conversion.check.verdict) == ({"dense": 1}, "passed")


def test_it_still_fuses_behind_a_plugin_that_waits_for_the_quantised_passes(tmp_path):
    model, feeds = quantised_models.n_bits(tmp_path, depth=1024, outputs=520)
    status, text = cli("scopes", model, "--template", "dense")
    (new := tmp_path / "new.py").write_text(text.replace("group_dense", "group_new"))
    old = Path(__file__).with_name("int4_plugin.py")

    assert (status, 'after = "quantized"' in text) == (0, True)
    assert convert(model, tmp_path / "both", plugins=[new, old], check=False).fusion_counts == {"dense": 1}
    alone = convert(model, tmp_path / "alone", plugins=new, inputs=feeds)
    assert (alone.fusion_counts, alone.check.verdict) == ({"block_quantized_matmul": 1, "dense": 1}, "passed")
