"""Checks of users' scalar arguments. Each lets None through."""

import math
from numbers import Real
from typing import Any

from mlmc_stream.core.errors import InputError


def finite_number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any) -> float | None:
    number = finite_number(name, value)
    if number is not None and number <= 0:
        raise InputError(f"{name} must be above 0, not {value!r}.")
    return number


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int | None:
    if finite_number(name, value) is None:
        return None
    if value != int(value) or not least <= value <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)
