"""Says what a file is and whether it will convert, without reading its weights."""

from converter.pipeline.inspection.dispatch import inspect

__all__ = ["inspect"]
