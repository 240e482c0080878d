"""The mappings that come with ScopeFuse, one in each file."""
