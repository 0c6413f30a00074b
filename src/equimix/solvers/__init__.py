"""Exact constrained least squares for thousands of small problems at once."""

from ._batch import Constraint, least_squares, solve

__all__ = ["Constraint", "least_squares", "solve"]
