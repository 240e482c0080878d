"""Finds the blocks of a finished graph that compute something else than their source, and what is to blame."""

from converter.accuracy.localisation.search import localise

__all__ = ["localise"]
