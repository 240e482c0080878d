"""Sequences and optionals that are resolved while the graph is built."""

import numpy as np
import pytest
from onnx import parser

from converter.backend.adapter import compile_model
from converter.errors import InvalidProgramError
from tests.single_op import assert_model_matches, normal


def model(body):
    return parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[n, 6] x, int64 i) => (float[?, ?] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 three = {{3}}, int64 four = {{4}}, int64 last = {{-1}},
         bool yes = {{1}}>
        {{ {body} }}""")


def appending_loop(count):
    return f"""empty = SequenceEmpty()
        s, doubled = Loop({count}, yes, empty, x) <body = b (int64 k, bool go, seq(float[?, ?]) list, float[?, 6] v)
            => (bool on, seq(float[?, ?]) longer, float[?, 6] w) {{
                on = Identity(go)  w = Add(v, v)  longer = SequenceInsert(list, w) }}>
        y = ConcatFromSequence<axis = 1>(s)"""


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis = 1>(x, four)  y = SequenceAt(s, last)",
        "s = SplitToSequence<axis = 1>(x, three)  y = SequenceAt(s, i)",
        "s = SplitToSequence<axis = 1, keepdims = 0>(x)  t = SequenceErase(s, three)"
        "  y = ConcatFromSequence<axis = -1, new_axis = 1>(t)",
        "m = Neg(x)  s = SequenceConstruct(x, x)  t = SequenceInsert(s, m, last)  y = ConcatFromSequence<axis = 0>(t)",
        "s = SequenceConstruct(x, x, x)  count = SequenceLength(s)  f = Cast<to = 1>(count)  y = Mul(x, f)",
        "o = Optional(x)  has = OptionalHasElement(o)  v = OptionalGetElement(o)  m = Neg(x)  y = Where(has, v, m)",
        "s = SplitToSequence<axis = 1>(x, four)"
        "  t = SequenceMap(s) <body = b (float[?, ?] v) => (float[?, ?] w) { w = Softmax(v) }>"
        "  y = ConcatFromSequence<axis = 1>(t)",
        "s = SplitToSequence(x, three)  y = SequenceAt(s, last)",
        "s = SplitToSequence(x)  row = SequenceAt(s, i)  n = SequenceLength(s)  f = Cast<to = 1>(n)  y = Mul(row, f)",
        "s = SplitToSequence<axis = 1, keepdims = 0>(x, one)  c = SequenceAt(s, last)"
        '  y = Einsum<equation = "i,j">(c, c)',
        's = SplitToSequence<keepdims = 0>(x, one)  row = SequenceAt(s, i)  y = Einsum<equation = "i,j">(row, row)',
        appending_loop("three"),
        "s = SplitToSequence<keepdims = 0>(x)  y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
        "s = SplitToSequence(x)  y = ConcatFromSequence<axis = 1>(s)",
        "f = Shape<end = 1>(x)  r = Sub(f, one)  u = Div(f, f)  k = Concat<axis = 0>(r, u)  j = Abs(k)"
        "  c = CumSum(j, zero)  d = Min(c, j)  s = SplitToSequence(x, d)  y = SequenceAt(s, i)",
    ],
)
def test_known_members_become_tensors(body):
    assert_model_matches(model(body), *({"x": normal(rows, 6), "i": np.array(-2)} for rows in (2, 5)))


def test_a_position_past_the_end_is_named():
    with pytest.raises(InvalidProgramError, match="position 3 is outside its sequence of 2"):
        compile_model(model("s = SequenceConstruct(x, x)  y = SequenceAt(s, three)"))
