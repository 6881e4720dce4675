"""The command line. No modelling happens here."""

from wattbook.cli.commands import main

__all__ = ["main"]
