"""Runs the stages in order: load, fuse, transform, write, check."""

from converter.pipeline.conversion import Conversion, convert
from converter.pipeline.settings import Settings
from converter.pipeline.stages import Prepared, prepare
from converter.pipeline.writing import Writer

__all__ = ["Conversion", "Prepared", "Settings", "Writer", "convert", "prepare"]
