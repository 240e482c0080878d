"""What the user decides about a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

SizeRequest: TypeAlias = int | tuple[int, int] | None
"""A size, inclusive bounds on a size that stays symbolic, or None to leave it as the model has it."""


@dataclass(frozen=True)
class ImportOptions:
    input_shapes: Mapping[str, Sequence[SizeRequest]] = field(default_factory=dict)
    in_nodes: Sequence[str] = ()
    out_nodes: Sequence[str] = ()
    frozen: Mapping[str, np.ndarray] = field(default_factory=dict)
    signature: str | None = None
    example_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Of the user's first sample. They tell ranks that the model leaves open, and pin no size."""
    fixed_ranks: bool = False
    """Whether the format holds only tensors of known rank."""
    without_data: bool = False
    """Whether zeros may stand for external data that is missing, where the model is only inspected."""
