"""The LSTM and GRU cells that TensorFlow has as single ops."""

from functools import partial

from converter.frontend.tensorflow.operands import entries, like, scalar
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, constant, op
from converter.graph.control_flow import loop

_LSTM_OUTPUTS = "i cs f o ci co h"


def _lstm_step(
    gate_order: str,
    x: Value,
    cell: Value,
    hidden: Value,
    weights: Value,
    peep_input: Value,
    peep_forget: Value,
    peep_output: Value,
    bias: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    parts = op.Split(op.Concat(x, hidden, axis=1) @ weights + bias, axis=1, num_outputs=4, outputs=4)
    gates = dict(zip(gate_order, parts, strict=True))
    into = op.Sigmoid(gates["i"] + cell * peep_input if use_peephole else gates["i"])
    forget = gates["f"] + forget_bias if forget_bias else gates["f"]
    forget = op.Sigmoid(forget + cell * peep_forget if use_peephole else forget)
    candidate = op.Tanh(gates["c"])
    cell = candidate * into + cell * forget
    if cell_clip > 0:
        cell = op.Clip(cell, -cell_clip, cell_clip)
    out = op.Sigmoid(gates["o"] + cell * peep_output if use_peephole else gates["o"])
    squashed = op.Tanh(cell)
    return [into, cell, forget, out, candidate, squashed, squashed * out]


def _lstm_sequence(
    gate_order: str,
    length: Value,
    x: Value,
    cell: Value,
    hidden: Value,
    *weights: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    """Steps from `length` on give zeros."""
    step = partial(_lstm_step, gate_order, forget_bias=forget_bias, cell_clip=cell_clip, use_peephole=use_peephole)
    (limit,) = entries(length)

    def body(time: Value, condition: Value, cell: Value, hidden: Value) -> list[Value]:
        results = step(op.Gather(x, time), cell, hidden, *weights)
        if limit != x.known_shape[0]:
            results = [op.Where(time < scalar(limit), result, like(result, 0)) for result in results]
        return [condition, results[1], results[-1], *results]

    return loop(scalar(x.known_shape[0]), constant(True), [cell, hidden], body)[2:]


imports("LSTMBlockCell", outputs=_LSTM_OUTPUTS)(partial(_lstm_step, "icfo"))
imports("BlockLSTM", outputs=_LSTM_OUTPUTS)(partial(_lstm_sequence, "icfo"))
imports("BlockLSTMV2", outputs=_LSTM_OUTPUTS)(partial(_lstm_sequence, "ifco", forget_bias=0.0, cell_clip=0.0))


@imports("GRUBlockCell", outputs="r u c h")
def gru_step(
    x: Value, hidden: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    gates = op.Sigmoid(op.Concat(x, hidden, axis=1) @ gate_weights + gate_bias)
    reset, update = op.Split(gates, axis=1, num_outputs=2, outputs=2)
    candidate = op.Tanh(op.Concat(x, reset * hidden, axis=1) @ weights + bias)
    return [reset, update, candidate, update * hidden + (1 - update) * candidate]
