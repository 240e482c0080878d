"""Rewrites an imported graph so that its values are tensors of known rank, where exporters left that open."""

from converter.frontend.settling.model import settle

__all__ = ["settle"]
