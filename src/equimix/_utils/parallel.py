"""Threads and compiled kernels.

Kernels release the GIL and run on ordinary threads. Unlike numba's own thread pool, that is safe to call from
several threads and after a fork, and it compiles faster.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Event
from typing import Any, TypeVar

from .messages import progress, require_count

Item = TypeVar("Item")
Value = TypeVar("Value")

_ENTRIES_FOR_THREADS = 5_000_000
_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
#: Set while a command runs. Its process ends with it, so no later call gains from what it compiles.
is_one_off = Event()


def n_threads() -> int:
    """How many threads the caller may use: the limit in force, else ``OMP_NUM_THREADS``, else every core."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return _limit.get() or (int(stated) if stated.isdigit() else 0) or _n_cores()


@cache
def _n_cores() -> int:
    import joblib  # knows about affinity masks and container quotas

    return joblib.cpu_count()


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use at most this many threads, in equimix and in the linear algebra beneath it.

    Parameters
    ----------
    threads
        The limit. ``None`` changes nothing: ``OMP_NUM_THREADS`` applies if it is set, and otherwise all cores are used.

    Examples
    --------
    >>> import equimix as em
    >>> with em.limit_threads(1):
    ...     cells = em.datasets.pbmc()
    """
    if threads is None:
        yield
        return
    require_count(threads, "threads")
    import scipy.linalg  # noqa: F401  (a BLAS can be limited only once it is loaded)
    from threadpoolctl import threadpool_limits

    token = _limit.set(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        _limit.reset(token)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas(n_entries: int = 0) -> Iterator[None]:
    """Keep linear algebra on one thread, unless the matrix has enough entries to gain from more.

    NumPy and SciPy each bring a BLAS whose idle threads spin, which makes many small calls several times slower.
    """
    with _blas().limit(limits=1 if n_entries < _ENTRIES_FOR_THREADS else None):
        yield


def thread_map(
    function: Callable[[Item], Value], items: Sequence[Item], description: str | None = None, *, most: int | None = None
) -> Iterator[Value]:
    """Apply a function on all cores, or the ``most`` given: lazily, in order, and with a bar if there is a description.

    Only as many results as there are threads wait to be consumed, so reducing them keeps memory bounded.
    """
    workers = min(n_threads(), len(items), most or len(items))
    results = map(function, items) if workers <= 1 else _on_threads(function, items, workers)
    return iter(progress(results, description, len(items))) if description else results


def _on_threads(function: Callable[[Item], Value], items: Sequence[Item], workers: int) -> Iterator[Value]:
    # Not joblib: it polls for results, which made short jobs 1.4 to 1.7 times slower, and lets them pile up unread.
    # Workers are single-threaded inside, so that nested calls and BLAS do not oversubscribe the cores.
    with serial_blas(), ThreadPoolExecutor(workers, initializer=_limit.set, initargs=(1,)) as pool:
        pending: deque[Future[Value]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with numba, without the GIL and cached on disk. A module that uses this loads numba."""
    if function is None:
        return lambda function: kernel(function, **options)
    import numba

    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(function, **options)
