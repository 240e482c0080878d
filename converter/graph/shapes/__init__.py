"""Symbolic shape rules, for the ops whose sizes take arithmetic and for the commonest others. ONNX infers the rest."""

from converter.graph.shapes import arithmetic, attention, movement, spatial  # noqa: F401  (they register their rules)
from converter.graph.shapes.rules import fresh_size, is_fresh, output_shapes

__all__ = ["fresh_size", "is_fresh", "output_shapes"]
