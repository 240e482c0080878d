"""One compilation for many shapes: a stage is compiled for upper bounds, and is given the true sizes in each run.

`buckets` chooses the bounds, `rewriting` and its `rules` make the static module, and `runner` pads, runs and trims.
"""
