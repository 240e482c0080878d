"""Writes a dynamic stage in the forms that IREE compiles once for all shapes.

Sizes become scalar arithmetic on the arguments' dimensions, which IREE does on the host. `dynamic_reshape` becomes
IREE's own reshape, products are collapsed to rank 2 or 3, and gathers get static slice sizes.
"""
