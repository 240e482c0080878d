"""Assertions for the tests of a plugin."""

from converter.testing.assertions import assert_fuses, assert_refuses

__all__ = ["assert_fuses", "assert_refuses"]
__members__: dict[str, str] = {}
