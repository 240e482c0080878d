"""Writes the plugin for a block: the nodes to look for and, for plain arithmetic, their formula."""

import ast
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from converter.graph import Node, Value, is_float
from converter.graph.schemas import schema_of
from converter.report.suggestions.blocks import Block, is_given

_OPERATORS = {"Add": ast.Add, "Sub": ast.Sub, "Mul": ast.Mult, "Div": ast.Div, "Pow": ast.Pow}
_LONGEST_EXPRESSION = 60

_PLUGIN = '''\
"""A ScopeFuse plugin. Use it with: convert-model MODEL --plugin THIS_FILE.py"""

{imports}from converter.match import Wiring
from converter.scope import (
{scope_imports}
)

# The block as the model has it, after the built-in passes.
NODES = """
{nodes}
"""
{definition}

@register_scope_fusion_pass()
class Fuse{title}(ScopeBasePass):
    name = "fuse_{name}"

    def define_patterns(self):
        return ScopePattern("{name}", {features})

    def generate_fusion_result(self, group):
{result}
'''
_DEFINITION = """

# Rewrite it as you like: the probe compares it with the nodes. Its parameters are the names that those read.
@fused_op
def {name}({parameters}):
{body}
"""
_GROUPING = """\
        # A name keeps the matched nodes as the body. Give a @fused_op in its place to state the mathematics.
        return FusionScopesResult("{name}")"""


class Source:
    """Of the first of some blocks of one structure. A number in which they differ becomes an operand."""

    def __init__(self, blocks: Sequence[Block], *, as_formula: bool = True) -> None:
        self._nodes, self.is_formula = blocks[0].nodes, as_formula and blocks[0].is_formula
        self._names: dict[Value, str] = {}
        self._parameters: list[str] = []
        self._operands: dict[Node, list[str]] = {}
        inputs, weights, results = _numbered("x"), _numbered("weight"), (f"t{index}" for index in count(1))
        for node, *others in zip(*(block.nodes for block in blocks), strict=True):
            self._operands[node] = []
            for port, value in enumerate(node.inputs):
                if not (text := self._literal(node, port, [other.inputs[port] for other in others])):
                    assert value is not None
                    # Equal constants may be one value in this block, and two in the next.
                    if value.is_constant or value not in self._names:
                        self._names[value] = next(weights if value.is_constant else inputs)
                        self._parameters.append(self._names[value])
                    text = self._names[value]
                self._operands[node].append(text)
            self._names |= {value: next(results) for value in node.outputs}

    def wiring(self) -> str:
        return "\n".join(
            f"    {', '.join(map(self._names.__getitem__, node.outputs))} = {node.op_type}"
            f"({', '.join([*self._operands[node], *self._attributes(node, defaults_too=True)])})"
            for node in self._nodes
        )

    def formula(self) -> list[str]:
        """Statements. A value gets one of its own if it is read twice, or if its expression is long."""
        reads = Counter(value for node in self._nodes for value in node.operands)
        statements, inlined = [], dict[str, ast.expr]()
        for node in self._nodes:
            operands = [inlined.get(text) or ast.parse(text, mode="eval").body for text in self._operands[node]]
            made, name = self._expression(node, operands), self._names[node.output]
            if node is self._nodes[-1]:
                statements.append(f"return {ast.unparse(made)}")
            elif reads[node.output] > 1 or len(ast.unparse(made)) > _LONGEST_EXPRESSION:
                statements.append(f"{name} = {ast.unparse(made)}")
            else:
                inlined[name] = made
        return statements

    def plugin(self, name: str, path_feature: str = "") -> str:
        imports, definition, result = "", "", _GROUPING.format(name=name)
        if self.is_formula:
            body = "\n".join(f"    {statement}" for statement in self.formula())
            parameters = sorted(self._parameters, key=lambda parameter: not parameter.startswith("x"))
            definition = _DEFINITION.format(name=name, parameters=", ".join(parameters), body=body)
            imports = "from converter import fused\n" * ("fused." in body)
            imports += f"from converter.graph import fused_op{', op' * ('op.' in body)}\n"
            result = f"        return FusionScopesResult({name})"
        used = ["FusionScopesResult", "ScopeBasePass", *["ScopePathFeature"] * bool(path_feature), "ScopePattern"]
        return _PLUGIN.format(
            imports=imports,
            scope_imports="\n".join(f"    {item}," for item in (*used, "register_scope_fusion_pass")),
            nodes=self.wiring(),
            definition=definition,
            title=name.title().replace("_", ""),
            name=name,
            features=", ".join(filter(None, ["Wiring(NODES)", path_feature])),
            result=result,
        )

    def _literal(self, node: Node, port: int, others: Sequence[Value | None]) -> str:
        """How an operand is written if it needs no name."""
        if (value := node.inputs[port]) is None or not self.is_formula:
            return "None" if value is None else "..." * is_given(value)
        if value.is_constant and port and node.op_type.startswith(("Reduce", "Squeeze", "Unsqueeze")):
            return str(value.elements)
        is_shared = all(other and other.scalar == value.scalar for other in others)
        if value.scalar is None or not math.isfinite(value.scalar) or not is_shared:
            return ""
        # A number takes its type from a tensor beside it.
        beside = (other for other in node.operands if other.scalar is None and other.dtype == value.dtype)
        return _number(value.scalar, value.dtype) if (port if node.op_type == "Pow" else any(beside)) else ""

    def _attributes(self, node: Node, *, defaults_too: bool) -> list[str]:
        schema = None if defaults_too or node.is_fused else schema_of(node.op_type)
        given = {name: value for name, value in node.attrs.items() if self.is_formula and name != "operands"}
        return [
            f"{name}={_number(value, np.float32) if isinstance(value, float) else repr(value)}"
            for name, value in given.items()
            if not (schema and schema.defaults.get(name) == value)
        ]

    def _expression(self, node: Node, operands: list[ast.expr]) -> ast.expr:
        if node.op_type in _OPERATORS:
            return ast.BinOp(operands[0], _OPERATORS[node.op_type](), operands[1])
        if node.op_type == "Neg":
            return ast.UnaryOp(ast.USub(), operands[0])
        arguments = ", ".join([*map(ast.unparse, operands), *self._attributes(node, defaults_too=False)])
        return ast.parse(f"{'fused' if node.is_fused else 'op'}.{node.op_type}({arguments})", mode="eval").body


def _numbered(stem: str) -> Iterator[str]:
    return (f"{stem}{index if index > 1 else ''}" for index in count(1))


def _number(number: float, dtype: Any) -> str:
    """With as few digits as give it back in its type."""
    if not is_float(np.dtype(dtype)):
        return repr(number)
    short = (float(f"{number:.{digits}g}") for digits in range(1, 18))
    with np.errstate(over="ignore"):
        return repr(next((each for each in short if np.array(each).astype(dtype).item() == number), number))
