"""Limits on a model, far above anything real. A file past one is refused before the work starts."""

from converter.errors import InvalidProgramError

MOST_NODES = 1_000_000
"""Counted with every function call expanded."""
DEEPEST_NESTING = 30
"""Of subgraphs and function calls together."""
MOST_IMPLIED_BYTES = 1 << 30
"""Of a constant whose file lists only some elements: a sparse one, or one that repeats its last."""
MOST_TAPS = 16_384
"""Of a window whose elements are read by a node each."""


def require_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise InvalidProgramError(f"subgraphs and functions are nested past the limit of {DEEPEST_NESTING} levels")


def require_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise InvalidProgramError(f"the model has {count:,} nodes, past the limit of {MOST_NODES:,}")


def require_implied_size(size: int) -> None:
    if size > MOST_IMPLIED_BYTES:
        raise InvalidProgramError(f"it expands to {size:,} bytes, past the limit of {MOST_IMPLIED_BYTES:,}")
