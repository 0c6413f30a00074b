"""What every subcommand does around its work: limit threads, and speak to a shell's user."""

from __future__ import annotations

import atexit
import gc
import logging
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from .._utils.messages import EquimixWarning, Function, InputError, Message, Parameter, Term, logger
from .._utils.parallel import is_one_off, limit_threads

#: The subcommand that does what a function does.
COMMANDS = {
    "tl.deconvolve": "deconvolve",
    "tl.iecp": "iecp",
    "tl.train": "train",
    "tl.markers": "markers",
    "tl.name_types": "name",
    "tl.choose_n_types": "choose-n-types",
    "get.proportions": "proportions --merge",
    "pp.reference": "reference",
    "Reference.merge_types": "reference --merge",
}


def spell(term: Term) -> str:
    """A parameter as the running command's option, and a function as its subcommand, where there is one."""
    if isinstance(term, Function):
        return f"`equimix {COMMANDS[term.name]}`" if term.name in COMMANDS else str(term)
    if not isinstance(term, Parameter):
        return term.command
    option = find_option(click.get_current_context().command, term.name)
    if option is None:
        return str(term)
    name = max(option.opts, key=len)
    if term.value is None or term.value is ... or option.is_flag:
        return name
    value = ("no", "yes")[term.value] if isinstance(term.value, bool) else str(term.value)
    return f"{name} {shlex.quote(value)}"


def find_option(command: click.Command, parameter: str) -> click.Option | None:
    """The option that is passed on as this parameter, or is named like it."""
    options = (one for one in command.params if isinstance(one, click.Option))
    return next((one for one in options if parameter == one.name or f"--{parameter}" in one.opts), None)


@contextmanager
def _short_process() -> Iterator[None]:
    """Compile only what this run needs, and spare the garbage collector its passes over the imported modules."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
    earlier = gc.get_threshold()
    gc.set_threshold(200_000)
    is_one_off.set()
    try:
        yield
    finally:
        is_one_off.clear()
        gc.set_threshold(*earlier)


class Command(click.Command):
    """A subcommand that takes ``--threads``, and ends a user's mistake with one message and status 1."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        help_text = "Use at most this many threads.  [default: OMP_NUM_THREADS, else all cores]"
        self.params.append(click.Option(["--threads"], type=click.IntRange(1), metavar="N", help=help_text))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _short_process(), self._reporting(), limit_threads(ctx.params.pop("threads")):
                return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(error.spelled(spell)) from error
        except ImportError as error:  # an extra is not installed
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from error

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        def show(message: Warning | str, *_: Any, **__: Any) -> None:
            text = message.spelled(spell) if isinstance(message, Message) else str(message)
            click.echo(f"Warning: {text}", err=True)

        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("Note: %(message)s"))
        logger.addHandler(handler)
        # A scheduler ends a job with SIGTERM; unwinding removes the half-written scratch files.
        earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with warnings.catch_warnings(action="default", category=EquimixWarning):
                warnings.showwarning = show
                yield
        finally:
            signal.signal(signal.SIGTERM, earlier)
            logger.removeHandler(handler)
