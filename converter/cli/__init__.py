"""The command line. Each module of this package that has a function `command` is the subcommand of its name."""

from converter.cli.app import main

__all__ = ["main"]
__members__: dict[str, str] = {}
