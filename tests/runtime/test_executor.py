"""Programs, options, executors, tensors and streams."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from converter import errors, hlir
from converter.hlir import Builder, Type
from converter.runtime import CompileOptions, Executor, Program, Stream, Tensor

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def affine():
    with Builder() as builder:
        x = builder.input("x", Type.tensor(["batch", 3], np.float32))
        shift = builder.input("shift", Type.tensor([], np.float32))
        builder.output("y", x * 2 + shift)
        builder.output("same", x)
    return Executor(Program(builder).compile())


def test_inputs_and_outputs_are_described(affine):
    assert [(each.name, str(each)) for each in affine.inputs] == [("x", "float32[batch, 3]"), ("shift", "float32[]")]
    assert [(each.name, each.shape) for each in affine.outputs] == [("y", (None, 3)), ("same", (None, 3))]


@pytest.mark.parametrize("inputs", [{"shift": 1, "x": X}, [X, np.float32(1)], {0: X.tolist(), "shift": jnp.float32(1)}])
def test_inputs_go_by_name_or_index(affine, inputs):
    np.testing.assert_array_equal(affine.run(inputs)["y"], X * 2 + 1, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "Missing input: 'shift'"),
        ({"x": X, "shfit": 1}, "Did you mean 'shift'"),
        ([X, 1, 2], "no input 2"),
        ({0: X, "x": X, "shift": 1}, "given twice"),
        ([X.astype(np.float64), 1], "is float64, but the model takes float32"),
        ([X, None], "Input 'shift'.*not NoneType"),
        ([[[1], [2, 3]], 1], "not a tensor of float32"),
        (X, "as a dict or a list"),
    ],
)
def test_wrong_inputs_are_refused(affine, inputs, message):
    with pytest.raises(errors.InvalidParameterError, match=message):
        affine.run(inputs)


@pytest.mark.parametrize("arch", ["xla-cpu", "iree-cpu"])
def test_element_types_survive(arch):
    given = {
        "i64": np.array([2**40 + 1, -3]),
        "u32": np.array([2**32 - 1, 0], np.uint32),
        "f64": np.array([1 + 1e-12, 1e300]),
        "bool": np.array([True, False]),
        "bf16": np.array([1.5, -2], ml_dtypes.bfloat16),
    }
    with Builder() as builder:
        for name, array in given.items():
            x = builder.input(name, Type.tensor([2], array.dtype))
            builder.output(name, hlir.concatenate([x[1:], x[:1]]))
    for name, array in Executor(Program(builder).compile(arch=arch)).run(given).items():
        assert (array.dtype, array.tolist()) == (given[name].dtype, given[name][::-1].tolist())


def test_outputs_are_the_callers_own(affine):
    x = Tensor.allocate([16, 3], np.float32).numpy()
    on_host, on_device = affine.run([x, 0])["same"], affine.run([x, 0], on_device=True)["same"]
    on_host += 1
    x += 5
    assert (on_host.max(), on_device.numpy().max()) == (1, 0)


def test_strided_inputs_and_output_buffers(affine):
    memory = np.zeros((3, 4), np.float32)
    buffer = memory.T[::2]
    assert Tensor(buffer).strides == (2, 4)
    assert affine.run([X[::-1, ::-1], 0], outputs={"y": buffer})["y"] is buffer
    np.testing.assert_array_equal(memory, [[10, 0, 4, 0], [8, 0, 2, 0], [6, 0, 0, 0]])


def test_a_wrong_buffer_is_refused_before_any_is_written(affine):
    good = np.zeros_like(X)
    with pytest.raises(errors.InvalidParameterError, match=r"Output 'same'.*shape and type"):
        affine.run([X, 1], outputs=[good, np.zeros(3, np.float32)])
    with pytest.raises(errors.InvalidParameterError, match="read-only"):
        affine.run([X, 1], outputs=[np.broadcast_to(good, X.shape)])
    assert not good.any()


def test_outputs_come_from_the_allocator(affine):
    made = {}
    got = affine.run([X, 1], allocator=lambda name, *kind: made.setdefault(name, Tensor.allocate(*kind, "cpu")))
    assert got == made
    np.testing.assert_array_equal(made["y"], X * 2 + 1)


def test_tensors_stay_on_the_device_between_runs(affine):
    y = affine.run([Tensor(X).to("cpu:0"), 0], on_device=True)["y"]
    assert (y.device, y.strides) == ("cpu:0", (3, 1))
    np.testing.assert_array_equal(affine.run([y, 0])["y"], X * 4)


class Foreign:
    """Another library's tensor, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __dlpack__(self): ...


def test_dlpack_shares_memory_both_ways(affine):
    memory = np.zeros_like(X)
    affine.run([Foreign(X), 1], outputs=[Foreign(memory)])
    np.testing.assert_array_equal(memory, X * 2 + 1)
    assert np.shares_memory(np.from_dlpack(Tensor(memory)), memory)
    np.testing.assert_array_equal(np.from_dlpack(Tensor(X).to("cpu")), X)


def test_dlpack_carries_bfloat16():
    back = Tensor(Foreign(Tensor(X.astype(ml_dtypes.bfloat16))))
    assert (back.dtype, back.numpy().tolist()) == (ml_dtypes.bfloat16, X.tolist())


def test_an_absent_device_is_refused(affine):
    with pytest.raises(errors.UnsupportedDeviceError, match="Present: cpu:0"):
        Executor(affine.program, "cpu:99")
    with pytest.raises(errors.UnsupportedDeviceError, match="host, cpu:0"):
        Tensor(X).to("abacus")


