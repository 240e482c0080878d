"""Random ops draw other numbers on every runtime. This finds what they reach, and the inputs that turn them off."""

from collections.abc import Iterator

import numpy as np

from converter.accuracy.options import Tensors
from converter.graph.ir import Graph, Node, Value
from converter.graph.schemas import is_float

_RANDOM_OPS = frozenset("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial".split())
_RESHAPING_OPS = frozenset("Identity Cast Reshape Flatten Squeeze Unsqueeze Expand".split())


def is_random(node: Node) -> bool:
    if node.op_type == "Dropout" and (training := node.input(2)) is not None:
        ratio = node.input(1)
        return training.scalar is not False and (ratio is None or ratio.scalar != 0)
    inner = [node.body] if node.body is not None else node.subgraphs
    return node.op_type in _RANDOM_OPS or any(is_random(each) for graph in inner for each in graph.nodes)


def noise_scales(graph: Graph) -> Iterator[tuple[str, np.ndarray]]:
    """The inputs that multiply noise, each with the flat positions of the elements that do."""
    noise: set[Value] = set()
    for node in graph.nodes:
        scales_noise = node.op_type in ("Mul", "Transpose", *_RESHAPING_OPS) and not noise.isdisjoint(node.operands)
        if node.op_type in _RANDOM_OPS or scales_noise:
            noise.add(node.output)
        if scales_noise and node.op_type == "Mul":
            yield from (found for value in node.operands if (found := _input_elements(value)))


def random_values(graph: Graph, feeds: Tensors) -> set[Value]:
    """The values that depend on a random op, with these inputs."""
    found: set[Value] = set()
    for node in graph.nodes:
        if node.is_sizes or (found.isdisjoint(node.operands) and not is_random(node)):
            continue
        factors = filter(None, map(_input_elements, node.operands)) if node.op_type == "Mul" else ()
        if all(np.ravel(feeds[name])[positions].any() for name, positions in factors):
            found.update(node.outputs)
    return found


def _input_elements(value: Value) -> tuple[str, np.ndarray] | None:
    """The input and the flat positions in it that a value is a copy of, if that input is a few numbers."""
    node = value.producer
    if node is None:
        is_knob = not value.is_constant and is_float(value.dtype) and (value.shape == () or value.rank == 1)
        count = (value.shape or (1,))[0]
        return (value.name, np.arange(count)) if is_knob and isinstance(count, int) else None
    if node.op_type not in ("Gather", "Slice", *_RESHAPING_OPS) or not (found := _input_elements(node.operands[0])):
        return None
    name, positions = found
    if node.op_type in _RESHAPING_OPS:
        return found
    arguments = [operand.elements for operand in node.operands[1:] if operand.is_constant]
    if node.operands[0].shape != positions.shape or len(arguments) < len(node.operands) - 1:
        return None
    if node.op_type == "Gather":
        return name, positions[arguments[0]]
    start, end, *rest = (argument[0] for argument in arguments if argument)
    return name, positions[start : end : rest[-1] if len(node.inputs) == 5 else 1]
