from converter.runtime.storage.tensors import StoredTensors  # noqa: F401
