import ml_dtypes
import numpy as np
import pytest

from converter.errors import InvalidParameterError, MissingFileError
from converter.runtime.npz import read_tensors, write_tensors


def test_any_name_and_type_comes_back(tmp_path):
    tensors = {
        "file": np.array(1.5),
        "/a/b:0": np.zeros((0, 3), np.int8),
        "größe.npy": np.asfortranarray(np.arange(6).reshape(2, 3)),
        "": np.array([True]),
        "words": np.array(["a", "bc"]),
        **{name: np.array([1, 2], name) for name in ("bfloat16", "float8_e5m2", "float8_e4m3fn", "int4")},
    }
    write_tensors(tmp_path / "no suffix", tensors)
    back = read_tensors(tmp_path / "no suffix")
    assert list(back) == list(tensors)
    for name, array in tensors.items():
        assert (back[name].dtype, back[name].shape, back[name].tolist()) == (array.dtype, array.shape, array.tolist())
    assert np.load(tmp_path / "no suffix")["bfloat16"].view(ml_dtypes.bfloat16).tolist() == [1, 2]


def test_compressed_and_big_endian_files_are_read(tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=np.array([1, 2], ">f4"))
    np.testing.assert_array_equal(read_tensors(tmp_path / "in.npz")["x"], np.array([1, 2], np.float32), strict=True)


def test_pickled_objects_are_not_loaded(tmp_path):
    np.savez(tmp_path / "in.npz", feeds={"x": 1})
    with pytest.raises(InvalidParameterError, match=r"'feeds'.*pickled"):
        read_tensors(tmp_path / "in.npz")


def test_files_that_are_no_archive_are_named_as_such(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3))
    with pytest.raises(InvalidParameterError, match=r"not an \.npz file.*numpy\.savez"):
        read_tensors(tmp_path / "x.npy")
    with pytest.raises(InvalidParameterError, match="directory"):
        read_tensors(tmp_path)
    with pytest.raises(MissingFileError):
        read_tensors(tmp_path / "absent.npz")


def test_a_damaged_file_is_refused_or_unchanged(tmp_path):
    np.savez_compressed(path := tmp_path / "in.npz", x=np.arange(20))
    clean = path.read_bytes()
    refused = 0
    for position in range(len(clean)):
        path.write_bytes(clean[:position] + bytes([clean[position] ^ 0x55]) + clean[position + 1 :])
        try:
            assert all(array.tolist() == list(range(20)) for array in read_tensors(path).values())
        except InvalidParameterError:
            refused += 1
    assert refused > len(clean) / 2


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    write_tensors(path := tmp_path / "out.npz", {"y": 1})
    with pytest.raises(InvalidParameterError, match="cannot hold the name"):
        write_tensors(path, {"y": 2, "a\0b": 3})
    assert (read_tensors(path), list(tmp_path.iterdir())) == ({"y": 1}, [path])
