"""Layer normalisation."""

from functools import partial

from converter.scope import register_scope_fusion_pass
from fusion_patterns._framing import STANDARDISING, standardisations
from fusion_patterns._rewrite import FromAnchors, RewritePass


@register_scope_fusion_pass()
class LayerNorm(RewritePass):
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias  ->  hlir.layer_norm(x, scale, bias)"""

    recovery = FromAnchors("layer_norm", STANDARDISING, partial(standardisations, "layer_norm"))
