"""Softmax, where it is no part of an attention."""

from functools import partial

from converter.scope import register_scope_fusion_pass
from fusion_patterns._exponentials import softmax_rewrites
from fusion_patterns._rewrite import FromAnchors, RewritePass


@register_scope_fusion_pass()
class Softmax(RewritePass):
    """exp(x - max(x)) / sum(exp(x - max(x)))  ->  hlir.softmax(x)"""

    recovery = FromAnchors("softmax", ("Exp", "Softmax"), partial(softmax_rewrites, logarithm=False))
