"""Runs a suite of models, each in a process of its own, and compares the results with a baseline."""
