"""The reference: sums by donor, condition and cell type, and a bounded sample of cells."""

from ._file import is_saved_reference
from ._reference import UNKNOWN, Reference, known_names, read_saved_reference, renaming

__all__ = ["UNKNOWN", "Reference", "is_saved_reference", "known_names", "read_saved_reference", "renaming"]
