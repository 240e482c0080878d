"""Limits on a model, far above anything real. A file past one is refused before the work starts."""

MOST_NODES = 1_000_000
"""Counted with every function call expanded."""
DEEPEST_NESTING = 30
"""Of subgraphs and function calls together."""
