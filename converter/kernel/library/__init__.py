"""The kernels of built-in fused ops. Each takes only the uses where it is measured to beat XLA's own code."""

from converter.kernel.library.attention import attention

BUILT_IN = (attention,)
