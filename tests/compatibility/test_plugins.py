"""Plugins that were written against a release."""

from pathlib import Path

from converter import convert
from tests import quantised_models


def test_a_template_that_counts_the_nodes_of_a_4_bit_layer_still_fuses(tmp_path):
    model, feeds = quantised_models.n_bits(tmp_path, depth=1024, outputs=520)
    conversion = convert(model, tmp_path / "out", plugins=Path(__file__).with_name("int4_plugin.py"), inputs=feeds)
    assert (conversion.fusion_counts, conversion.check.verdict) == ({"dense": 1}, "passed")
