import numpy as np

from tests.single_op import Fixed, assert_op_matches, case, matches_onnxruntime, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(op_type, directions):
    rows = GATES[op_type] * 4
    weights = [Fixed(normal(directions, *shape) / 2) for shape in ((rows, 6), (rows, 4), (2 * rows,))]
    given = [normal(5, 3, 6), *weights, np.int32([5, 2, 0]), normal(directions, 3, 4)]
    return [*given, normal(directions, 3, 4, seed=1), Fixed(normal(directions, 12))] if op_type == "LSTM" else given


def unequal(op_type, **attrs):
    inputs = operands(op_type, 2 if attrs.get("direction") == "bidirectional" else 1)
    return case(op_type, *inputs, outputs=3 if op_type == "LSTM" else 2, hidden_size=4, **attrs)


test_sequences_of_unequal_length = matches_onnxruntime(
    unequal("LSTM", direction="bidirectional", symbolic=(5, 3)),
    unequal("LSTM", direction="reverse", input_forget=1),
    unequal("LSTM", clip=0.5),
    unequal(
        "LSTM",
        activations=["HardSigmoid", "Relu", "ScaledTanh"],
        activation_alpha=[0.3, 2.0],
        activation_beta=[0.4, 0.5],
    ),
    unequal("GRU", direction="bidirectional", linear_before_reset=1, symbolic=(5, 3)),
    unequal("GRU", clip=0.5),
    unequal("RNN", direction="bidirectional", activations=["Relu", "Tanh"]),
)


def test_only_the_last_state_is_asked_for():
    assert_op_matches("LSTM", operands("LSTM", 1)[:3], outputs=["", "", "cell"], hidden_size=4, opset=7)
