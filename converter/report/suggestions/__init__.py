"""Finds the blocks of a model that repeat and are still unfused, and writes plugins for them."""
