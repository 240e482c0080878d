import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from converter import hlir as h
from converter.errors import InvalidParameterError, UnsupportedDataTypeError
from converter.hlir import Attribute, Builder, Type
from converter.runtime import Program
from tests.hlir.running import build, execute, run

ODD_NAME = 'a "b" \\ }\n%0 = é \U0001f600\0'


def test_types_describe_themselves():
    type_ = Type.tensor(["batch", 3, 4], "bfloat16")
    assert (type_.rank, type_.dynamic_dimensions, str(type_.size)) == (3, (0,), "12*batch")
    assert type_.text == "tensor<?x3x4xbf16>"
    assert Type.tuple_of(Type.scalar(bool), type_).text == "tuple<tensor<i1>, tensor<?x3x4xbf16>>"
    assert Type.quantized([2], "uint8", 0.5, 128).quantization == h.Quantization(0.5, 128)
    assert h.Layout("NCHW").permutation_to("NHWC") == (0, 2, 3, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Type.tensor([-1], "float32"),
        lambda: Type.tensor([1.5], "float32"),
        lambda: Type.scalar("flot"),
        lambda: Type.quantized([], "int8", 0.5, 200),
        lambda: Attribute.of(object()),
        lambda: h.Layout("NCHW").permutation_to("NHC"),
        lambda: h.constant(1),
        lambda: Builder("net", {"note": 1}),
    ],
)
def test_nonsense_is_refused(make):
    with pytest.raises(InvalidParameterError):
        make()


def test_an_op_describes_itself():
    with Builder() as builder, builder.location("/layer/add"):
        x, two = builder.input("x", Type.tensor([2], "int32")), h.constant([1, 2], "int32")
        total = x + two
    assert (x.name, x.is_argument, x.is_constant, x.constant) == ("x", True, False, None)
    assert two.is_constant and two.constant.tolist() == [1, 2]
    assert (total.name, total.location, list(total.operands)) == ("stablehlo.add", "/layer/add", [x, two])


def test_any_name_survives_printing():
    with Builder(ODD_NAME, {"my.note": ODD_NAME}) as builder, builder.location(ODD_NAME):
        builder.output(ODD_NAME, -builder.input(ODD_NAME, Type.tensor([ODD_NAME], "float32")))
    module = builder.module
    main = module.body.operations[0]
    tags = main.attributes["arg_attrs"][0]
    found = [module.operation.attributes["my.note"], tags["hlir.name"], tags["hlir.dims"][0]]
    assert [attribute.value for attribute in found] == [ODD_NAME] * 3
    assert builder.text.isascii()


@pytest.mark.parametrize("count", [16, 64])
@pytest.mark.parametrize(
    "name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "uint64", "int8"]
)
def test_constants_keep_their_bits(name, count):
    dtype = np.dtype(name)
    array = np.frombuffer(np.random.default_rng(1).bytes(count * dtype.itemsize), dtype).copy()
    if h.kind_of(dtype) == "float":
        array[:5] = [np.inf, -np.inf, np.nan, -0.0, ml_dtypes.finfo(dtype).smallest_subnormal]
    assert run(lambda: h.constant(array.reshape(2, -1)))[0].tobytes() == array.tobytes()


@pytest.mark.parametrize("name", ["bool", "int4", "uint4", "complex64"])
def test_constants_of_narrow_and_complex_types(name):
    array = (np.arange(40) % 3).astype(name)
    np.testing.assert_array_equal(run(lambda: h.constant(array))[0], array, strict=True)


def test_bounds_are_recorded():
    with Builder() as builder:
        builder.output("y", builder.input("x", Type.tensor(["n", 3], "int8"), min_shape=[1, 3], max_shape=[8, 3]))
        with pytest.raises(InvalidParameterError, match="within its bounds"):
            builder.input("z", Type.tensor([4], "int8"), max_shape=[2])
    assert (
        'hlir.dims = ["n", "3"], hlir.min_shape = array<i64: 1, 3>, hlir.max_shape = array<i64: 8, 3>' in builder.text
    )
    assert builder.is_dynamic
    assert not build(h.tanh, np.float32([1])).is_dynamic


def test_functions_composites_and_weights():
    with Builder() as builder:
        with builder.function("square", attributes={"my.pure": True}) as square:
            builder.output("squared", builder.input("v", Type.tensor(["n"], "float32")) ** 2)
        x = builder.input("x", Type.tensor([2], "float32"))
        builder.weight("unused", Type.tensor([9], "float32"))
        w = builder.weight("w", Type.tensor([3], "float32"), np.float32([1, 2, 3]))
        halves = [builder.trace("half", [x.type], lambda v: v / 2) for _ in range(2)]
        builder.output("y", h.composite("my.half", halves[0], h.call(square, x), {"axes": (0,), "eps": 1e-6})[0])
        builder.output("z", h.call(square, w)[0])
    assert halves[0] is halves[1]
    assert builder.weight_keys == ["w"]
    assert "{axes = array<i64: 0>, eps = 1.0e-06 : f64}" in builder.text
    assert [y.tolist() for y in execute(builder, np.float32([2, 4]))] == [[2, 8], [1, 4, 9]]


def test_strings_can_be_named_but_not_compiled():
    with Builder() as builder:
        builder.output("y", builder.input("x", Type.tensor([2], "string")))
    with pytest.raises(UnsupportedDataTypeError):
        Program(builder.text).compile()


def test_the_hash_is_the_same_in_every_process_and_needs_no_jax():
    script = """if True:
        import sys
        from converter import hlir
        with hlir.Builder() as builder:
            x = builder.input("x", hlir.Type.tensor(["a", "b", "c"], "float32"))
            builder.output("y", hlir.concatenate([x.reshape([-1]), x[0, 0], x[:, 0, 0]])[1:] * 2)
        print(builder.content_hash, "jax" in sys.modules)
    """
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    )
    assert first == second
    assert first.split()[1] == "False"


def test_the_manual_runs_and_names_everything_public():
    manual = (Path(__file__).parents[2] / "docs" / "builder.md").read_text()
    exec(manual.split("```python")[1].split("```")[0], {})
    assert [name for name in h.__all__ if not re.search(rf"`{name}\b", manual)] == []


def test_a_callee_does_not_lend_its_dimension_names():
    with Builder() as builder:
        with builder.function("negate") as negate:
            builder.output("negated", -builder.input("v", Type.tensor(["n"], "int64")))
        builder.input("x", Type.tensor(["n"], "int64"))
        builder.output("y", h.from_sizes(h.call(negate, h.constant([1, 2, 3]))[0].shape))
    assert execute(builder, np.arange(5))[0].tolist() == [3]
