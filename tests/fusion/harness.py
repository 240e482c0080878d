"""Runs single passes on short ONNX texts, and compares the rewritten graph with the source on onnxruntime."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from converter import frontend
from converter.fusion import fuse
from converter.graph.evaluate import evaluate
from converter.scope import PassSet, ScopeBaseFeature, ScopeBasePass, ScopeGraph, ScopePattern, ScopesResult

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def load(source):
    with TemporaryDirectory() as folder:
        onnx.save(parse(source) if isinstance(source, str) else source, path := Path(folder, "model.onnx"))
        model = frontend.load(path, frontend.ImportOptions())
        for node in model.graph.walk():
            for value in node.operands:
                if value.data is not None:
                    value.data = type(value).of(value.constant).data
        return model


def scope_graph(source):
    model = load(source)
    return ScopeGraph(model.graph, model.module_classes)


def run(source, *passes, check=True, **options):
    """The model after the passes, and their log. The graph must stay well formed and keep its numbers."""
    model = load(source)
    generator = np.random.default_rng(1)
    feeds = [
        np.asarray(generator.normal(1, 2, [size if isinstance(size, int) else 3 for size in value.shape]), value.dtype)
        for value in (model.graph.inputs if check else ())
    ]
    expected = evaluate(model.graph, feeds) if check else []
    log = fuse(model, PassSet([item() if isinstance(item, type) else item for item in passes]), **options)
    assert_well_formed(model.graph)
    for before, after in zip(expected, evaluate(model.graph, feeds) if check else [], strict=True):
        tolerance = 2e-3 if before.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(after, before, rtol=tolerance, atol=tolerance)
    return model, log


def assert_well_formed(graph, outer=()):
    known = {*outer, *graph.inputs}
    for node in graph.nodes:
        assert all(value in known or value.is_constant for value in node.operands), node
        assert all(value.producer is node and value not in known for value in node.outputs), node
        for subgraph in node.subgraphs:
            assert_well_formed(subgraph, node.captures)
        known.update(node.outputs)
    assert all(value in known or value.is_constant for value in graph.outputs)


def op_types(model):
    return [node.op_type for node in model.graph.nodes if not node.is_sizes]


def on_scope(name, result, pass_name="trial"):
    """A pass whose one group is the scope of this name, or the scopes of several."""

    class Anything(ScopeBaseFeature):
        def match(self, scope):
            return True

    class Trial(ScopeBasePass):
        name = pass_name

        def define_patterns(self):
            return ScopePattern("any", Anything())

        def last_match_scopes_and_ops(self, graph):
            scopes = {scope.name: scope for scope in graph.scope_tree.all_scopes}
            return [ScopesResult([scopes[part] for part in name.split()])]

        def generate_fusion_result(self, group):
            return result(group)

    return Trial()


def only_refusal(log):
    assert not log.fusions
    (refusal,) = log.refusals
    return refusal
