"""Writes a static module in LiteRT's own ops, with the classes of its schema.

Each op is translated here, so what LiteRT would compute differently is either made up for or refused by name.
"""
