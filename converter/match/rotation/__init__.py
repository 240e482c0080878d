"""A region mixes the elements of the last axis in pairs."""
