"""The ``equimix`` command. Each subcommand reads its files, calls the function of its name, and writes."""

from ._commands import main

__all__ = ["main"]
