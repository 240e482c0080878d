"""The release number, which stored formats record."""

__version__ = "0.2.0"
