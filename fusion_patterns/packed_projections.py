"""Projections of one tensor, such as Q, K and V or gate and up, as one product."""

import numpy as np

from converter.graph import Node, Value
from converter.match import only_reader
from converter.scope import (
    INPUT_FROM_FUSION_SCOPE,
    OUTPUT_TO_FUSION_SCOPE,
    SCOPE_TO_MULTI_NODES,
    FusionScopesResult,
    Recovered,
    ScopeBasePass,
    ScopeGraph,
    ScopeRecovery,
    ScopesResult,
    register_scope_fusion_pass,
)


class Siblings(ScopeRecovery):
    """All products of a tensor with constant matrices, and their biases if each has one. Details: both lists."""

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        x = anchor.operands[0]
        products = [node for node in graph.ordered(graph.readers(x)) if _projects(node, x)]
        if len(products) < 2 or anchor is not products[0]:
            return None
        sums = [add for node in products if (add := only_reader(node.output, ["Add"], graph)) and _bias(add)]
        sums = sums if len(sums) == len(products) else []
        return Recovered([*products, *sums], (products, sums))


def _projects(node: Node, x: Value) -> bool:
    if node.op_type != "MatMul" or node.domain or node.operands[0] is not x or not x.shape:
        return False
    return node.operands[1].is_constant and node.operands[1].rank == 2


def _bias(add: Node) -> Value | None:
    width = add.output.known_shape[-1:]
    return next((value for value in add.operands if value.is_constant and value.shape == width), None)


@register_scope_fusion_pass(general=False)
class PackedProjections(ScopeBasePass):
    """x @ a, x @ b, x @ c  ->  split(x @ concat(a, b, c))"""

    after = "layers"
    recovery = Siblings("projections", "MatMul")

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        products, sums = group.details
        weights = [node.operands[1] for node in products]
        inputs = [products[0].operands[0], *weights, *map(_bias, sums)]
        result = FusionScopesResult(SCOPE_TO_MULTI_NODES, inputs, [node.output for node in sums or products])

        def joined(name: str, first: int) -> str:
            concat = result.add_inner_node(name, "Concat", axis=-1)
            for port in range(first, first + len(products)):
                concat.insert_input(INPUT_FROM_FUSION_SCOPE, port)
            return name

        last = result.add_inner_node("product", "MatMul").insert_input(INPUT_FROM_FUSION_SCOPE, 0)
        last.insert_input(joined("weight", 1))
        if sums:
            last = result.add_inner_node("sum", "Add").insert_input(last).insert_input(joined("bias", 1 + len(weights)))
        split = result.add_inner_node("split", "Split", axis=-1).insert_input(last)
        split.insert_input(np.array([weight.known_shape[1] for weight in weights], np.int64))
        for port in range(len(products)):
            split.insert_output(OUTPUT_TO_FUSION_SCOPE, port)
        return result
