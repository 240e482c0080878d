"""The built-in transforms, one to a file. `--help` imports them all, so each imports what it needs in its methods."""
