"""The built-in formats, one to a file. `--help` imports them all, so each imports what it needs inside its methods."""
