"""How the library calls anything that may reach the problem's own code."""

from collections.abc import Callable
from typing import TypeVar

from mlmc_stream.core.errors import Error
from mlmc_stream.runtime.blas import single_threaded

T = TypeVar("T")


def guarded(function: Callable[[], T]) -> T:
    try:
        with single_threaded():
            return function()
    except SystemExit as stop:  # On an event loop, it would end every other run too.
        raise Error(f"The problem's code called exit({stop.code!r}).") from stop
