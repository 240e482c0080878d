"""How each op of StableHLO is computed on padded tensors. An op without a rule keeps its stage from being padded."""

from converter.runtime.padding.rules import indexing, mixing, moving, pointwise, reshaping  # noqa: F401
from converter.runtime.padding.rules.registry import RULES

__all__ = ["RULES"]
