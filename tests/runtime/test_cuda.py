"""Runs only where JAX has a CUDA device."""

import jax
import numpy as np
import pytest

from converter import hlir
from converter.errors import InvalidParameterError
from converter.hlir import Builder, Type
from converter.runtime import CompiledProgram, Executor, Program, Tensor

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs an NVIDIA GPU and JAX's CUDA plugin")

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(256, 256)).astype(np.float32)
X = RANDOM.normal(size=(64, 256)).astype(np.float32)
Y = X.astype(np.float64) @ WEIGHT.T


@pytest.fixture(scope="module")
def program():
    with Builder() as builder:
        x = builder.input("x", Type.tensor(["batch", 256], np.float32))
        y = hlir.matmul(x, hlir.transpose(builder.weight("w", Type.tensor([256, 256], np.float32), WEIGHT)))
        count = hlir.to_size(hlir.reduce_sum(hlir.convert(x[:, 0] > 0, np.int64), [0]))
        builder.output("y", y)
        builder.output("head", hlir.slice_axis(y, 0, 0, count))
    return Program(builder).compile("-arch=cuda")


def test_stages_run_in_full_float32_and_from_a_binary(program, tmp_path):
    first = Executor(program).run([X])
    program.save(tmp_path / "cuda.bin")
    loaded = CompiledProgram.load(tmp_path / "cuda.bin")
    for got in (first, Executor(loaded, "cuda:0").run([X])):
        np.testing.assert_allclose(got["y"], Y, atol=2e-4)
        np.testing.assert_allclose(got["head"], Y[: (X[:, 0] > 0).sum()], atol=2e-4)
    assert loaded.compilations == 0


def test_tensors_move_between_host_and_device(program):
    x, y = Tensor.allocate(X.shape, X.dtype, "cuda"), Tensor.allocate(X.shape, X.dtype, "cuda")
    x.copy_from(X)
    Executor(program).run([x], outputs={"y": y})
    assert y.device == "cuda:0"
    np.testing.assert_allclose(y.to("host").numpy(), Y, atol=2e-4)


def test_pytorch_exchanges_tensors(program):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X).cuda()
    y = torch.from_dlpack(Executor(program).run([x], on_device=True)["y"])
    assert y.is_cuda
    np.testing.assert_allclose(y.cpu(), Y, atol=2e-4)
    on_host = torch.zeros(256, 64).T
    Executor(program).run([x], outputs={"y": on_host})
    np.testing.assert_allclose(on_host, Y, atol=2e-4)
    with pytest.raises(InvalidParameterError, match="another library"):
        Executor(program).run([x], outputs={"y": x})
    small = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    assert torch.equal(torch.from_dlpack(Tensor(small)), small)
