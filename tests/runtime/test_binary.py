"""Saving, loading and caching compiled code."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from converter import errors, hlir
from converter.hlir import Builder, Type
from converter.runtime import CompiledProgram, Executor, Program, RecompiledWarning
from converter.runtime.storage import binary
from tests.support import ROOT

RANDOM = np.random.default_rng(0)
FIRST = RANDOM.normal(size=(8, 6)).astype(np.float32)
SECOND = RANDOM.normal(size=(8, 3)).astype(ml_dtypes.bfloat16)
X = RANDOM.normal(size=(4, 6)).astype(np.float32)
Y = np.tanh(X @ FIRST.T) @ SECOND.astype(np.float32)


@pytest.fixture(scope="module")
def network():
    with Builder("network") as builder:
        x = builder.input("x", Type.tensor(["batch", 6], np.float32))
        first = builder.weight("first", Type.tensor(FIRST.shape, FIRST.dtype), FIRST)
        second = builder.weight("second", Type.tensor(SECOND.shape, SECOND.dtype), SECOND)
        hidden = hlir.tanh(hlir.matmul(x, hlir.transpose(first)))
        builder.output("y", hlir.matmul(hidden, hlir.convert(second, np.float32)))
    return Program(builder)


@pytest.fixture(scope="module")
def compiled(network):
    return network.compile(shapes=[{"x": (1, 6)}, [X.shape]])


@pytest.fixture
def saved(compiled, tmp_path):
    compiled.save(tmp_path / "network.bin")
    return tmp_path / "network.bin"


def assert_runs(program, **how):
    np.testing.assert_allclose(Executor(program, **how).run([X])["y"], Y, atol=1e-5)


ELSEWHERE = """
import numpy as np
from converter.runtime import *
x = np.load("x.npy")
for arch in ("xla-cpu", "iree-cpu"):
    program = CompiledProgram.load(f"{arch}.bin")
    y = np.concatenate([Executor(program).run([part])["y"] for part in (x, x[:1])])
    np.savez(arch, y=y, compilations=program.compilations)

program = CompiledProgram.load("xla-cpu.bin")
for rows in (4, 2):
    a, b = (Executor(program, d).run([np.ones((rows, 6), "f")], on_device=True)["y"] for d in ("cpu:1", 0))
    print(a.device, b.device, np.array_equal(a, b))
"""


@pytest.fixture(scope="module")
def elsewhere(network, compiled, tmp_path_factory):
    """The folder in which a process with two devices ran the binaries, and what it printed."""
    folder = tmp_path_factory.mktemp("elsewhere")
    for each in (compiled, network.compile("-arch=iree-cpu", shapes=[{"x": (1, 6)}, {"x": (4, 6)}])):
        each.save(path := folder / f"{each.options.arch}.bin")
        assert path.stat().st_size == each.size
    np.save(folder / "x.npy", X)
    command = [sys.executable, "-W", "error::UserWarning", "-c", ELSEWHERE]
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout.split()


@pytest.mark.parametrize("arch", ["xla-cpu", "iree-cpu"])
def test_a_binary_runs_in_another_process_without_compiling(elsewhere, arch):
    results = np.load(elsewhere[0] / f"{arch}.npz")
    assert results["compilations"] == 0
    np.testing.assert_allclose(results["y"], np.concatenate([Y, Y[:1]]), atol=1e-5)


def test_a_binary_runs_on_the_chosen_device(elsewhere):
    assert elsewhere[1] == ["cpu:1", "cpu:0", "True"] * 2


def test_a_binary_compiles_the_shapes_that_it_lacks(saved):
    program = CompiledProgram.load(saved)
    np.testing.assert_allclose(Executor(program).run([X[:3]])["y"], Y[:3], atol=1e-5)
    assert program.compilations == 1


@pytest.mark.parametrize(
    ("arch", "mark"),
    [("iree-aarch64", b"\x7fELF"), ("iree-cuda:sm_86", b".target sm_86"), ("iree-vulkan", b"\x03\x02\x23\x07")],
)
def test_code_is_made_for_absent_devices(network, arch, mark):
    content = network.compile(arch=arch, hlir="plain", shapes=[[X.shape]]).binary
    assert mark in content
    if arch == "iree-aarch64":
        assert content[content.index(mark) + 18] == 183  # e_machine: EM_AARCH64


@pytest.mark.parametrize("part", ["jaxlib", "processor"])
def test_foreign_code_is_replaced_with_a_notice(saved, part):
    content = binary.read_binary(saved)
    useless = dict.fromkeys(content.code, b"for another machine")
    tensors, metadata = binary.pack(content._replace(code=useless, toolchain=content.toolchain | {part: "other"}))
    safetensors.numpy.save_file(tensors, saved.with_name("foreign.bin"), metadata)
    with pytest.warns(RecompiledWarning, match=f"built for {part} other"):
        assert_runs(CompiledProgram.load(saved.with_name("foreign.bin")))


def test_any_damage_is_refused(saved):
    clean = saved.read_bytes()
    header_end = 8 + len(clean[8 : 8 + int.from_bytes(clean[:8], "little")].rstrip())
    positions = [*range(0, header_end, 7), *RANDOM.integers(header_end + 8, len(clean), 50)]
    flipped = (clean[:at] + bytes([clean[at] ^ 1]) + clean[at + 1 :] for at in positions)
    for damaged in (b"", clean[:100], clean[:-1], clean + b"\0", *flipped):
        saved.write_bytes(damaged)
        with pytest.raises(errors.InvalidProgramError, match=r"network\.bin"):
            CompiledProgram.load(saved)


def test_a_newer_format_is_refused(saved):
    saved.write_bytes(saved.read_bytes().replace(b'"version":"1"', b'"version":"2"'))
    with pytest.raises(errors.InvalidProgramError, match=r"format version '2'.*Upgrade"):
        CompiledProgram.load(saved)


def test_a_loaded_binary_can_be_saved_over_itself(saved):
    program = CompiledProgram.load(saved)
    program.specialise([(2, 6)])
    program.save(saved)
    again = CompiledProgram.load(saved)
    assert_runs(again)
    Executor(again).run([X[:2]])
    assert again.compilations == 0


def test_a_weight_of_the_wrong_shape_is_refused(network):
    program = Program(network.text, {"first": FIRST.T, "second": SECOND}).compile()
    with pytest.raises(errors.InvalidProgramError, match=r"'first' is float32\[6, 8\]"):
        Executor(program).run([X])


def test_the_disk_cache_is_used_unless_it_is_damaged(network, tmp_path):
    def compilations():
        assert_runs(program := network.compile(cache=tmp_path / "cache", hlir="plain"))
        return program.compilations

    assert [compilations(), compilations()] == [1, 0]
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [compilations(), compilations()] == [1, 0]
