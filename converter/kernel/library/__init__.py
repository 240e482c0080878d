"""The built-in kernels. Each takes only the uses where it is measured to beat XLA's own code."""
