"""The built-in fusion passes, one per file."""
