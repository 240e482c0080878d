"""Reads the router of a mixture of experts, around the TopK that chooses them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from converter.graph import Node, Value, is_float
from converter.match.axes import reduced_axes
from converter.match.drafting import reshaped
from converter.match.layers.layout import COLUMN
from converter.match.layers.linear import Linear
from converter.match.layers.products import is_fixed
from converter.match.numbers import number_factor
from converter.match.walks import RESHAPES, downstream, made_by, upstream
from converter.scope import Declined, ScopeGraph

_PASSED = RESHAPES | {"Cast"}
_ON_WEIGHTS = _PASSED | {"GatherElements", "ScatterElements"}
_MOST_STEPS = 8


@dataclass
class Router:
    """The scores may be taken before or after the choice. What it does not read is left for the caller to judge."""

    graph: ScopeGraph
    choice: Node
    named: dict[str, Any] = field(default_factory=dict)
    """Operands and attributes of `hlir.moe`."""
    nodes: set[Node] = field(default_factory=set)
    """Those that `named` accounts for."""

    def layer(self) -> Linear:
        """Reads all of it, and gives the layer that makes the logits."""
        ranked, count = self.choice.operands
        if not self.choice.attrs["largest"] or count.scalar is None or not _is_last(self.choice.attrs["axis"], ranked):
            raise Declined("a fixed number of the largest scores of each token", "another TopK", quiet=True)
        self.named["top_k"], self.nodes = count.scalar, {self.choice}
        scores = self._before_bias(self._before_groups(self._source(ranked)))
        is_scored = self._is_scoring(node := self.graph.producer(scores))
        linear = Linear.into(self._source(node.operands[0]) if node and is_scored else scores, self.graph)
        if linear.end.layout.axes[-1] != linear.end.layout.runs(COLUMN):
            raise Declined("one score for each expert", scores.type_text, quiet=True)
        self.named |= linear.named("router") | {"scores_chosen": not is_scored}
        self.nodes |= linear.nodes(self.graph)
        self._read_weights(is_scored)
        return linear

    def _source(self, value: Value) -> Value:
        return list(upstream(value, _PASSED, self.graph, _MOST_STEPS))[-1]

    def _is_scoring(self, node: Node | None) -> bool:
        if node is None or node.op_type not in ("softmax", "Softmax", "Sigmoid"):
            return False
        axes = node.attrs.get("axes") or [node.attrs.get("axis", -1)]
        if len(axes) != 1 or not _is_last(axes[0], node.output):
            raise Declined("a softmax over the experts", f"one over the axes {list(axes)}")
        self.named["scoring"] = node.op_type.lower()
        self.nodes.add(node)
        return True

    def _before_groups(self, ranked: Value) -> Value:
        """Experts outside the best groups may be set to 0, as in DeepSeek V3. Two further TopKs find those groups."""
        if (where := made_by(ranked, ("Where",), self.graph)) is None:
            return ranked
        scores = self._source(next((value for value in where.operands[1:] if value.scalar is None), ranked))
        choices = [node for node in self.graph.between([scores], where.operands[:1]) or () if node.op_type == "TopK"]
        if len(choices) != 2 or choices[0].operands[1].scalar != 2 or choices[1].operands[1].scalar is None:
            raise Declined("groups of experts that are ranked by their two best scores", "another mask")
        self.named |= {"groups": choices[1].operands[0].known_shape[-1], "top_groups": choices[1].operands[1].scalar}
        self.nodes.update(choices)
        return scores

    def _before_bias(self, ranked: Value) -> Value:
        add = made_by(ranked, ("Add",), self.graph)
        for bias, scores in (add.operands, add.operands[::-1]) if add else ():
            if add and is_fixed(bias, self.graph) and self._is_scoring(self.graph.producer(self._source(scores))):
                if [size for size in bias.known_shape if size != 1] != [ranked.known_shape[-1]]:
                    raise Declined("a bias for each expert", bias.type_text)
                self.named["choice_bias"] = reshaped(bias, ranked.known_shape[-1:])
                self.nodes.add(add)
                return self._source(scores)
        return ranked

    def _read_weights(self, is_scored: bool) -> None:
        """From the TopK on: the scoring, if it is still to come, then a division by the sum, then a factor."""
        starts = self.choice.outputs
        if not is_scored:
            scoring = next((node for node in self._readers(starts) if self._is_scoring(node)), None)
            if scoring is None:
                raise Declined("a softmax or a sigmoid before or after the choice", "neither", quiet=True)
            starts = [scoring.output]
        for division in (node for node in self._readers(starts) if node.op_type == "Div"):
            total, epsilon = division.operands[1], 0.0
            if (add := made_by(total, ("Add",), self.graph)) and add.operands[1].scalar is not None:
                total, epsilon = add.operands[0], add.operands[1].scalar
            sum_ = made_by(self._source(total), ("ReduceSum",), self.graph)
            if sum_ and reduced_axes(sum_) == (len(sum_.operands[0].known_shape) - 1,):
                self.named |= {"normalise": True, "epsilon": epsilon}
                self.nodes.update(filter(None, (division, sum_, add if epsilon else None)))
                starts = [division.output]
                break
        for node in self._readers(starts):
            if node.op_type in ("Mul", "Div") and is_float(node.output.dtype) and (scaled := number_factor(node)):
                self.named["scale"] = scaled[1]
                self.nodes.add(node)
                break

    def _readers(self, starts: list[Value]) -> list[Node]:
        found = (value for start in starts for value in downstream(start, _ON_WEIGHTS, self.graph, _MOST_STEPS))
        return self.graph.ordered({node for value in found for node in self.graph.readers(value)})


def _is_last(axis: int, value: Value) -> bool:
    return axis in (-1, len(value.known_shape) - 1)
