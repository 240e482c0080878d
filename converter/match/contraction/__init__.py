"""A region is these matrix products, up to transposes and reshapes."""
