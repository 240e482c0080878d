"""LSTM, GRU and RNN as a Scan over time. The inputs of all steps are projected in one product beforehand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.fused.operands import plus, widened
from converter.graph import Value, control_flow, is_float, op
from converter.lowering.expansion import expands

Activation = Callable[[Value], Value]
Product = Callable[[int, int, Value, Value], Value]
"""`x @ weights`, given the port of the weights, the index of the direction, `x` and the weights."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda x: op.Relu(x), ()),
    "tanh": (lambda x: op.Tanh(x), ()),
    "sigmoid": (lambda x: op.Sigmoid(x), ()),
    "softsign": (lambda x: op.Softsign(x), ()),
    "softplus": (lambda x: op.Softplus(x), ()),
    "affine": (lambda a, b, x: x * a + b, (1.0, 0.0)),
    "scaledtanh": (lambda a, b, x: op.Tanh(x * b) * a, (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: op.HardSigmoid(x, alpha=a, beta=b), (0.2, 0.5)),
    "leakyrelu": (lambda a, x: op.LeakyRelu(x, alpha=a), (0.01,)),
    "thresholdedrelu": (lambda a, x: op.ThresholdedRelu(x, alpha=a), (1.0,)),
    "elu": (lambda a, x: op.Elu(x, alpha=a), (1.0,)),
}
"""Each with the defaults of the parameters that it takes from `activation_alpha` and `activation_beta`."""


class Cell(NamedTuple):
    """What one direction's step needs. `weights` is [hidden, gates * hidden], and `bias` is the recurrent one."""

    direction: int
    weights: Value
    bias: Value | None
    activations: Sequence[Activation]
    clip: float | None
    product: Product

    def recurrence(self, h: Value) -> Value:
        return plus(self.product(2, self.direction, h, self.weights), self.bias)

    def gate(self, activation: int, x: Value) -> Value:
        return self.activations[activation](x if self.clip is None else op.Clip(x, -self.clip, self.clip))


def _parts(x: Value, count: int) -> list[Value]:
    return op.Split(x, axis=-1, num_outputs=count, outputs=count)


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    supplies, found = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedOpError(f"its activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        found.append(partial(function, *map(next, supplies, defaults)))
    return list(found)


def _recur(
    step: Callable[..., list[Value]],
    usual_activations: Sequence[str],
    operands: Sequence[Value | None],
    *,
    direction: str,
    layout: int,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    product: Product = lambda port, direction, x, weights: x @ weights,
) -> list[Value]:
    """`step(cell, projected input, *states)` gives the next states, of which the first is the output."""
    source, input_weights, weights, biases, lengths, *initial = operands
    assert source and input_weights and weights
    reversals = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}.get(direction, [])
    count = len(usual_activations)
    functions = _activations(activations or [*usual_activations] * 2, activation_alpha, activation_beta)
    stored = weights.known_shape[0]
    if (
        not reversals
        or (isinstance(stored, int) and stored != len(reversals))
        or len(functions) < count * len(reversals)
    ):
        raise InvalidProgramError(f"its weights or activations do not fit the direction {direction!r}")

    def time_major(value: Value) -> Value:
        return op.Transpose(widened(value), perm=(1, 0, 2)) if layout else widened(value)

    x = time_major(source)
    (steps, batch, _), hidden = x.known_shape, weights.known_shape[2]
    zeros = op.Expand(np.zeros((), x.dtype), [batch, hidden])
    limits = lengths and op.Unsqueeze(op.Cast(lengths, to=np.int64), [1])

    def advance(cell: Cell, *arguments: Value) -> list[Value]:
        *states, projected, time = arguments
        new = step(cell, projected, *states)
        if limits is None:
            return [*new, new[0]]
        return [*map(partial(op.Where, time < limits), new, states), op.Where(time < limits, new[0], 0)]

    matrices = [widened(both) if is_float(both.dtype) else both for both in (input_weights, weights)]
    runs = []
    for index, reverse in enumerate(reversals):
        w, r = (op.Transpose(op.Gather(both, index), perm=(1, 0)) for both in matrices)
        w_bias, r_bias = _parts(op.Gather(widened(biases), index), 2) if biases else (None, None)
        *final, y = control_flow.scan(
            [op.Gather(time_major(state), index) if state else zeros for state in initial],
            [plus(product(1, index, x, w), w_bias), op.Range(0, steps, 1)],
            partial(advance, Cell(index, r, r_bias, functions[index * count :], clip, product)),
            scan_input_directions=(reverse, reverse),
            scan_output_directions=(reverse,),
        )
        # onnxruntime gives zeros, not the initial state, for an empty sequence.
        runs.append([y, *(op.Where(limits > 0, state, 0) if limits else state for state in final)])

    def joined(values: Sequence[Value], axis: int) -> Value:
        return op.CastLike(op.Concat(*(op.Unsqueeze(value, [axis]) for value in values), axis=axis), source)

    outputs, *states = zip(*runs, strict=True)
    y = joined(outputs, 1)
    return [op.Transpose(y, perm=(2, 0, 1, 3)) if layout else y, *(joined(state, layout) for state in states)]


@expands("RNN")
def rnn(*inputs: Value | None, **attrs: Any) -> list[Value]:
    def step(cell: Cell, x: Value, h: Value) -> list[Value]:
        return [cell.gate(0, x + cell.recurrence(h))]

    return _recur(step, ["tanh"], [*inputs, *[None] * 3][:6], **attrs)


@expands("GRU")
def gru(*inputs: Value | None, linear_before_reset: int, **attrs: Any) -> list[Value]:
    def step(cell: Cell, x: Value, h: Value) -> list[Value]:
        x_update, x_reset, x_new = _parts(x, 3)
        h_update, h_reset, h_new = _parts(cell.recurrence(h), 3)
        update, reset = cell.gate(0, x_update + h_update), cell.gate(0, x_reset + h_reset)
        if linear_before_reset:
            h_new = reset * h_new
        else:
            h_new = plus((reset * h) @ _parts(cell.weights, 3)[2], cell.bias and _parts(cell.bias, 3)[2])
        return [(1 - update) * cell.gate(1, x_new + h_new) + update * h]

    return _recur(step, ["sigmoid", "tanh"], [*inputs, *[None] * 3][:6], **attrs)


@expands("LSTM")
def lstm(*inputs: Value | None, input_forget: int, **attrs: Any) -> list[Value]:
    *operands, peepholes = [*inputs, *[None] * 5][:8]

    def step(cell: Cell, x: Value, h: Value, c: Value) -> list[Value]:
        def gate(index: int, state: Value) -> Value:
            if peepholes is None:
                return cell.gate(0, sums[index])
            return cell.gate(0, sums[index] + _parts(op.Gather(widened(peepholes), cell.direction), 3)[index] * state)

        # ONNX orders the gates as input, output, forget, cell.
        sums = _parts(x + cell.recurrence(h), 4)
        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * cell.gate(1, sums[3])
        return [gate(1, c) * cell.activations[2](c), c]

    return _recur(step, ["sigmoid", "tanh", "tanh"], operands, **attrs)
