import numpy as np
import pytest

from converter.pipeline import prepare
from converter.report.costs import Costs
from tests.support import save_model


@pytest.mark.parametrize(
    ("x", "body", "w", "operations"),
    [
        ("2, 5, 3", "y = MatMul(x, w)", (3, 7), 2 * 2 * 5 * 3 * 7),
        ("batch, 3", "y = MatMul(x, w)", (3, 7), 2 * 2 * 3 * 7),
        ("3, 5", "y = Gemm<transA=1>(x, w)", (3, 7), 2 * 5 * 3 * 7),
        ("1, 4, 8, 8", "y = Conv<group=2>(x, w)", (6, 2, 3, 3), 2 * (6 * 6 * 6) * (2 * 3 * 3)),
        ("1, 4, 8", "y = ConvTranspose(x, w)", (4, 6, 3), 2 * (4 * 8) * (6 * 3)),
        ("2, 5, 3", 'y = Einsum<equation="...k,kj->...j">(x, w)', (3, 7), 2 * 2 * 5 * 3 * 7),
        ("5, 2, 3", "y = RNN<hidden_size=3>(x, w, w)", (1, 3, 3), 2 * 5 * 2 * (9 + 9)),
        ("2, 3", "y = Concat<axis=0>(x, w)", (2, 3), 0),
        ("3", "a = Add(x, w) y = Mul(a, w)", (3,), 6),
    ],
)
def test_operations_and_weights_are_counted(tmp_path, x, body, w, operations):
    weight = np.random.default_rng(0).standard_normal(w).astype(np.float32)
    graph = prepare(save_model(tmp_path, f"g (float[{x}] x) => (y) {{ {body} }}", weights={"w": weight})).model.graph
    costs = [*map(Costs(graph).of, graph.nodes)]
    assert [sum(each[key] for each in costs) for key in ("operations", "weights")] == [operations, weight.nbytes]


def test_a_fused_op_counts_its_definition_and_a_size_from_data_counts_nothing(tmp_path):
    text = "g (float[batch, 8] x) => (y) { s = Sigmoid(x) a = Mul(x, s) n = NonZero(a) y = Neg(n) }"
    graph = prepare(save_model(tmp_path, text)).model.graph
    costs = Costs(graph)
    counted = {node.op_type: costs.of(node)["operations"] for node in graph.nodes}
    assert (counted["silu"], counted["Neg"], costs.assumed) == (2 * 16, None, {"batch": 2})
