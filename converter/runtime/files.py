from converter.runtime.storage.files import reading, replacing  # noqa: F401