def test_threads_share_one_executor(affine):
    def run(number):
        return affine.run([np.ones((4 + number % 2, 3), np.float32), number])["y"]

    before = affine.program.compilations
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, range(64)))
    assert [(len(y), y.min(), y.max()) for y in results] == [(4 + n % 2, n + 2, n + 2) for n in range(64)]
    assert affine.program.compilations == before + 2


def test_a_stream_runs_in_order_and_later(affine):
    gate, buffer = threading.Event(), np.zeros_like(X)
    with Stream() as stream:
        stream.submit(gate.wait)
        affine.run_async([X, 1], stream, outputs=[buffer])
        second = affine.run_async([buffer, 0], stream)
        try:
            with pytest.raises(errors.TimedOutError):
                stream.synchronize(timeout=0.01)
            assert not buffer.any()
        finally:
            gate.set()
        stream.synchronize()
    np.testing.assert_array_equal(second.result()["y"], X * 4 + 2)


def test_a_stream_raises_its_first_error_at_synchronize_and_recovers(affine):
    stream, buffer = Stream(), np.zeros_like(X)
    affine.run_async([X], stream)
    affine.run_async([X, 1], stream, outputs=[buffer])
    with pytest.raises(errors.InvalidParameterError, match="Missing input"):
        stream.synchronize()
    assert not buffer.any()
    affine.run_async([X, 1], stream, outputs=[buffer])
    stream.synchronize()
    assert buffer.all()


def test_the_last_option_of_a_kind_wins(affine):
    compiled = Program(affine.program.hlir).compile("-arch=iree -resource=4", "-hlir=plain", "-arch=cpu", resource=1)
    assert compiled.options == CompileOptions("xla-cpu", 1, "plain")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("-speed=high", "Valid: -arch=VALUE, -resource=VALUE, -hlir=VALUE"),
        ("arch", "Valid: -arch=VALUE"),
        ("-arch=tpu", "Valid: iree-aarch64, iree-cpu, iree-cuda, iree-vulkan, xla-cpu, xla-cuda"),
        ("-arch=xla-cpu:haswell", "Unknown arch"),
        ("-resource=0", "number of cores"),
        ("-hlir=fast", "Valid: default, plain"),
    ],
)
def test_a_wrong_option_lists_the_valid_ones(affine, option, message):
    with pytest.raises(errors.InvalidOptionError, match=message):
        Program(affine.program.hlir).compile(option)


def test_a_program_on_one_core_takes_tensors_from_any_other(affine):
    single = Executor(Program(affine.program.hlir).compile("-resource=1"))
    y = single.run([Tensor(X).to("cpu"), 0], on_device=True)["y"]
    np.testing.assert_array_equal(affine.run([y, 0])["y"], X * 4)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("func.func @main() {\n  nonsense\n}", errors.InvalidProgramError, "line 2, column 3"),
        ("", errors.InvalidProgramError, "no function @main"),
        ("module attributes {hlir.version = 2 : i32} {}", errors.InvalidProgramError, "Upgrade"),
        ("func.func @main() { call @main() : () -> ()\nreturn }", errors.InvalidProgramError, "recursive"),
        ("func.func @main(%s: tensor<2x!hlir.string>) { return }", errors.UnsupportedDataTypeError, "strings"),
        ("func.func @main(%x: tensor<*xf32>) { return }", errors.UnsupportedDataTypeError, "ranked"),
        ("func.func @main(%x: tensor<2xf32> {hlir.dims = 3}) { return }", errors.InvalidProgramError, "describe"),
        ('func.func @main(%w: tensor<f32> {hlir.weight = "w"}) { return }', errors.InvalidProgramError, "lack 'w'"),
    ],
)
def test_a_bad_program_is_refused_with_the_cause(text, error, message):
    with pytest.raises(error, match=message):
        Program(text).compile()


def test_an_allocation_beyond_memory_is_reported():
    with Builder() as builder:
        size = hlir.to_size(builder.input("size", Type.tensor([], np.int64)))
        builder.output("y", hlir.iota([size, size, size], 0, np.float32))
    with pytest.raises(errors.OutOfMemoryError):
        Executor(Program(builder).compile()).run([100_000])


@pytest.mark.parametrize("pipeline", ["default", "plain"])
def test_a_grouped_convolution_is_the_same_in_each_pipeline(pipeline):
    random = np.random.default_rng(0)
    x, kernel = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((2, 4, 5, 6), (6, 2, 2, 3)))
    with Builder() as builder:
        image = builder.input("x", Type.tensor(["batch", 4, 5, 6], np.float32))
        weight = builder.weight("w", Type.tensor(kernel.shape, np.float32), kernel)
        builder.output("y", hlir.convolution(image, weight, groups=2))
    windows = np.lib.stride_tricks.sliding_window_view(x.reshape(2, 2, 2, 5, 6), (2, 3), (3, 4))
    wanted = np.einsum("ngchwij,gocij->ngohw", windows, kernel.reshape(2, 3, 2, 2, 3)).reshape(2, 6, 4, 4)
    np.testing.assert_array_equal(Executor(Program(builder).compile(hlir=pipeline)).run([x])["y"], wanted)


def test_xla_takes_the_option_chosen_for_long_attention():
    with Builder() as builder:
        x = builder.input("x", Type.tensor([1, 2, 2100, 2], np.float32))
        builder.output("y", hlir.reduce_sum(hlir.matmul(x, hlir.transpose(x, [0, 1, 3, 2])), [3]))
    y = Executor(Program(builder).compile()).run([np.ones((1, 2, 2100, 2), np.float32)])["y"]
    np.testing.assert_array_equal(y, np.full((1, 2, 2100), 4200))
