"""Ensembles of decision trees: the classifier and the regressor that exporters write, and TreeEnsemble."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.onnx.contrib.ml.forest import AGGREGATES, LEAF, MODES, Forest
from converter.frontend.onnx.contrib.ml.scores import (
    TRANSFORMS,
    both_classes,
    label_table,
    ml_op,
    pick,
    rows_of,
    transformed,
)
from converter.frontend.onnx.contrib.registry import Count
from converter.graph import Value, op

_NODE_LISTS = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids", "missing_value_tracks_true")


def _attributes(votes: str) -> dict[str, Any]:
    """The lists of the two older ops, which name those of their weights after `votes`."""
    whole = [*(f"nodes_{name}" for name in _NODE_LISTS), *(f"{votes}_{name}" for name in ("treeids", "nodeids", "ids"))]
    real = ["nodes_values", "nodes_hitrates", "base_values", f"{votes}_weights"]
    lists = dict.fromkeys(whole, Sequence[int]) | dict.fromkeys(real, Sequence[float]) | {"nodes_modes": Sequence[str]}
    return lists | {f"{name}_as_tensor": np.ndarray for name in real}


def _integers(attrs: Mapping[str, Any], name: str) -> np.ndarray:
    return np.array(attrs.get(name, ()), np.int64)


def _reals(attrs: Mapping[str, Any], name: str) -> np.ndarray:
    return np.ravel(attrs.get(f"{name}_as_tensor", attrs.get(name, ()))).astype(np.float64)


def _columns(*lists: np.ndarray) -> np.ndarray:
    if len(set(map(len, lists))) > 1:
        raise InvalidProgramError("its lists of nodes or of weights differ in length")
    return np.stack(lists, axis=1)


def _takes_missing(attrs: Mapping[str, Any], count: int) -> np.ndarray:
    given = _integers(attrs, "nodes_missing_value_tracks_true")
    return given != 0 if given.size else np.zeros(count, bool)


def _forest(attrs: Mapping[str, Any], votes: str, targets: int) -> Forest:
    """These ops name a node by its tree and its number in that tree. The first node of a tree is its root."""
    trees, modes = _integers(attrs, "nodes_treeids"), attrs.get("nodes_modes", ())
    names = _columns(trees, _integers(attrs, "nodes_nodeids")).tolist()
    places = {(tree, number): place for place, (tree, number) in enumerate(names)}

    def located(trees: np.ndarray, name: str) -> np.ndarray:
        return np.array([places.get(tuple(key), -1) for key in _columns(trees, _integers(attrs, name)).tolist()], int)

    numbers = {name: number for number, name in enumerate(MODES)}
    return Forest(
        np.array([numbers.get(mode, -1) for mode in modes], int),
        _integers(attrs, "nodes_featureids"),
        _reals(attrs, "nodes_values"),
        _columns(located(trees, "nodes_falsenodeids"), located(trees, "nodes_truenodeids")),
        _takes_missing(attrs, len(modes)),
        np.sort(np.unique(trees, return_index=True)[1]),
        located(_integers(attrs, f"{votes}_treeids"), f"{votes}_nodeids"),
        _integers(attrs, f"{votes}_ids"),
        _reals(attrs, f"{votes}_weights"),
        targets,
    )


def _rows(x: Value) -> Value:
    return rows_of(x, np.float64 if x.dtype == np.float64 else np.float32)


def _based(scores: Value, base: np.ndarray) -> Value:
    if len(base) not in (0, scores.known_shape[1]):
        raise InvalidProgramError(f"it has {len(base)} base_values for {scores.known_shape[1]} targets")
    return scores + base.astype(scores.dtype) if len(base) else scores


@ml_op("TreeEnsembleRegressor", **_attributes("target"))
def regressor(
    x: Value, *, n_targets: Count, aggregate_function: str = "SUM", post_transform: str = "NONE", **attrs: Any
) -> Value:
    forest, x = _forest(attrs, "target", n_targets), _rows(x)
    scores = _based(forest.scores(forest.leaves(x), x.dtype, aggregate_function), _reals(attrs, "base_values"))
    return transformed(op.Cast(scores, to=np.float32), post_transform)


@ml_op("TreeEnsembleClassifier", **_attributes("class"))
def classifier(
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attrs: Any,
) -> list[Value]:
    labels, base, x = label_table(classlabels_int64s, classlabels_strings), _reals(attrs, "base_values"), _rows(x)
    forest = _forest(attrs, "class", len(labels))
    leaves = forest.leaves(x)
    scores, has_vote = forest.scores(leaves, x.dtype), forest.has_vote(leaves)
    if len(labels) <= 2:
        return _two_classes(forest, scores, has_vote, base, labels, post_transform)
    scores = _based(scores, base)
    best = op.ArgMax(scores if len(base) else op.Where(has_vote, scores, -np.inf), axis=1, keepdims=0)
    return [pick(labels, best), transformed(op.Cast(scores, to=np.float32), post_transform)]


def _two_classes(
    forest: Forest, scores: Value, has_vote: Value, base: np.ndarray, labels: np.ndarray, transform: str
) -> list[Value]:
    """ONNX does not define these. Exporters give one score, as the first class, and mean it for the second."""
    voted = has_vote.elements
    if voted not in ([True, False], [False, True], [True, True]) or len(base) > 2 or (len(base) == 2 and voted[1]):
        raise UnsupportedOpError("ONNX does not define its labels for these classes, weights and base_values")
    is_probability = voted != [True, True] and bool(np.all(forest.vote_weights >= 0))
    # onnxruntime adds only the first base value, and only to a class that has votes.
    scores = _based(scores, np.array([base[0], 0]) if len(base) and voted[0] else base[:0])
    score = op.Gather(scores, [int(voted[1])], axis=1)
    is_positive = op.Squeeze(score, [1]) > (0.5 if is_probability else 0)
    # With weights for both classes, onnxruntime gives 0 or 1 in the place of labels that are integers.
    label = pick(np.arange(2) if all(voted) and not labels.dtype.hasobject else labels, is_positive)
    if voted[1] or len(base) == 2:
        return [label, transformed(op.Cast(scores, to=np.float32), transform)]
    return [label, both_classes(op.Cast(score, to=np.float32), transform, is_probability=is_probability)]


@ml_op(
    "TreeEnsemble",
    **{f"nodes_{name}": Sequence[int] for name in (*_NODE_LISTS[2:], "trueleafs", "falseleafs")},
    nodes_hitrates=np.ndarray,
)
def ensemble(
    x: Value,
    *,
    n_targets: Count,
    tree_roots: Sequence[int],
    nodes_modes: np.ndarray,
    nodes_splits: np.ndarray,
    leaf_targetids: Sequence[int],
    leaf_weights: np.ndarray,
    membership_values: np.ndarray | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attrs: Any,
) -> Value:
    """Its leaves are numbered apart from its other nodes, and follow those here."""
    if aggregate_function not in range(len(AGGREGATES)) or post_transform not in range(len(TRANSFORMS)):
        raise InvalidProgramError("its aggregate_function or post_transform is out of range")
    inner, leaves = nodes_modes.size, len(leaf_targetids)

    def children(side: str) -> np.ndarray:
        number, is_leaf = _columns(_integers(attrs, f"nodes_{side}nodeids"), _integers(attrs, f"nodes_{side}leafs")).T
        return np.pad(number + inner * (is_leaf != 0), (0, leaves))

    listed = np.ravel(() if membership_values is None else membership_values)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    forest = Forest(
        np.pad(nodes_modes.ravel().astype(int), (0, leaves), constant_values=LEAF),
        np.pad(_integers(attrs, "nodes_featureids"), (0, leaves)),
        np.pad(nodes_splits.ravel(), (0, leaves)),
        _columns(children("false"), children("true")),
        np.pad(_takes_missing(attrs, inner), (0, leaves)),
        np.array(tree_roots, int),
        np.arange(leaves) + inner,
        np.array(leaf_targetids, int),
        leaf_weights.ravel(),
        n_targets,
        [members for members in sets if members.size],
    )
    rows = _rows(x)
    scores = forest.scores(forest.leaves(rows), rows.dtype, AGGREGATES[aggregate_function])
    return op.CastLike(transformed(scores, TRANSFORMS[post_transform]), x)
