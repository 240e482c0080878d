"""Compares a written folder with its source model, and finds the scopes where they part."""

from converter.accuracy.checking import check
from converter.accuracy.options import CheckOptions, Provenance
from converter.accuracy.results import CheckResult, OutputResult, Verdict

__all__ = ["CheckOptions", "CheckResult", "OutputResult", "Provenance", "Verdict", "check"]
