"""The built-in passes can do nothing that a plugin cannot."""

import ast
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

from converter import frontend
from converter.fusion import fuse
from converter.scope import load_passes
from scripts.near_misses.layers import LAYERS
from scripts.near_misses.spelling import Speller
from tests import quantised_models
from tests.compatibility.surface import members, public_modules, surface
from tests.fusion_patterns.patterns_support import ints, normal, write_graph
from tests.fusion_patterns.test_recurrent_cells import GRU, LSTM
from tests.support import save_model

PASSES = {name: type(known.instance) for name, known in load_passes().known.items()}
CELLS = {"lstm_cell": (LSTM, 8), "gru_cell": (GRU, 6)}
QUANTISED = {
    "block_quantized_matmul": quantised_models.n_bits,
    "dynamic_quantized_matmul": quantised_models.dynamic,
    "quantized_embedding": quantised_models.embedding,
    "quantized_products": quantised_models.qlinear,
}
SHIFTED = "m{0} = ReduceMax(x{0}, last)  d{0} = Sub(x{0}, m{0})  e{0} = Exp(d{0})  s{0} = ReduceSum(e{0}, last)"

# Blocks of which other passes could take a part: a layer norm holds an RMS norm, and an attention a softmax.
BLOCKS = f"""g (float[n, 4, 6, 8] x0, float[6, 8] cos, float[6, 8] sin) => (float[n, 4, 6, 8] y) {{
    c0 = Conv(x0, w)  x1 = BatchNormalization(c0, gain, shift, shift, variance)
    g1 = Sigmoid(x1)  x2 = Mul(x1, g1)
    p2 = Softplus(x2)  t2 = Tanh(p2)  x3 = Mul(x2, t2)
    a3 = Mul(x3, slope)  g3 = Sigmoid(a3)  x4 = Mul(x3, g3)
    g4 = HardSigmoid<alpha=0.16666667>(x4)  x5 = Mul(x4, g4)
    m5 = ReduceMean(x5, last)  d5 = Sub(x5, m5)  q5 = Mul(d5, d5)  v5 = ReduceMean(q5, last)  e5 = Add(v5, eps)
    r5 = Sqrt(e5)  n5 = Div(d5, r5)  x6 = Mul(n5, scale)
    f6 = Reshape(x6, groups)  m6 = ReduceMean(f6, last)  d6 = Sub(f6, m6)  q6 = Mul(d6, d6)  v6 = ReduceMean(q6, last)
    e6 = Add(v6, eps)  r6 = Sqrt(e6)  n6 = Div(d6, r6)  x7 = Reshape(n6, back)
    q7 = Mul(x7, x7)  v7 = ReduceSum(q7, last)  e7 = Add(v7, eps)  r7 = Sqrt(e7)  n7 = Div(x7, r7)  x8 = Mul(n7, root8)
    r8 = ReduceL2(x8, last)  x9 = Div(x8, r8)
    a9, b9 = Split<axis=-1, num_outputs=2>(x9)  n9 = Neg(b9)  r9 = Concat<axis=-1>(n9, a9)
    u9 = Mul(x9, cos)  w9 = Mul(r9, sin)  query = Add(u9, w9)
    key = Transpose<perm=[0, 1, 3, 2]>(x9)  x10 = MatMul(query, key)  {SHIFTED.format(10)}  p10 = Div(e10, s10)
    x11 = MatMul(p10, x9)  {SHIFTED.format(11)}  x12 = Div(e11, s11)
    {SHIFTED.format(12)}  l12 = Log(s12)  y = Sub(d12, l12)
}}"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    weights = {"w": normal(4, 4, 1, 1), "gain": normal(4), "shift": normal(4), "variance": normal(4) ** 2}
    weights |= {"scale": normal(8), "last": ints(-1), "groups": ints(0, 2, 96), "back": ints(0, 4, 6, 8)}
    weights |= {"slope": np.float32(1.702), "eps": np.float32(1e-5), "root8": np.float32(8**0.5)}
    paths = {None: save_model(folder, BLOCKS, weights=weights)}
    for name, (text, rows) in CELLS.items():
        weights = {"w": normal(rows, 3), "r": normal(rows, 2), "b": normal(rows), "b2": normal(rows, seed=1)}
        paths[name] = save_model(folder, text, weights=weights, name=f"{name}.onnx")
    found = {name: (path, fusions(path, enable=CELLS)) for name, path in paths.items()}
    for layer in LAYERS:
        s = Speller(0)
        last = layer(s)
        path = write_graph(
            tmp_path_factory.mktemp("layer"), "; ".join([*s.lines, f"y = Neg({last})"]), s.feeds, **s.weights
        )
        found[layer.__name__] = path, fusions(path, enable=[layer.__name__])
    for name, make in QUANTISED.items():
        path = make(tmp_path_factory.mktemp("quantised"))[0]
        found[name] = path, fusions(path)
    return found


def fusions(path, **switches):
    log = fuse(frontend.load(path, frontend.ImportOptions()), load_passes(**switches))
    return {(f.scope, f.op, repr(f.attributes), f.before, f.after): f.pass_name for f in log.fusions}


@pytest.mark.parametrize("name", PASSES)
def test_a_copy_under_another_name_fuses_the_same(tmp_path, models, name):
    source = Path(inspect.getfile(PASSES[name])).read_text("utf-8")
    (copy := tmp_path / "mine.py").write_text(f'{source}\n{PASSES[name].__name__}.name = "mine"\n', "utf-8")
    path, original = models.get(name, models[None])
    assert list(original.values()).count(name) == (2 if name in [*QUANTISED][1:] else 1)
    found = fusions(path, plugins=[copy], enable=["mine"], disable=[name])
    assert found == {fusion: "mine" if maker == name else maker for fusion, maker in original.items()}


@pytest.fixture(scope="module")
def public_names():
    return set(surface())


@pytest.mark.parametrize(
    "path", sorted(Path(inspect.getfile(PASSES["gelu"])).parent.glob("*.py")), ids=lambda p: p.name
)
def test_the_folder_holds_passes_that_use_only_what_is_public(path, public_names):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    assert path.stem in (*PASSES, "__init__")
    imported = {f"{n.module}.{a.name}" for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names}
    imported |= {a.name for n in nodes if isinstance(n, ast.Import) for a in n.names}
    own = {name for name in imported if name.partition(".")[0] not in (*sys.stdlib_module_names, "numpy", "ml_dtypes")}
    assert own <= public_names | {module.__name__ for module in public_modules()}

    packages = [module for module in public_modules() if module.__name__.endswith(("scope", "match", "graph"))]
    classes = [item for module in packages for name in module.__all__ if inspect.isclass(item := getattr(module, name))]
    declared = {
        name.rpartition(".")[2] for name in public_names if name.startswith(tuple(p.__name__ for p in packages))
    }
    internal = {name for cls in classes for name in members(cls)} - declared - set(dir(dict))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in used if name in internal or name.startswith("_")} == set()
