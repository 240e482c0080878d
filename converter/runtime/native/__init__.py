"""Runs fused ops on native kernels, on XLA's CPU target. The HLIR itself is never changed."""
