"""Decorators for compiled code. Division by zero follows NumPy, and the GIL is released."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from mlmc_stream.kernels.cache import CachedDispatcher
from mlmc_stream.kernels.linking import LinkedDispatcher

F = TypeVar("F", bound=Callable[..., Any])
# Full fastmath would remove NaN checks and undo the rounding tricks of the elementary functions.
_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "nogil": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep its code on disk."""
    return cast(F, CachedDispatcher(function, {}, dict(_OPTIONS)))


def reduction(function: F) -> F:
    """A kernel whose sums may be reordered, so that they vectorise. Callees keep their order."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return cast(F, CachedDispatcher(function, {}, options))


def inline(function: F) -> F:
    """Compile a helper into each kernel that calls it."""
    return cast(F, LinkedDispatcher(function, {}, _OPTIONS | {"forceinline": True}))


def borrowing(function: F) -> F:
    """An inline helper that allocates no array, so counts no references to those it uses."""
    options = _OPTIONS | {"forceinline": True, "_nrt": False}
    return cast(F, LinkedDispatcher(function, {}, options))
