"""Lists that a Loop or an If carries, against onnxruntime."""

import numpy as np
import pytest
from onnx import parser

from converter.backend.adapter import compile_model
from converter.errors import UnsupportedOpError
from converter.graph.evaluate import open_session
from tests.single_op import assert_model_matches, normal


def looping(body, after, start="SequenceEmpty()", outputs="y"):
    """`body` makes `longer` from `list` and from `row`, which is x[:, i]."""
    return parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[b, t, 3] x, int64[t] counts) => ({outputs})
        <int64 zero = {{0}}, int64 one = {{1}}, int64 last = {{-1}}, int64[1] first = {{0}}, int64[1] second = {{1}},
         int64[1] third = {{2}}, int64[2] lead = {{-1, 1}}, int64[1] width = {{3}}, int64[3] merged = {{0, -1, 3}},
         bool yes = {{1}}>
        {{ steps = Size(counts)  x0 = Gather<axis = 1>(x, zero)  start = {start}
           size = Shape(counts)  ones = ConstantOfShape<value = int64[1] {{1}}>(size)
           columns = SplitToSequence<axis = 1>(x, ones)  times = SplitToSequence(counts, ones)
           s = Loop(steps, yes, start) <body = b (int64 i, bool go, list) => (bool on, longer) {{
               on = Identity(go)  row = Gather<axis = 1>(x, i)  {body} }}>
           {after} }}""")


STACK = "y = ConcatFromSequence<axis = 1, new_axis = 1>(s)"
JOIN = "y = ConcatFromSequence<axis = 1>(s)"
REPEAT_INTERLEAVE = """
    column = SequenceAt(columns, i)  count = SequenceAt(times, i)  wide = Unsqueeze(column, third)
    asked = Concat<axis = 0>(lead, count, width)  is_open = Equal(asked, last_3)  target = Where(is_open, ones_3, asked)
    repeated = Expand(wide, target)  piece = Reshape(repeated, merged)  longer = SequenceInsert(list, piece)"""
CONSTANTS = "last_3 = Constant<value = int64[4] {-1, -1, -1, -1}>()  ones_3 = Abs(last_3)"


@pytest.mark.parametrize(
    "model",
    [
        looping("h = Tanh(row)  longer = SequenceInsert(list, h)", STACK),
        looping(
            "h = Neg(row)  l = SequenceInsert(list, h)  longer = SequenceInsert(l, row)",
            f"{JOIN}  z = SequenceAt(s, last)  n = SequenceLength(s)",
            start="SequenceConstruct(x0)",
            outputs="y, z, n",
        ),
        looping(CONSTANTS + REPEAT_INTERLEAVE, JOIN),
    ],
    ids=["append", "append twice", "repeat_interleave"],
)
def test_appending_compiles_no_more_for_a_longer_loop(model):
    executor, feeds = compile_model(model), {"x": normal(2, 20, 3), "counts": np.arange(20) % 7}
    for got, wanted in zip(
        executor.run(feeds).values(), open_session(model.SerializeToString()).run(None, feeds), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-6, strict=True)
    assert executor.program.compilations < 10


@pytest.mark.parametrize(
    "model",
    [
        looping(
            "p = SequenceAt(list, last)  h = Add(p, row)  l = SequenceInsert(list, h, zero)  longer = SequenceErase(l)",
            STACK,
            start="SequenceConstruct(x0, x0)",
        ),
        looping(
            "k = Add(i, second)  piece = Slice(x, first, k, second)  longer = SequenceInsert(list, piece)",
            JOIN,
        ),
        looping(
            """count = Gather(counts, i)  wanted = Greater(count, zero)  v = Gather(row, zero)
            longer = If(wanted) <then_branch = t () => (a) { a = SequenceInsert(list, v) },
                                 else_branch = e () => (c) { c = Identity(list) }>""",
            STACK,
        ),
    ],
    ids=["read, insert and erase", "ragged", "append in a branch"],
)
def test_any_other_use_is_packed(model):
    assert_model_matches(model, {"x": normal(2, 3, 3), "counts": np.array([2, 0, 1])})


def test_members_of_two_ranks_are_refused():
    body = "v = Gather(row, zero)  l = SequenceInsert(list, v)  longer = SequenceInsert(l, row)"
    with pytest.raises(UnsupportedOpError, match="--emit onnx"):
        compile_model(looping(body, "y = SequenceAt(s, one)"))
