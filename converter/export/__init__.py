"""Writes the output folder."""
