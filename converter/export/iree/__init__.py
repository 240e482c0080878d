"""Compiles a module ahead of time for IREE's runtime, with its weights in a parameter archive."""
