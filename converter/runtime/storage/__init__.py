"""What the runtime reads and writes: weights, binaries and the cache of compiled code."""
