"""What the package tells its user: errors, warnings, notes and progress."""

import difflib
import inspect
import logging
import sys
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

logger = logging.getLogger("equimix")


class InputError(ValueError):
    """The input cannot give a right answer. The message names the cause and the fix."""


class EquimixWarning(UserWarning):
    """Something that limits how far a result can be trusted."""


def warn(message: str) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    package = str(Path(__file__).parents[1])
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EquimixWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 5) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + rest


def require_choice(value: object, choices: Iterable[object], what: str) -> None:
    """Refuse a value that is not among the choices, suggesting close matches."""
    choices = list(choices)
    if value in choices:
        return
    by_lower_case = {str(choice).lower(): choice for choice in choices}
    close = [by_lower_case[name] for name in difflib.get_close_matches(str(value).lower(), by_lower_case)]
    hint = f" Did you mean {listing(close)}?" if close else ""
    raise InputError(f"There is no {what} {value!r}.{hint} Choose from: {listing(choices, most=20)}.")


def require_count(value: object, what: str, least: int = 1) -> None:
    """Refuse anything but a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`{what}` must be a whole number of at least {least}, not {value!r}.")


def progress(items: Iterable[Any], description: str, total: int | None = None) -> Iterable[Any]:
    """Iterate with a bar on standard error: only in a terminal or notebook, and only once the work proves long."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return items
    from tqdm import tqdm

    if total is None and isinstance(items, Collection):
        total = len(items)
    return tqdm(items, desc=description, total=total, delay=2, leave=False)
