"""The layers of hybrid models that carry a state in the place of a cache: linear attention, and its convolution."""

import math

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.frontend.onnx.contrib.attention import width_of
from converter.frontend.onnx.contrib.registry import Count, contrib_op, numbered, ranked_shape, refuse_if
from converter.fused.operands import cast_like, widened
from converter.graph import Value, constant, control_flow, op

_RULES = ("linear", "gated", "delta", "gated_delta")
_NORM_EPSILON = 1e-12


def _recurrence(
    query: Value, key: Value, value: Value, state: Value | None, decay: Value | None, beta: Value | None, rule: str
) -> tuple[Value, Value]:
    """The unscaled output, and the last state [batch, heads, key width, value width].

    Operands are [batch, tokens, heads, width]. `query` has a further axis before its last, for those that share a head.
    """
    if rule not in _RULES:
        raise InvalidProgramError(f"its update_rule {rule!r} is none of {', '.join(_RULES)}")
    needed = {"decay": decay} if "gated" in rule else {}
    needed |= {"beta": beta} if "delta" in rule else {}
    if missing := [name for name, given in needed.items() if given is None]:
        raise InvalidProgramError(f"input {missing[0]!r} is missing")
    batch, _, heads, width = value.known_shape
    shape = [batch, heads, width_of(key), width]

    def step(state: Value, q: Value, k: Value, v: Value, *rest: Value) -> list[Value]:
        gates, v = dict(zip(needed, rest, strict=True)), op.Unsqueeze(v, [2])
        if "decay" in gates:
            state = state * op.Exp(op.Unsqueeze(gates["decay"], [3]))
        if "beta" in gates:
            v = op.Unsqueeze(gates["beta"], [3]) * (v - op.Unsqueeze(k, [2]) @ state)
        # The inputs may call their batches by different names.
        state = op.Reshape(state + op.Unsqueeze(k, [3]) * v, shape, allowzero=1)
        return [state, op.Reshape(q @ state, [batch, heads, q.known_shape[2], width], allowzero=1)]

    start = op.Expand(constant(0, value.dtype), shape) if state is None else op.Reshape(state, shape, allowzero=1)
    scanned = [query, key, value, *filter(None, needed.values())]
    last, y = control_flow.scan([start], scanned, step, scan_input_axes=(1,) * len(scanned), scan_output_axes=(1,))
    return y, last


