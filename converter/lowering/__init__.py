"""Turns a graph into HLIR. Every module of this package is loaded for its `@lowers` functions.

Public are the annotations that a plugin's lowering may use. The rest takes a model, which is private.
"""

from converter.lowering.driver import can_lower as can_lower
from converter.lowering.driver import lower as lower
from converter.lowering.emitter import Emitter
from converter.lowering.registry import Constant, Ints, Sizes

__all__ = ["Constant", "Emitter", "Ints", "Sizes"]
__members__ = {"Emitter": "inline op shape size"}
