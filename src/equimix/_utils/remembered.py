"""Work on a reference or a model that is not repeated when samples are fitted one at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """Keep the last result of ``function(owner, ...)`` for as long as the owner lives.

    Arrays among the arguments are compared by value, and all else by identity. Callers must not change the result.
    """
    last: WeakKeyDictionary[Any, tuple[list[Any], Any]] = WeakKeyDictionary()

    @wraps(function)
    def remembering(owner: Any, *arguments: Any) -> Any:
        kept = last.get(owner)
        if kept is None or not all(map(_is_same, kept[0], arguments)):
            copies = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
            last[owner] = kept = copies, function(owner, *arguments)
        return kept[1]

    return cast(Function, remembering)


def _is_same(kept: Any, given: Any) -> bool:
    return np.array_equal(kept, given) if isinstance(kept, np.ndarray) else kept is given
