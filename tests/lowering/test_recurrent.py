import numpy as np
import pytest

from tests.single_op import Fixed, assert_op_matches, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(op_type, directions):
    rows = GATES[op_type] * 4
    weights = [Fixed(normal(directions, *shape) / 2) for shape in ((rows, 6), (rows, 4), (2 * rows,))]
    given = [normal(5, 3, 6), *weights, np.int32([5, 2, 0]), normal(directions, 3, 4)]
    return [*given, normal(directions, 3, 4, seed=1), Fixed(normal(directions, 12))] if op_type == "LSTM" else given


@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [
        ("LSTM", {"direction": "bidirectional", "symbolic": (5, 3)}),
        ("LSTM", {"direction": "reverse", "input_forget": 1}),
        ("LSTM", {"clip": 0.5}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Relu", "ScaledTanh"],
                "activation_alpha": [0.3, 2.0],
                "activation_beta": [0.4, 0.5],
            },
        ),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1, "symbolic": (5, 3)}),
        ("GRU", {"clip": 0.5}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}),
    ],
    ids=str,
)
def test_sequences_of_unequal_length(op_type, attrs):
    inputs = operands(op_type, 2 if attrs.get("direction") == "bidirectional" else 1)
    assert_op_matches(op_type, inputs, outputs=3 if op_type == "LSTM" else 2, hidden_size=4, **attrs)


def test_only_the_last_state_is_asked_for():
    assert_op_matches("LSTM", operands("LSTM", 1)[:3], outputs=["", "", "cell"], hidden_size=4, opset=7)
