"""Writes docs/ops.md from the registries, ONNX's schemas and the list of node tests that do not pass."""

from collections import Counter
from pathlib import Path

import onnx

from converter.frontend.onnx.contrib import CONTRIB
from converter.frontend.onnx.upgrades import RESOLVED_ON_IMPORT
from converter.graph import sequences
from converter.graph.ir import ML_DOMAIN
from converter.lowering.registry import built_in
from tests.backend.conformance import node_tests, read_failures

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/ops.md"

_TEMPLATE = """\
# ONNX ops

Written by `python scripts/op_table.py`; do not edit. For the limits of these ops, see [ONNX models](onnx.md).

Of the {total:,} node tests of onnx {version}, **{passed:,} pass** ({share:.1%}) at their own tolerances, on XLA's CPU.
{refused} are refused with status 3. {random} expect the very numbers that NumPy drew for a random op, and get others.
Each is listed with its reason in `tests/backend/expected_failures.tsv`.

## Default domain

The last column counts the tests that consist of this op alone.

| Op | To HLIR | Tests passed |
|---|---|---|
{standard}

## onnxruntime's ops

These are rewritten to standard ops on import: {contrib}.

## ai.onnx.ml

These are rewritten to standard ops for HLIR, and stay as they are with `--emit onnx`: {ml}. For ZipMap and strings, see
[classic machine learning](onnx.md#classic-machine-learning).
"""


def _route(schema: onnx.defs.OpSchema) -> str:
    if schema.name in built_in():
        return "lowered"
    if schema.name in RESOLVED_ON_IMPORT:
        return "resolved on import"
    if schema.name in {*sequences.OPS, "SequenceMap"}:
        return "where the members are known"
    is_function = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return "through its ONNX definition" if is_function else "**no**"


def page() -> str:
    failures = {f.test: f.kind for f in read_failures(ROOT / "tests/backend/expected_failures.tsv")}
    alone = {c.name: c.model.graph.node[0] for c in node_tests() if c.model and len(c.model.graph.node) == 1}
    tested = Counter(node.op_type for node in alone.values() if not node.domain)
    failed = Counter(node.op_type for name, node in alone.items() if name in failures)
    schemas = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}
    rows = [
        f"| {name} | {_route(schema)} | {f'{tested[name] - failed[name]} of {tested[name]}' if tested[name] else ''} |"
        for name, schema in sorted(schemas.items())
    ]
    total, kinds = len(node_tests()), Counter(failures.values())
    return _TEMPLATE.format(
        total=total,
        version=onnx.__version__.rpartition(".")[0],
        passed=total - len(failures),
        share=1 - len(failures) / total,
        refused=kinds["refused"],
        random=kinds["random"],
        standard="\n".join(rows),
        contrib=", ".join(sorted(op_type for domain, op_type in CONTRIB if domain != ML_DOMAIN)),
        ml=", ".join(sorted(op_type for domain, op_type in CONTRIB if domain == ML_DOMAIN)),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
