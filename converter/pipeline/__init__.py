"""Runs the stages in order: load, fuse, write, check."""

from converter.pipeline.conversion import Conversion, convert
from converter.pipeline.settings import Settings
from converter.pipeline.stages import Prepared, prepare, write

__all__ = ["Conversion", "Prepared", "Settings", "convert", "prepare", "write"]
