"""With `pad`, IREE compiles a dynamic stage once for all shapes."""

import numpy as np
import pytest

from converter import hlir
from converter.hlir import Builder, Type
from converter.runtime import CompiledProgram, Executor, PaddingWarning, Program
from converter.runtime.stages.steps import IllShapedError
from tests.runtime.test_padding import inputs_of, program_of

pytestmark = pytest.mark.filterwarnings("error::converter.runtime.PaddingWarning")


def assert_same(executor, exact, sizes):
    got, wanted = executor.run(inputs_of(*sizes)), exact.run(inputs_of(*sizes))
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], 1e-3, 1e-3, err_msg=name, strict=True)


def test_one_compilation_serves_all_shapes_also_from_a_binary(tmp_path):
    # IREE gets the product in "attention" wrong past 64 keys if it may tile the data.
    program = program_of(["attention"], ["take", "rows", "update", "positions"])
    compiled, exact = program.compile(arch="iree", pad=True), Executor(program.compile(kernels=False))
    assert_same(Executor(compiled), exact, (1, 5, 6))
    assert compiled.compilations == 1
    compiled.save(tmp_path / "model.bin")
    loaded = CompiledProgram.load(tmp_path / "model.bin")
    assert_same(Executor(loaded), exact, (3, 70, 131))
    assert loaded.compilations == 0


def test_invalid_shapes_are_refused_and_broadcasts_and_empty_axes_are_served():
    with Builder() as builder:
        x, y, past = (builder.input(name, Type.tensor([name], np.float32)) for name in ("x", "y", "p"))
        builder.output("z", hlir.concatenate([past, x[1:] + y**3]))
    executor, ramp = Executor(Program(builder).compile(arch="iree", pad=True)), np.arange(-4, 300, dtype=np.float32)

    def check(*sizes):
        x, y, past = (ramp[:size] for size in sizes)
        np.testing.assert_allclose(executor.run([x, y, past])["z"], np.concatenate([past, x[1:] + y**3]), 1e-5)

    check(5, 4, 2)
    check(200, 199, 7)
    assert executor.program.compilations == 1
    with pytest.raises(IllShapedError, match="cannot run on these inputs"):
        executor.run([ramp[:5], ramp[:3], ramp[:2]])
    check(5, 1, 2)
    check(5, 4, 0)


def test_an_op_without_a_dynamic_form_is_named_and_padded():
    program = program_of(["put"])
    executor = Executor(program.compile(arch="iree", pad=True))
    with pytest.warns(PaddingWarning, match="iree-cpu cannot compile once for all shapes: .* stablehlo.scatter"):
        assert_same(executor, Executor(program.compile()), (3, 5, 6))


def test_a_scatter_skips_an_index_that_is_out_of_range():
    with Builder() as builder:
        x, at = builder.input("x", Type.tensor([3, 2], np.float32)), builder.input("at", Type.tensor([4, 2], np.int64))
        builder.output("y", hlir.scatter_nd(x, at, hlir.constant([1.0, 2.0, 3.0, 4.0])))
    feeds = [np.zeros((3, 2), np.float32), np.array([[0, 2], [2, 1], [-1, 3], [1 << 40, 0]])]
    got = Executor(Program(builder).compile(arch="iree")).run(feeds)["y"]
    np.testing.assert_array_equal(got, [[0, 0], [0, 0], [0, 2]])
