"""A region is this formula, up to algebra."""
