"""One step of an LSTM and of a GRU, on [batch, width] matrices."""

from converter.fused.operands import cast_like, widened
from converter.graph import Value, fused_op, op


def _gates(x: Value, weights: Value, bias: Value | None, count: int) -> list[Value]:
    product = x @ cast_like(weights, x)
    total = product if bias is None else product + cast_like(bias, x)
    return op.Split(total, axis=1, num_outputs=count, outputs=count)


@fused_op
def lstm_cell(
    x: Value,
    hidden: Value,
    cell: Value,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value | None = None,
    *,
    cell_clip: float = 0.0,
) -> list[Value]:
    """The next hidden state and the next cell state.

    The columns of `x @ kernel + hidden @ recurrent_kernel + bias` are the input, forget, candidate and output gates,
    in this order. The new cell state is clipped to ±`cell_clip`, unless that is 0.
    """
    wide = widened(x)
    parts = zip(_gates(wide, kernel, bias, 4), _gates(cast_like(hidden, wide), recurrent_kernel, None, 4), strict=True)
    into, forget, candidate, out = (given + recurrent for given, recurrent in parts)
    state = op.Sigmoid(forget) * cast_like(cell, wide) + op.Sigmoid(into) * op.Tanh(candidate)
    if cell_clip:
        state = op.Clip(state, -cell_clip, cell_clip)
    return [cast_like(op.Sigmoid(out) * op.Tanh(state), x), cast_like(state, x)]


@fused_op
def gru_cell(
    x: Value,
    hidden: Value,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    *,
    reset_after: bool,
) -> Value:
    """The next hidden state, `update * hidden + (1 - update) * candidate`.

    The columns of the kernels and biases are the update gate, the reset gate and the candidate, in this order. The
    reset gate scales the candidate's recurrent product and bias if `reset_after`, else the state that goes into it.
    """
    wide = widened(x)
    state = cast_like(hidden, wide)
    given, recurrent = _gates(wide, kernel, bias, 3), _gates(state, recurrent_kernel, recurrent_bias, 3)
    update, reset = op.Sigmoid(given[0] + recurrent[0]), op.Sigmoid(given[1] + recurrent[1])
    if reset_after:
        remembered = reset * recurrent[2]
    else:
        own_weights = op.Split(recurrent_kernel, axis=1, num_outputs=3, outputs=3)[2]
        remembered = (reset * state) @ cast_like(own_weights, wide)
        if recurrent_bias is not None:
            remembered += cast_like(op.Split(recurrent_bias, axis=0, num_outputs=3, outputs=3)[2], wide)
    return cast_like(update * state + (1 - update) * op.Tanh(given[2] + remembered), x)
