"""Files in, one normalised graph out."""

from converter.frontend.formats import load, locate, models_in
from converter.frontend.options import ImportOptions

__all__ = ["ImportOptions", "load", "locate", "models_in"]
