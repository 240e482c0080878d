"""Keeps names from a model plain text in the terminal."""

import sys

from rich.console import Console
from rich.text import Text


def printable(text: object) -> str:
    """One line, with control characters and line breaks written as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def print_note(note: str, console: Console) -> None:
    console.print(Text.assemble(("note", "yellow"), f": {printable(note)}"))


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup or emoji codes in strings; style with `rich.text.Text`.

    Where the output is not a terminal, lines are not wrapped to a width that nobody chose.
    """
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 1000)
