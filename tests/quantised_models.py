"""Small quantised models, each as a function of a folder that gives the file and its inputs."""

import ml_dtypes
import numpy as np

from tests.support import save_model

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>\n'


def drawn(dtype, *shape, seed=0):
    """Over the whole range of integers, so that a sum in 16 bits would saturate."""
    random = np.random.default_rng(seed)
    if dtype == np.float32:
        return random.standard_normal(shape, np.float32)
    limits = ml_dtypes.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(size, *shape):
    return (size * (1 + np.abs(drawn(np.float32, *shape, seed=1)))).astype(np.float32)


def n_bits(folder, bits=4, block=32, zeros=False, depth=416, outputs=181):
    """Large enough that the import does not fold the weights into floats."""
    blocks = -(-depth // block)
    weights = {"w": drawn(np.uint8, outputs, blocks, block * bits // 8), "s": scales(0.01, outputs, blocks)}
    weights |= {"z": drawn(np.uint8, outputs, -(-blocks * bits // 8), seed=2)} if zeros else {}
    text = f"""g (float[n, m, {depth}] x) => (float[n, m, {outputs}] y) {{
        ["/dense/MatMul"] p = com.microsoft.MatMulNBits<K = {depth}, N = {outputs}, bits = {bits}, block_size = {block}>
            (x, w, s{", z" * zeros})
        y = Relu(p) }}"""
    return save_model(folder, HEADER + text, weights=weights), {"x": drawn(np.float32, 2, 19, depth)}


def dequantised_blocks(folder, dtype=ml_dtypes.int4, zeros=False):
    weights = {"w": drawn(dtype, 96, 37), "s": scales(0.01, 3, 37)} | (
        {"z": drawn(dtype, 3, 37, seed=2)} if zeros else {}
    )
    text = f"""g (float[n, m, 96] x) => (float[n, m, 37] y) {{
        d = DequantizeLinear<axis = 0, block_size = 32>(w, s{", z" * zeros})  y = MatMul(x, d) }}"""
    return save_model(folder, HEADER + text, weights=weights), {"x": drawn(np.float32, 2, 19, 96)}


def dynamic(folder, dtype=np.int8, zero=0):
    weights = {"w": drawn(dtype, 1100, 45), "v": drawn(dtype, 1100, 45, seed=3), "s": scales(1e-3, 45)}
    product = (
        """{0}i = MatMulInteger(q, {0}, qz, z)  {0}f = Cast<to = 1>({0}i)  {0}s = Mul(qs, s)  {0}y = Mul({0}f, {0}s)"""
    )
    text = f"""g (float[n, m, 1100] x) => (float[n, m, 45] y) {{
        q, qs, qz = DynamicQuantizeLinear(x)  {product.format("w")}  {product.format("v")}  y = Add(wy, vy) }}"""
    model = save_model(folder, HEADER + text, weights=weights | {"z": np.full(45, zero, dtype)})
    return model, {"x": drawn(np.float32, 2, 19, 1100)}


def residual_network(folder, dtype=np.uint8, weight_type=np.int8):
    """Three channels, padding, strides, groups, a pool, a residual sum and a classifier, between quantisers."""
    weights = {"zero": np.array(np.iinfo(dtype).min + 100, dtype), "step": np.float32(0.03)}
    lines = []

    def requantised(name, source):
        lines.append(f"{name}q = QuantizeLinear({source}, step, zero)  {name} = DequantizeLinear({name}q, step, zero)")

    def layer(name, call, *shape):
        zero = np.full(shape[0], 0 if weight_type == np.int8 else 131, weight_type)
        size = 0.008 / np.sqrt(np.prod(shape[1:]))
        parts = drawn(weight_type, *shape), scales(size, shape[0]), zero, drawn(np.float32, shape[0]) / 4
        weights.update(zip((f"{name}{part}" for part in "wszb"), parts, strict=True))
        lines.append(f"{name}d = DequantizeLinear<axis = 0>({name}w, {name}s, {name}z)")
        lines.append(f'["/{name}/op"] {name}y = {call}, {name}d, {name}b)')
        requantised(name, f"{name}y")

    requantised("image", "x")
    layer("stem", "Conv<pads = [1, 1, 1, 1]>(image", 24, 3, 3, 3)
    lines.append("largest = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(stem)")
    requantised("pooled", "largest")
    layer("grouped", "Conv<pads = [1, 1, 1, 1], group = 2>(pooled", 24, 12, 3, 3)
    lines.append("sum = Add(grouped, pooled)")
    requantised("joined", "sum")
    layer("down", "Conv<strides = [5, 5]>(joined", 10, 24, 1, 1)
    lines.append("flat = Flatten(down)")
    requantised("row", "flat")
    layer("head", "Gemm<transB = 1>(row", 33, 160)
    text = f"g (float[n, 3, 40, 40] x) => (float[n, 33] head, float[n, 24, 20, 20] joined) {{ {' '.join(lines)} }}"
    return save_model(folder, HEADER + text, weights=weights), {"x": drawn(np.float32, 2, 3, 40, 40)}


def qlinear(folder):
    weights = {"w": drawn(np.int8, 12, 8, 3, 3), "ws": scales(1e-3, 12), "wz": np.zeros(12, np.int8)}
    weights |= {"b": np.arange(-600, 600, 100, np.int32), "s": np.float32(0.03), "z": np.uint8(120)}
    weights |= {"v": drawn(np.int8, 8, 20), "vs": np.float32(0.003), "vz": np.int8(3)}
    text = """g (float[n, 8, 8, 8] x) => (float[n, 12, 8, 20] y) {
        q = QuantizeLinear(x, s, z)  c = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, wz, s, z, b)
        p = QLinearMatMul(c, s, z, v, vs, vz, s, z)  y = DequantizeLinear(p, s, z) }"""
    return save_model(folder, HEADER + text, weights=weights), {"x": drawn(np.float32, 2, 8, 8, 8)}


def embedding(folder):
    weights = {"t": drawn(np.uint8, 50, 12), "rows": scales(0.1, 50), "s": np.float32(0.2), "z": np.uint8(77)}
    text = """g (int64[n, m] ids) => (float[n, m, 12] y) {
        d = DequantizeLinear<axis = 0>(t, rows)  a = Gather(d, ids)
        found = Gather(t, ids)  b = DequantizeLinear(found, s, z)  y = Add(a, b) }"""
    return save_model(folder, HEADER + text, weights=weights), {"ids": np.array([[0, 49, -2], [7, 7, 3]])}
