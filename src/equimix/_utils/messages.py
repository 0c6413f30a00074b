"""What the package tells its user: errors, warnings, notes and progress."""

import contextlib
import difflib
import inspect
import logging
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

logger = logging.getLogger("equimix")
_record: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@dataclass(frozen=True)
class Parameter:
    """A parameter that a message names: bare, with a value, or with ``...`` for a value that the user chooses."""

    name: str
    value: object = None

    def __str__(self) -> str:
        setting = "" if self.value is None else "=" if self.value is ... else f"={self.value!r}"
        return f"`{self.name}{setting}`"


@dataclass(frozen=True)
class Function:
    """A public function that a message names, such as ``"tl.deconvolve"``."""

    name: str

    def __str__(self) -> str:
        return f"`{self.name}`"


@dataclass(frozen=True)
class Phrase:
    """Any other words that differ between Python and the command line."""

    python: str
    command: str = ""

    def __str__(self) -> str:
        return self.python


Term: TypeAlias = Parameter | Function | Phrase
#: Text, a term, another message, or several of them in a row.
Part: TypeAlias = "str | Term | Message | tuple[Part, ...]"


class Message(Exception):
    """Text that carries the parameters and functions that it names, so that each interface can spell them its way."""

    def __init__(self, *parts: Part) -> None:
        self.parts = tuple(_flattened(parts))
        super().__init__(self.spelled(str))

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the message is about."""
        return tuple(part.name for part in self.parts if isinstance(part, Parameter))

    def spelled(self, spell: Callable[[Term], str]) -> str:
        """The text, with its terms as ``spell`` writes them."""
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)


def _flattened(parts: tuple[Part, ...]) -> Iterator[str | Term]:
    for part in parts:
        if isinstance(part, Message | tuple):
            yield from _flattened(part if isinstance(part, tuple) else part.parts)
        else:
            yield part


class InputError(Message, ValueError):
    """The input cannot give a right answer. The message names the cause and the fix."""


class EquimixWarning(Message, UserWarning):
    """Something that limits how far a result can be trusted."""


@contextlib.contextmanager
def recorded_warnings() -> Iterator[None]:
    """Keep the text of this thread's warnings, which are shown as ever."""
    token = _record.set([])
    try:
        yield
    finally:
        _record.reset(token)


def warn(*parts: Part) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    ours = str(Path(__file__).parents[1]), contextlib.__file__  # the second holds the frames of our decorators
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warning, record = EquimixWarning(*parts), _record.get()
    if record is not None and str(warning) not in record:
        record.append(str(warning))
    warnings.warn(warning, stacklevel=level)


def warnings_so_far() -> list[str]:
    """Within :func:`recorded_warnings`."""
    return list(_record.get() or ())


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
        raise InputError(Parameter(what), f" must be a whole number of at least {least}, not {value!r}.")


def progress(items: Iterable[Any], description: str, total: int | None = None) -> Iterable[Any]:
    """Iterate with a bar on standard error: only in a terminal or notebook, and only once the work proves long."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return items
    from tqdm import tqdm

    if total is None and isinstance(items, Collection):
        total = len(items)
    return tqdm(items, desc=description, total=total, delay=2, leave=False)
