"""Turns a graph into HLIR. Every module of this package is loaded for its `@lowers` functions."""

from converter.lowering.driver import Lowered, can_lower, lower
from converter.lowering.emitter import Emitter
from converter.lowering.registry import Constant, CustomLowerings, Ints, Sizes, lowers

__all__ = ["Constant", "CustomLowerings", "Emitter", "Ints", "Lowered", "Sizes", "can_lower", "lower", "lowers"]
