"""Confirms a replacement by running it, and the region that it replaces, on small telling inputs."""

from converter.fusion.probe.prober import Prober

__all__ = ["Prober"]
