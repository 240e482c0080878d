"""A region is this function of one value."""
