"""The process's side of a command: exit status, Ctrl-C and the standard streams."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import typer

from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.report.text import printable

FAILED = 1
BAD_INPUT = 2


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def exit_status() -> Iterator[None]:
    """Turn the library's errors into a message and a status, and Ctrl-C into a quiet exit."""
    try:
        yield
    except Error as error:
        tell(f"Error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        raise typer.Exit(FAILED) from None


@contextmanager
def nothing_to_save() -> Iterator[None]:
    """Within this block, Ctrl-C ends the process at once.

    A KeyboardInterrupt would not do: importing and compiling swallow it, or turn it into an
    ImportError with pages of advice.
    """
    previous = signal.getsignal(signal.SIGINT)
    if previous is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: os._exit(FAILED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def loading() -> Iterator[None]:
    """Imports make many objects and little garbage, so the collector need never look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def reserve_stdout() -> TextIO:
    """Standard output for the caller alone; all else that is printed goes to standard error.

    The descriptor itself is redirected, which catches C code and child processes. It is never
    restored, since C buffers and exit handlers still write after the command has returned.
    """
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved
