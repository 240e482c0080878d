"""Log-softmax. The logarithm of a softmax is not one: it is -inf where a weight underflows."""

from functools import partial

from converter.scope import register_scope_fusion_pass
from fusion_patterns._exponentials import softmax_rewrites
from fusion_patterns._rewrite import FromAnchors, RewritePass


@register_scope_fusion_pass()
class LogSoftmax(RewritePass):
    """x - log(sum(exp(x)))  ->  hlir.log_softmax(x)"""

    after = "softmax"
    recovery = FromAnchors(
        "log_softmax", ("Exp", "ReduceLogSumExp", "LogSoftmax"), partial(softmax_rewrites, logarithm=True)
    )
