"""Example data and marker lists that need no download."""

from ._cells import cohort, pbmc
from ._markers import markers

__all__ = ["cohort", "markers", "pbmc"]
