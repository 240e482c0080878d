"""The built-in fused ops. Each function here is the one definition of the composite `hlir.<its name>`."""

from converter.fused.activations import gelu, hard_swish, log_softmax, mish, silu, softmax
from converter.fused.norms import group_norm, l2_norm, layer_norm, rms_norm
from converter.fused.recurrent import gru_cell, lstm_cell
from converter.fused.transformer import attention, rotary_embedding

__all__ = [
    "attention",
    "gelu",
    "group_norm",
    "gru_cell",
    "hard_swish",
    "l2_norm",
    "layer_norm",
    "log_softmax",
    "lstm_cell",
    "mish",
    "rms_norm",
    "rotary_embedding",
    "silu",
    "softmax",
]
__members__: dict[str, str] = {}
