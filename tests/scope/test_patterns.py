import pytest

from converter.errors import InvalidParameterError
from converter.graph import SourceOp
from converter.scope import (
    Match,
    NodeAttrFeature,
    NodeOpTypeFeature,
    ScopeBaseFeature,
    ScopeFeature,
    ScopePathFeature,
    ScopePattern,
)
from converter.scope.search import match_patterns
from tests.fusion.harness import scope_graph

MODEL = """
g (float[n] x) => (float[n] y) {
    ["/net/block.0/norm_1/a"] a = Sqrt(x)
    ["/net/block.0/norm_2/a"] b = Sqrt(a)
    ["/net/block.0/Shape"] shape = Shape(x)
    ["/net/block.0/Expand"] ones = ConstantOfShape(shape)
    ["/net/block.0/act"] c = LeakyRelu<alpha = 0.1>(ones)
    ["/net/block.0/Add"] d = Add(b, c)
    ["/net/block.1/norm_1/a"] e = Sqrt(d)
    ["/net/block.1/Add"] y = Add(d, e)
}"""
NORM = ScopePattern("norm", NodeOpTypeFeature("Sqrt", 1), NodeOpTypeFeature("Add", -1))


@pytest.fixture
def tree():
    return scope_graph(MODEL).scope_tree


def names(tree, patterns):
    return [scope.name.removeprefix("/net/") for scope in match_patterns(tree, patterns)]


@pytest.mark.parametrize(
    ("feature", "miss"),
    [
        (NodeOpTypeFeature("Sqrt", 2), None),
        (NodeOpTypeFeature("Sqrt", 1), ("1 Sqrt", "2 Sqrt")),
        (NodeOpTypeFeature("Sqrt", -1), ("no Sqrt", "2 Sqrt")),
        (NodeOpTypeFeature(["Sizes", "Shape", "Mul"], -1), None),
        (NodeOpTypeFeature("Sqrt", 0, 2), None),
        (NodeOpTypeFeature("Mul", 0, 2), ("2, 4, 6, ... Mul", "0 Mul")),
        (NodeOpTypeFeature(("Sqrt", "Add"), 1, 2), None),
        (NodeOpTypeFeature("Sqrt", range(1, 3)), None),
        (NodeOpTypeFeature("Sqrt", range(3, 6)), ("3 to 5 Sqrt", "2 Sqrt")),
        (NodeAttrFeature("LeakyRelu", "alpha", 0.1), None),
        (NodeAttrFeature("LeakyRelu", "alpha", 1), ("a direct LeakyRelu with alpha = 1", "0.10000000149011612")),
        (NodeAttrFeature("Sqrt", "a", 1), ("a direct Sqrt with a = 1", "no direct Sqrt")),
        (ScopeFeature("", 9, "block", "orm"), None),
        (ScopeFeature(suffix="block.0"), ("last name 'block.0'", "'block'")),
        (ScopeFeature(sub_scope_mask="mlp"), ("a sub-scope with 'mlp' in its name", "norm")),
        (ScopePathFeature("net/block.*"), None),
        (ScopePathFeature("other/net/block.0"), ("a path that ends in other/net/block.0", "net/block.0")),
    ],
)
def test_a_feature_matches_or_says_why_not(tree, feature, miss):
    match = feature.match(tree.root["net/block.0"])
    assert (None if match else (match.expected, match.found)) == miss


def test_source_ops_count_once_however_many_nodes_they_became(tree):
    block = tree.root["net/block.0"]
    source = SourceOp("bn", "FusedBatchNormV3", {"data_format": "NHWC"})
    for node in block.find("Add", "LeakyRelu"):
        node.source = source
    assert NodeOpTypeFeature("FusedBatchNormV3", 1, source=True).match(block)
    assert NodeAttrFeature("FusedBatchNormV3", "data_format", "NHWC", source=True).match(block)
    assert not NodeOpTypeFeature("FusedBatchNormV3", 1).match(block)


def test_the_outermost_match_takes_the_sub_type(tree):
    assert names(tree, ScopePattern("one", NodeOpTypeFeature("Sqrt", 1))) == [
        "block.0/norm_1",
        "block.0/norm_2",
        "block.1",
    ]
    assert (tree.root["net/block.1"].sub_type, tree.root["net/block.1/norm_1"].sub_type) == ("one", "")


def test_later_batches_count_sub_types_and_only_the_last_yields(tree):
    never = ScopePattern("never", NodeOpTypeFeature("Erf", 1))
    two, one = (ScopePattern("block", ScopeFeature("norm", count)) for count in (2, 1))
    assert names(tree, [[[never, NORM], [two]]]) == ["block.0"]
    assert names(tree, [[NORM, never, two]]) == []
    assert names(tree, [[NORM, never], [two]]) == []
    assert names(tree, [[NORM, two], [NORM, one]]) == ["block.0", "block.1"]


def test_a_feature_of_ones_own(tree):
    class Leaf(ScopeBaseFeature):
        def match(self, scope):
            return not scope.sub_scopes

    pattern = ScopePattern("leaf", Leaf())
    assert len(names(tree, pattern)) == 3
    assert pattern.misses(tree.root) == [Match(False, "Leaf", "no match")]


@pytest.mark.parametrize(
    "make",
    [
        lambda _: ScopePattern(NodeOpTypeFeature("Add", 1)),
        lambda _: ScopePattern("a", [NodeOpTypeFeature("Add", 1)]),
        lambda _: NodeOpTypeFeature("Add", 2, 2),
        lambda _: NodeOpTypeFeature("Add", -2),
        lambda tree: match_patterns(tree, None),
        lambda tree: match_patterns(tree, [[[[NORM]]]]),
    ],
)
def test_mistakes_are_errors(tree, make):
    with pytest.raises(InvalidParameterError):
        make(tree)
