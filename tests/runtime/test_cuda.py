"""Runs only where JAX has a CUDA device."""

import jax
import numpy as np
import pytest

from converter import hlir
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
    Executor(program).run([x], outputs={"y": (on_device := torch.zeros_like(x))})
    np.testing.assert_allclose(on_device.cpu(), Y, atol=2e-4)
    small = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    assert torch.equal(torch.from_dlpack(Tensor(small)), small)


def test_a_run_takes_its_place_on_a_stream_of_pytorch(program):
    torch = pytest.importorskip("torch")
    with (stream := torch.cuda.Stream()):
        x = torch.zeros(64, 256, device="cuda")
        torch.cuda._sleep(10**8)
        x += torch.from_numpy(X).cuda(non_blocking=True)
        doubled = Executor(program).run_async([x], stream).result()["y"] * 2
    stream.synchronize()
    np.testing.assert_allclose(doubled.cpu(), 2 * Y, atol=4e-4)


def test_tensorfloat_is_an_option(program):
    y = Executor(Program(program.hlir, {"w": WEIGHT}).compile("-arch=cuda -tf32=on")).run([X])["y"]
    np.testing.assert_allclose(y, Y, atol=0.1)