def _shared_by(x: Value, heads: int) -> Value:
    """Each head on axis 2, as often as it takes to make `heads`."""
    own = x.known_shape[2]
    if not isinstance(own, int) or not own or heads % own:
        raise InvalidProgramError(f"{heads} heads cannot share {own}")
    return x if own == heads else op.Gather(x, numbered(heads) // (heads // own), axis=2)


@contrib_op("LinearAttention", widen=True, whole=True)
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: Count,
    kv_num_heads: Count,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 64,
    state_window: int = 0,
) -> list[Value]:
    refuse_if(state_window=state_window)
    ranked_shape(query, 3)
    width, heads = width_of(query) // q_num_heads, max(q_num_heads, kv_num_heads)

    def in_heads(x: Value, count: int) -> Value:
        return op.Reshape(x, [0, 0, count, width_of(x) // max(count, 1)])

    query = op.Reshape(
        _shared_by(in_heads(query, q_num_heads), heads), [0, 0, kv_num_heads, heads // kv_num_heads, width]
    )
    key, value = _shared_by(in_heads(key, width_of(key) // max(width, 1)), kv_num_heads), in_heads(value, kv_num_heads)
    decay, beta = decay and in_heads(decay, kv_num_heads), beta and op.Unsqueeze(beta, [3])
    y, last = _recurrence(query, key, value, state, decay, beta, update_rule)
    return [op.Reshape(y, [0, 0, heads * width_of(value)]) * (scale or 1 / math.sqrt(width)), last]


@contrib_op("GatedDeltaNet", whole=True)
def gated_delta_net(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    offsets: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    state: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    *,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    qk_l2_norm: int = 0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> list[Value]:
    """Its tokens are [batch, tokens], or one axis that `offsets` or else the state's batch divides."""
    refuse_if(state_update_capacity=state_update_capacity, beta_activation=beta_activation not in ("none", "sigmoid"))
    refuse_if(gate_activation=gate_activation not in ("none", "softplus", "qwen", "sigmoid", "kda"))
    like = query
    if key is None or value is None:
        query, key, value = _unpacked_heads(query, state)
    tokens = ranked_shape(value, 3, 4)[:-2]
    heads, width = value.known_shape[-2], width_of(query)
    refuse_if(symbolic_heads=not isinstance(heads, int))
    layout = _Layout(tokens, offsets, state)
    query, key, value = (layout.batched(widened(x)) for x in (query, key, value))
    if qk_l2_norm:
        query, key = (x / op.Sqrt(op.ReduceSumSquare(x, [3]) + _NORM_EPSILON) for x in (query, key))
    if decay is not None:
        decay = layout.batched(
            widened(decay if len(decay.known_shape) > len(tokens) + 1 else op.Unsqueeze(decay, [-1]))
        )
        if gate_activation != "none":
            rate = op.Exp(op.Reshape(a_log, [heads, 1])) if a_log else 1
            raw = decay + op.Reshape(dt_bias, [heads, -1]) if dt_bias else decay
            is_bounded = gate_activation in ("sigmoid", "kda")
            decay = op.Sigmoid(raw * rate) * gate_lower_bound if is_bounded else -op.Softplus(raw) * rate
    if beta is not None:
        beta = layout.batched(widened(op.Unsqueeze(beta, [-1])))
        beta = op.Sigmoid(beta) if beta_activation == "sigmoid" else beta
    assert isinstance(heads, int)
    query, key = op.Unsqueeze(_shared_by(query, heads), [3]), layout.zeroed(_shared_by(key, heads))
    state = state and op.Transpose(state, perm=(0, 1, 3, 2))
    y, last = _recurrence(query, key, value, state, decay and layout.zeroed(decay), beta, update_rule)
    y = layout.restored(op.Squeeze(y, [3])) * (scale or 1 / math.sqrt(width))
    return [cast_like(y, like), op.Transpose(last, perm=(0, 1, 3, 2))]


def _unpacked_heads(packed: Value, state: Value | None) -> list[Value]:
    """Queries, keys and values from one axis, whose parts the state's shape tells."""
    if state is None or not dims.is_static(sizes := ranked_shape(state, 4)[1:]):
        raise InvalidProgramError("packed queries, keys and values need a state with a fixed size")
    heads, value_width, width = sizes
    shared = (width_of(packed) - heads * value_width) // 2
    parts = op.Split(packed, [shared, shared, heads * value_width], axis=-1, outputs=3)
    shapes = [(shared // width, width)] * 2 + [(heads, value_width)]
    return [op.Reshape(x, [*packed.known_shape[:-1], *own], allowzero=1) for x, own in zip(parts, shapes, strict=True)]


class _Layout:
    """Gives tokens a batch axis and takes it away. Requests of unequal length are padded to the longest."""

    def __init__(self, tokens: dims.Shape, offsets: Value | None, state: Value | None) -> None:
        self._tokens, self._shape = tokens, tokens
        self._sources: Value | None = None
        if offsets is not None:
            refuse_if(cu_seqlens=len(tokens) > 1)
            edges = op.Cast(offsets, to=np.int64)
            self._starts, self._ends = op.Slice(edges, [0], [-1]), op.Slice(edges, [1], [edges.known_shape[0]])
            steps = op.Range(0, op.ReduceMax(self._ends - self._starts, keepdims=0), 1)
            self._sources = op.Unsqueeze(self._starts, [1]) + steps
        elif len(tokens) == 1:
            if state is None:
                raise InvalidProgramError("it needs cu_seqlens or a state to tell its batch")
            self._shape = (batch := ranked_shape(state, 4)[0], tokens[0] // batch)

    def batched(self, x: Value) -> Value:
        if self._sources is not None:
            return op.Gather(x, op.Min(self._sources, self._tokens[0] - 1))
        return op.Reshape(x, [*self._shape, *x.known_shape[-2:]], allowzero=1)

    def zeroed(self, x: Value) -> Value:
        """With no key and no decay, a step of padding leaves the state as it is."""
        if self._sources is None:
            return x
        return op.Where(op.Unsqueeze(self._sources < op.Unsqueeze(self._ends, [1]), [2, 3]), x, 0)

    def restored(self, y: Value) -> Value:
        if self._sources is None:
            return op.Reshape(y, [*self._tokens, *y.known_shape[2:]], allowzero=1)
        token = op.Unsqueeze(op.Range(0, self._tokens[0], 1), [1])
        request = op.ReduceSum(op.Cast(token >= self._ends, to=np.int64), [1])
        return op.GatherND(y, op.Concat(request, token - op.Gather(self._starts, request), axis=1))


@contrib_op("LinearAttentionGate")
def gates(a: Value, dt_bias: Value, decay_scale: Value, b: Value | None = None) -> list[Value | None]:
    return [cast_like(op.Softplus(widened(a) + dt_bias) * decay_scale, a), b and op.Sigmoid(b)]


@contrib_op("CausalConvWithState", widen=True, whole=True)
def causal_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    state: Value | None = None,
    *,
    ndim: int = 1,
    dilation: Count = Count(1),  # noqa: B008
    activation: str = "none",
    channels_last: int = 0,
    state_channels_last: int = -1,
    state_window: int = 0,
    state_length: int = 0,
    state_update_capacity: int = 0,
    input_channels: int = 0,
    input_channel_offset: int = 0,
) -> list[Value]:
    refuse_if(ndim=ndim != 1, activation=activation not in ("none", "silu", "swish"), state_window=state_window)
    refuse_if(state_length=state_length, state_update_capacity=state_update_capacity)
    refuse_if(input_channels=input_channels or input_channel_offset, state_channels_last=state_channels_last != -1)
    channels, kept, trailing = ranked_shape(weights, 3)[0], (width_of(weights) - 1) * dilation, x.known_shape[2:]
    if channels_last:
        x = op.Transpose(op.Reshape(x, [0, 0, channels]), perm=(0, 2, 1))
        state = state and op.Transpose(op.Reshape(state, [0, 0, channels]), perm=(0, 2, 1))
    length = ranked_shape(x, 3)[2]
    padded = op.Pad(x, [kept, 0], None, [2]) if state is None else op.Concat(state, x, axis=2)
    y = op.Conv(padded, weights, bias, group=channels, dilations=[dilation])
    results = [y if activation == "none" else y * op.Sigmoid(y), op.Slice(padded, [length], [length + kept], [2])]
    if channels_last:
        return [op.Reshape(op.Transpose(each, perm=(0, 2, 1)), [0, 0, *trailing]) for each in results]
    return results
