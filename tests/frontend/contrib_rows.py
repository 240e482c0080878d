"""Operands and rows for the tests of the com.microsoft ops."""

import numpy as np

from tests.single_op import Fixed, case, normal

X, OTHER, GAMMA, BETA = normal(2, 5, 16), normal(2, 5, 16, seed=1), Fixed(normal(16)), Fixed(normal(16, seed=1))
SIZES = (2, 5)
QKV = [X, Fixed(normal(16, 48) / 4), Fixed(normal(48))]
MASK = np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
PAST = normal(2, 4, 3, 4)
COS, SIN = Fixed(np.cos(normal(20, 8))), Fixed(np.sin(normal(20, 8)))
IDS = np.int32([[1, 0, 1, 1, 0], [0, 0, 1, 0, 1]])
SCALE, ZERO = Fixed(0.037, np.float32), Fixed(120, np.uint8)
OUT = Fixed(0.053, np.float32), Fixed(100, np.uint8)


def ms(op_type, *inputs, **how):
    return case(f"com.microsoft:{op_type}", *inputs, **how)


def grouped(batch, length, room, filled, *more, has_keys=True, **how):
    """GroupQueryAttention with four heads over two, given `length` new tokens."""
    new = [normal(batch, length * (has_keys or not i), width, seed=i) for i, width in enumerate((64, 32, 32))]
    past = [normal(batch, 2, room, 16, seed=i) for i in range(2)]
    lengths = np.int32(filled) - 1, np.int32(max(filled))
    return ms("GroupQueryAttention", *new, *past, *lengths, *more, num_heads=4, kv_num_heads=2, **{"outputs": 3, **how})
