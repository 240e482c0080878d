"""The control flow of TensorFlow 1, traced as If and Loop from the structure that `frames` recovers."""

from collections.abc import Sequence
from functools import partial

from converter.errors import UnsupportedOpError
from converter.frontend.tensorflow import structured
from converter.frontend.tensorflow.failures import Failure, Traced
from converter.frontend.tensorflow.frames import Branch
from converter.frontend.tensorflow.source import Port, SourceNode
from converter.frontend.tensorflow.tracer import Results, Tracer, handles
from converter.graph import constant


@handles("Switch", "Enter")
def pass_on(tracer: Tracer, node: SourceNode) -> Results:
    """The place of each reader already says when it runs."""
    return tracer.get([node.input(0)]) * 2


@handles("Merge")
def merge(tracer: Tracer, node: SourceNode) -> Results:
    structure = tracer.structure
    sides = list(structure.branches(node))
    if sides == [None] and len(node.inputs) == 1:
        return [*tracer.get(node.inputs), constant(0, "int32")]
    branches = [side for side in sides if isinstance(side, Branch)]
    if len(branches) != len(node.inputs) or len({side.predicate for side in branches}) != 1:
        raise UnsupportedOpError("its inputs are not the two sides of one condition")
    predicate, merges = branches[0].predicate, structure.siblings(node)

    def side(taken: bool) -> list[Traced]:
        branch = Branch(predicate, taken)
        if branch not in branches:
            raise UnsupportedOpError("a side of its condition is missing")
        ports = [structure.branches(sibling)[branch] for sibling in merges]
        indices = [constant(sibling.inputs.index(port), "int32") for sibling, port in zip(merges, ports, strict=True)]
        return [*tracer.within((*tracer.place, branch)).trace(ports), *indices]

    results = structured.branch(tracer.trace([predicate])[0], partial(side, True), partial(side, False))
    for index, sibling in enumerate(merges):
        tracer.results[sibling.name] = results if isinstance(results, Failure) else results[index :: len(merges)]
    return tracer.results[node.name]


@handles("Exit")
def exit_(tracer: Tracer, node: SourceNode) -> Results:
    structure, body = tracer.structure, tracer.body
    place = structure.place(node.input(0).node)
    frame, switch = structure.frames[place], body[body.origin(node.input(0)).node]
    variables = [Port(merge.name) for merge in frame.merges]
    if len(frame.conditions) != 1 or switch.op != "Switch" or switch.input(0) not in variables:
        raise UnsupportedOpError("its loop is not of the form that tf.while_loop builds")

    def run(ports: Sequence[Port], *state: Traced) -> list[Traced]:
        return tracer.within(place, dict(zip(variables, state, strict=True))).trace(ports)

    def is_fixed(variable: Port, later: Port) -> bool:
        origin = body[body.origin(later).node]
        return origin.op == "Switch" and origin.inputs == [variable, Port(frame.conditions[0].name)]

    # The loop is traced once, and kept under the name of its condition, which no node outside can read.
    key = f"{frame.conditions[0].name}:loop"
    if key not in tracer.results:
        first, later = zip(*map(structure.ends, frame.merges), strict=True)
        fixed = {index for index, pair in enumerate(zip(variables, later, strict=True)) if is_fixed(*pair)}
        condition = partial(run, frame.conditions[0].inputs)
        tracer.results[key] = structured.while_loop(tracer.get(first), condition, partial(run, later), fixed)
    return tracer.get([Port(key, variables.index(switch.input(0)))])
