"""Nested dataclasses as NumPy's ``.npz``: arrays of numbers, and one JSON text. Nothing in a file is run."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from os import PathLike
from typing import Any

import numpy as np

from .atomic import atomic_path


def write_archive(path: str | PathLike[str], value: Any, header: dict[str, Any]) -> None:
    """The JSON text, ``about``, has the ``header`` and the ``content``, in which an array is its key in the file."""
    arrays: dict[str, Any] = {}

    def encoded(value: Any, key: str) -> Any:
        if is_dataclass(value):
            parts = {part.name: encoded(getattr(value, part.name), f"{key}.{part.name}") for part in fields(value)}
            return {"class": type(value).__name__, "fields": parts}
        if isinstance(value, np.ndarray):
            arrays[key] = value
            return {"array": key}
        return {"value": value}

    about = json.dumps(header | {"content": encoded(value, "content")}, default=np.generic.item)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, about=about, **arrays)


def decoded(content: dict[str, Any], arrays: Mapping[str, Any], classes: Iterable[type]) -> Any:
    """What :func:`write_archive` was given. Only these classes are built."""
    if "class" not in content:
        return arrays[content["array"]] if "array" in content else content["value"]
    kind = {kind.__name__: kind for kind in classes}[content["class"]]
    return kind(**{name: decoded(part, arrays, classes) for name, part in content["fields"].items()})
