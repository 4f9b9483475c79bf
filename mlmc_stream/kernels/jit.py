"""Decorators for compiled code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def inline(function: F) -> F:
    """Compile a helper into each kernel that calls it."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))
