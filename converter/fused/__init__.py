"""The built-in fused ops. Each function here is the one definition of the composite `hlir.<its name>`."""

from converter.fused.activations import gelu, hard_swish, log_softmax, mish, silu, softmax
from converter.fused.attention_layer import multi_head_attention
from converter.fused.experts import moe
from converter.fused.feed_forward import gated_mlp, mlp, squeeze_excite
from converter.fused.norms import group_norm, l2_norm, layer_norm, rms_norm
from converter.fused.quantized import (
    block_quantized_matmul,
    dynamic_quantize,
    dynamic_quantized_matmul,
    quantized_conv,
    quantized_embedding,
    quantized_matmul,
)
from converter.fused.recurrent import gru_cell, lstm_cell
from converter.fused.transformer import attention, rotary_embedding

__all__ = [
    "attention",
    "block_quantized_matmul",
    "dynamic_quantize",
    "dynamic_quantized_matmul",
    "gated_mlp",
    "gelu",
    "group_norm",
    "gru_cell",
    "hard_swish",
    "l2_norm",
    "layer_norm",
    "log_softmax",
    "lstm_cell",
    "mish",
    "mlp",
    "moe",
    "multi_head_attention",
    "quantized_conv",
    "quantized_embedding",
    "quantized_matmul",
    "rms_norm",
    "rotary_embedding",
    "silu",
    "softmax",
    "squeeze_excite",
]
__members__: dict[str, str] = {}

LAYERS = (gated_mlp, mlp, moe, multi_head_attention, squeeze_excite)
"""The ops that hold weight matrices. Plugins have long used their names, so a name alone never means one of them."""
OPT_IN = (*LAYERS, gru_cell, lstm_cell)
"""Those whose passes are off by default."""
QUANTIZED = (
    block_quantized_matmul,
    dynamic_quantize,
    dynamic_quantized_matmul,
    quantized_conv,
    quantized_embedding,
    quantized_matmul,
)
"""Those with quantised weights. Their names too were free for plugins, and stay so."""
