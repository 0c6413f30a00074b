"""Publishers' files, downloaded once and checked, and what is converted from them."""

from __future__ import annotations

import hashlib
import os
import tomllib
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import pooch

from .._utils.atomic import atomic_path
from .._utils.messages import InputError, logger
from .._utils.version import __version__

T = TypeVar("T")

#: Raise this when a conversion's code changes its outcome, so that earlier ones are not used.
_CONVERSION = 1
_TIMEOUT_SECONDS = 30


class DownloadError(InputError):
    """A file is not in the folder of downloads, and could not be put there."""


@cache
def catalogue() -> dict[str, Any]:
    """The content of ``catalogue.toml``."""
    return tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text(encoding="utf-8"))


def user_cache() -> Path:
    """The user's own folder for files that can be made again."""
    return Path(pooch.os_cache("equimix"))


def download_folder() -> Path:
    """Where the publishers' files are kept."""
    return Path(os.environ.get("EQUIMIX_DATA") or user_cache()).expanduser()


@dataclass(frozen=True)
class Source:
    """A file at a fixed commit of its publisher's repository."""

    url: str
    sha256: str
    bytes: int
    licence: str
    citation: str

    @classmethod
    def named(cls, name: str) -> Source:
        return cls(**catalogue()["files"][name])

    @property
    def path(self) -> Path:
        """Its place in the folder of downloads."""
        return download_folder() / self.url.rpartition("/")[2]

    def is_at_hand(self) -> bool:
        """Whether it is in its place, and whole."""
        return os.access(self.path, os.R_OK) and self.path.is_file() and pooch.file_hash(str(self.path)) == self.sha256

    def fetch(self) -> Path:
        """The file, downloaded if need be. It appears whole or not at all, so jobs can share the folder."""
        if self.is_at_hand():
            return self.path
        logger.warning("Downloading %s (%.1f MB) to %s.", self.url, self.bytes / 1e6, self.path.parent)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Not `pooch.retrieve`, whose files only their owner may read.
            with atomic_path(self.path) as scratch:
                pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=2**16)(self.url, str(scratch), None)
                if pooch.file_hash(str(scratch)) != self.sha256:
                    raise OSError("what arrived has the wrong checksum")
        except (OSError, InputError) as error:  # the errors of requests are OSErrors
            state = "is damaged or unreadable" if os.path.exists(self.path) else "is missing"
            raise DownloadError(
                f"{self.path.name} {state}, and could not be downloaded ({_root_cause(error)}). Get it from {self.url} "
                f"and put it in {self.path.parent}, or set EQUIMIX_DATA to a folder that holds it."
            ) from error
        return self.path

    def converted(
        self,
        name: str,
        recipe: object,
        convert: Callable[[Path], T],
        write: Callable[[T, Path], object],
        read: Callable[[Path], T],
    ) -> T:
        """What ``convert`` makes of the file, kept in the user's cache, since the downloads may be read-only."""
        original = self.fetch()
        key = hashlib.sha256(repr((self, recipe, __version__, _CONVERSION)).encode()).hexdigest()[:12]
        path = user_cache() / "converted" / f"{key}-{name}"
        with suppress(OSError, EOFError, ValueError, KeyError, zlib.error):  # absent or damaged
            return read(path)
        made = convert(original)
        with suppress(OSError, InputError):  # without a cache it is only slower
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(path) as scratch:
                write(made, scratch)
        return made


def _root_cause(error: BaseException) -> str:
    """Such as "Connection refused", without the layers of libraries above it."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(getattr(error, "strerror", None) or error).rstrip(".")
