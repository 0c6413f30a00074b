"""The reference: sums by donor, condition and cell type, and a bounded sample of cells."""

from ._file import is_saved_reference, read_fields
from ._reference import UNKNOWN, Reference, known_names, renaming

__all__ = ["UNKNOWN", "Reference", "is_saved_reference", "known_names", "read_fields", "renaming"]
