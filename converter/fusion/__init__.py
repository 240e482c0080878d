"""Runs passes on a model: validates and probes each result, rewrites the graph, and records every reason."""

from converter.fusion.engine import EVERY_PASS, fuse
from converter.fusion.log import Fusion, FusionLog, NodeRecord, Refusal
from converter.fusion.outline import ScopeOutline, outline

__all__ = ["EVERY_PASS", "Fusion", "FusionLog", "NodeRecord", "Refusal", "ScopeOutline", "fuse", "outline"]
