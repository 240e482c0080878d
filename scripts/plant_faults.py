"""Measures the check as a detector: plants one fault at a time in what is written for a model, and checks it.

By default the fault is the converter's own, so that every block that the check converts has it too. With --edited
only the folder has it. A fault counts if it changes an output on the check's samples.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from converter.accuracy import CheckOptions, CheckResult, Verdict
from converter.graph import Node, Value, is_float, op
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Graph
from converter.graph.replay import Replay
from converter.pipeline import prepare
from converter.pipeline.checking import check_prepared
from converter.pipeline.writing import Writer
from converter.scope.tree import scope_name
from converter.version import __version__

Fault = Callable[[], Value]
"""Builds what stands in the place of a node."""


def again(node: Node, old: Value | None = None, new: Value | None = None) -> Value:
    return Replay().copy(node, [new if value is old else value for value in node.inputs])[0]


def constant_off(node: Node) -> Iterator[Fault]:
    for value in node.operands:
        if value.is_constant and is_float(value.dtype) and node.op_type != "Resize":
            yield lambda v=value: again(node, v, Value.of(np.asarray(v.constant * 1.01, v.dtype)))  # type: ignore[misc]


def swapped_axis(node: Node) -> Iterator[Fault]:
    shape = node.output.shape or ()
    if len(shape) > 1 and 1 not in shape[-2:]:
        order = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
        yield lambda: op.Reshape(op.Transpose(result := again(node), perm=order), op.Shape(result))


def dropped_op(node: Node) -> Iterator[Fault]:
    alike = [value for value in node.operands if not value.is_constant and value.type_text == node.output.type_text]
    if alike:
        yield lambda: op.Identity(alike[0])


def wrong_mask(node: Node) -> Iterator[Fault]:
    """The mask is read backwards."""
    masks = {"attention": node.operands[3:], "Where": node.operands[:1]}.get(node.op_type, [])
    if masks and masks[-1].rank:
        yield lambda: again(node, masks[-1], op.Slice(masks[-1], [-1], [-(2**62)], [-1], [-1]))


KINDS = (constant_off, swapped_axis, dropped_op, wrong_mask)


def plant(graph: Graph, node: Node, fault: Fault) -> None:
    with GraphBuilder(simplify=False) as builder, builder.at(node.scope, node.source):
        for value in (*graph.inputs, *node.operands):
            builder.know(value)
        nodes = builder.finish([fault()]).nodes
    for each in nodes:
        each.name = node.name
    nodes[-1].outputs, node.output.producer = node.outputs, nodes[-1]
    index = graph.nodes.index(node)
    graph.nodes[index : index + 1] = nodes


def trial(
    model: Path, kind: Callable[[Node], Iterator[Fault]] | None, dice: random.Random, *, edited: bool, emit: str
) -> tuple[str, CheckResult] | None:
    """The scope of the fault, and what `convert-model check` finds. None if the model has no place for this kind."""
    prepared, scope = prepare(model), ""
    graph, writer = prepared.model.graph, Writer(emit, prepared.passes)
    if kind is not None:
        nodes = [node for node in graph.nodes if len(node.outputs) == 1 and not node.is_sizes and not node.subgraphs]
        if not (places := [(node, fault) for node in nodes for fault in kind(node)]):
            return None
        node, fault = dice.choice(places)
        fused = (fusion.scope for fusion in prepared.log.fusions if any(n.name == node.name for n in fusion.after))
        scope = next(fused, scope_name(node.scope))
        plant(graph, node, fault)
    with TemporaryDirectory() as folder:
        writer.write(prepared.model, Path(folder))
        checked, written_by = (prepare(model), __version__) if edited else (prepared, None)
        return scope, check_prepared(checked, Path(folder), CheckOptions(localise="always"), writer, written_by)


def measure(model: Path, count: int, seed: int = 0, *, edited: bool = False, emit: str = "hlir") -> Counter[str]:
    def figures(result: CheckResult) -> list[object]:
        return [(output.max_abs_error, output.cosine) for output in result.outputs]

    dice = random.Random(seed)
    _, clean = trial(model, None, dice, edited=edited, emit=emit) or sys.exit()
    tally = Counter({"false alarms": int(clean.verdict is Verdict.FAILED)})
    for kind in (KINDS[index % len(KINDS)] for index in range(count)):
        if (planted := trial(model, kind, dice, edited=edited, emit=emit)) is None:
            continue
        scope, result = planted
        tally["planted"] += 1
        if figures(result) == figures(clean):
            continue
        named = [fault.scope for fault in result.localisation.faults] if result.localisation else []
        outcome = {
            "changed an output": True,
            "caught": result.verdict is Verdict.FAILED,
            "caught by the outputs alone": any(output.verdict is Verdict.FAILED for output in result.outputs),
            "caught while converting": not edited
            and result.verdict is Verdict.FAILED
            and not all(output.is_close and output.verdict is not Verdict.FAILED for output in result.outputs),
            "pinned": set(named) == {scope},
        }
        tally.update({key: int(holds) for key, holds in outcome.items()})
        if not (outcome["caught"] and outcome["pinned"]):
            print(f"  {kind.__name__} in {scope}: {result.verdict}, naming {named[:3]}. {result.reason}", flush=True)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--faults", type=int, default=20, help="how many to plant in each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--emit", default="hlir")
    parser.add_argument("--edited", action="store_true", help="plant them in the folder alone")
    given = parser.parse_args()
    total: Counter[str] = Counter()
    for model in given.models:
        total.update(tally := measure(model, given.faults, given.seed, edited=given.edited, emit=given.emit))
        print(f"{model.name}: {', '.join(f'{count} {key}' for key, count in tally.items())}", flush=True)
    changed = total["changed an output"]
    return int(bool(total["false alarms"]) or total["caught"] < 0.99 * changed or total["pinned"] < 0.95 * changed)


if __name__ == "__main__":
    sys.exit(main())
