"""The reference: sums by donor, condition and cell type, and a bounded sample of cells."""

from ._file import is_saved_reference, read_saved_reference
from ._reference import UNKNOWN, Reference

__all__ = ["UNKNOWN", "Reference", "is_saved_reference", "read_saved_reference"]
