"""The ops of ai.onnx.ml, against onnxruntime's kernels."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import converter
from converter.errors import InvalidProgramError
from converter.frontend import load
from tests.single_op import assert_rewritten_alike, case, normal, one_node_model
from tests.support import run_hlir, run_onnx

X = normal(24, 3).round(1)
GAPS = np.where(normal(24, 3, seed=1) > 1, np.nan, X)
WHOLE = (X * 2).astype(np.int64)
LABELS = [3, 7, 5]


def ml(op_type, *inputs, **how):
    return case(f"ai.onnx.ml:{op_type}", *inputs, **how)


def floats(count, seed=0):
    return normal(count, seed=seed).tolist()


def trees(votes, targets, *, modes=("BRANCH_LEQ",) * 6, positive=False, **more):
    """Three trees of two branches and three leaves each, numbered out of order. `targets` are for each leaf."""
    leaves = [(tree, node) for tree in (0, 1, 2) for node in (9, 2, 3)]
    entries = [(*leaf, target) for leaf, own in zip(leaves, targets, strict=True) for target in own]
    weights = normal(len(entries)) / 3
    return {
        "nodes_treeids": [0] * 5 + [1] * 5 + [2] * 5,
        "nodes_nodeids": [0, 9, 4, 2, 3] * 3,
        "nodes_truenodeids": [9, 0, 2, 0, 0] * 3,
        "nodes_falsenodeids": [4, 0, 3, 0, 0] * 3,
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0, 0, 0, 1, 0, 2, 0, 0],
        "nodes_values": X[:5].ravel().tolist(),
        "nodes_modes": [
            m for a, b in zip(modes[::2], modes[1::2], strict=True) for m in (a, "LEAF", b, "LEAF", "LEAF")
        ],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0],
        **{
            f"{votes}_{name}": list(c)
            for name, c in zip(("treeids", "nodeids", "ids"), zip(*entries, strict=True), strict=True)
        },
        f"{votes}_weights": (np.abs(weights) if positive else weights).tolist(),
        **more,
    }


def regressor(x, count, targets=None, **how):
    return ml("TreeEnsembleRegressor", x, **trees("target", targets or [range(count)] * 9, n_targets=count, **how))


def classifier(count, targets, **how):
    return ml(
        "TreeEnsembleClassifier", GAPS, **trees("class", targets, classlabels_int64s=LABELS[:count], outputs=2, **how)
    )


def linear(rows, labels, **how):
    given = {"coefficients": floats(3 * rows), "intercepts": floats(rows), "classlabels_ints": LABELS[:labels]}
    return ml("LinearClassifier", X, **given, outputs=2, **how)


def svc(classes, kernel, *, probabilities=False, **how):
    pairs = classes * (classes - 1) // 2
    given = {"support_vectors": floats(6 * classes), "coefficients": floats(2 * classes * (classes - 1), 1)}
    given |= {"prob_a": floats(pairs, 2), "prob_b": floats(pairs, 3)} if probabilities else {}
    given |= {"vectors_per_class": [2] * classes, "classlabels_ints": LABELS[:classes], "rho": floats(pairs)}
    return ml("SVMClassifier", X, kernel_type=kernel, kernel_params=[0.3, 0.5, 2.0], outputs=2, **given, **how)


EVERY_MODE = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "NEQ", "GT", "EQ")]
SCATTERED = [[0], [1], [2], [0], [0], [1], [0, 2], [1], [0]]
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
CASES = [
    regressor(GAPS, 1, modes=EVERY_MODE, base_values=[0.5]),
    regressor(X, 1, post_transform="LOGISTIC"),
    regressor(X, 1, post_transform="PROBIT", positive=True, aggregate_function="AVERAGE"),
    regressor(X.astype(np.float64), 2, aggregate_function="AVERAGE", base_values=[0.5, 1.0]),
    *(regressor(X, 3, SCATTERED, aggregate_function=name) for name in ("MIN", "MAX")),
    *(classifier(3, SCATTERED, post_transform=name) for name in TRANSFORMS),
    classifier(3, SCATTERED, base_values=floats(3)),
    *(
        classifier(2, [voted] * 9, positive=positive, post_transform=name, **base)
        for voted in ([0], [1], [0, 1])
        for positive in (False, True)
        for name in TRANSFORMS[:3]
        for base in [{}, {"base_values": [0.1]}, {"base_values": [0.1, 0.2]}][: 3 if voted == [0] else 2]
    ),
    *(linear(*counts, post_transform=name) for counts in ((3, 3), (1, 2)) for name in TRANSFORMS[:3]),
    ml("LinearRegressor", X[0], coefficients=floats(6), intercepts=floats(2), targets=2, post_transform="SOFTMAX"),
    *(svc(3, kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    *(svc(2, "RBF", post_transform=name) for name in TRANSFORMS[:2]),
    *(svc(classes, "RBF", probabilities=True) for classes in (2, 3)),
    ml("SVMRegressor", X, coefficients=floats(3), rho=[0.2], kernel_params=[0.0] * 3, one_class=1),
    ml("Scaler", WHOLE, offset=[1.0], scale=[0.5]),
    ml("Binarizer", X, threshold=0.5),
    *(ml("Normalizer", WHOLE // 2, norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Imputer", GAPS, imputed_value_floats=floats(3), replaced_value_float=np.nan),
    ml("Imputer", WHOLE, imputed_value_int64s=[9], replaced_value_int64=1),
    *(ml("ArrayFeatureExtractor", x, np.array([[2], [0]])) for x in (X, X[0])),
    ml("FeatureVectorizer", X, -X, inputdimensions=[2, 4]),
    ml("OneHotEncoder", X, cats_int64s=[1, 0, -1]),
    ml("LabelEncoder", WHOLE, keys_int64s=[1, 2, 1], values_floats=floats(3), default_float=9.0),
    ml("LabelEncoder", GAPS, keys_floats=[np.nan, 0.0, X[0, 0]], values_int64s=[4, 5, 6]),
]


@pytest.mark.parametrize(("op_type", "inputs", "how"), [pytest.param(*c.values, id=c.values[0][11:]) for c in CASES])
def test_the_rewritten_op_computes_the_same(tmp_path, op_type, inputs, how):
    assert_rewritten_alike(tmp_path, op_type, inputs, symbolic=[24], **how)


def labelled(folder):
    """As skl2onnx writes a classifier: string labels, and a ZipMap."""
    names = ["low", "mid", "high"]
    attrs = trees("class", SCATTERED, classlabels_strings=names, outputs=["label", "scores"], symbolic=[24])
    model, _ = one_node_model("ai.onnx.ml:TreeEnsembleClassifier", [X], **attrs)
    model.graph.node.append(
        helper.make_node("ZipMap", ["scores"], ["maps"], domain="ai.onnx.ml", classlabels_strings=names)
    )
    model.graph.output[1].name = "maps"
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", names


def test_hlir_gives_tensors_and_reports_the_labels(tmp_path):
    source, names = labelled(tmp_path)
    result = converter.convert(source, tmp_path / "out", inputs={"x0": GAPS})
    assert (result.check.verdict, len(result.notes)) == ("passed", 2)
    assert json.loads((result.output / "report.json").read_text())["labels"] == {"label": names, "maps": names}
    got, wanted = run_hlir(result.output, {"x0": GAPS}), run_onnx(source, {"x0": GAPS})
    assert np.array(names)[got["label"]].tolist() == wanted["label"].tolist()
    assert [dict(zip(names, row, strict=True)) for row in got["maps"].tolist()] == wanted["maps"]


def test_onnx_keeps_the_ops(tmp_path):
    result = converter.convert(labelled(tmp_path)[0], tmp_path / "out", emit="onnx", inputs={"x0": X})
    onnx.checker.check_model(written := onnx.load(result.output / "model.onnx"), full_check=True)
    assert [node.op_type for node in written.graph.node] == ["TreeEnsembleClassifier", "ZipMap"]
    assert (result.check.verdict, result.labels) == ("passed", {})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"nodes_falsenodeids": [4, 0, 0, 0, 0] * 3}, "cycle"),
        ({"nodes_truenodeids": [8, 0, 2, 0, 0] * 3}, "node that does not exist"),
        ({"nodes_featureids": [3] * 15}, "feature 3"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [1] * 9}, "target that does not exist"),
        ({"n_targets": 2**40}, "targets"),
    ],
)
def test_damaged_trees_are_refused(tmp_path, damage, cause):
    attrs = trees("target", [[0]] * 9, n_targets=1) | damage
    onnx.save(one_node_model("ai.onnx.ml:TreeEnsembleRegressor", [X], **attrs)[0], tmp_path / "model.onnx")
    with pytest.raises(InvalidProgramError, match=cause):
        load(tmp_path / "model.onnx")
