"""A problem's named data, and updates to them."""

import copy
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlmc_stream.core.errors import InputError, unknown_name
from mlmc_stream.core.protocols import Data


def checked_data(data: Data | None) -> dict[str, Any]:
    """A private copy, so that a caller who later edits an array does not change a running job."""
    if data is None:
        return {}
    if not isinstance(data, Mapping) or not all(isinstance(name, str) for name in data):
        raise InputError(f"data must map names to values, like {{'sigma': 0.2}}, not {data!r}.")
    return {name: _private(name, value) for name, value in data.items()}


def updated_data(data: Data, changes: Data) -> dict[str, Any]:
    """`data` with the changes. Numbers must stay numbers, with as many axes as before."""
    updated = dict(data)
    for name, value in changes.items():
        if name not in data:
            raise unknown_name("data key", name, data)
        old, new = _as_numbers(data[name]), _as_numbers(value)
        if old is not None and old.size:
            if new is None or new.ndim != old.ndim:
                wanted = f"an array with {old.ndim} axes" if old.ndim else "a number"
                raise InputError(f"The new {name} must be {wanted}, not {reprlib.repr(value)}.")
            if np.isfinite(old).all() and not np.isfinite(new).all():
                raise InputError(f"The new {name} must be finite, not {reprlib.repr(value)}.")
            if isinstance(data[name], np.ndarray):
                value = new.astype(np.promote_types(old.dtype, new.dtype))
        updated[name] = _private(name, value)
    return updated


def require_same_shapes(data: Data, updated: Data) -> None:
    """Without an `on_update` hook to say otherwise, a model expects its arrays' shapes to last."""
    for name, value in data.items():
        if isinstance(value, np.ndarray | list | tuple) and value is not updated[name]:
            old, new = _as_numbers(value), _as_numbers(updated[name])
            if old is not None and new is not None and old.size and old.shape != new.shape:
                raise InputError(f"The new {name} must have shape {old.shape}, not {new.shape}.")


def _as_numbers(value: Any) -> np.ndarray[Any, Any] | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _private(name: str, value: Any) -> Any:
    numbers = _as_numbers(value)
    if numbers is not None and np.isnan(numbers).any():
        raise InputError(f"The data {name!r} must not hold NaN.")
    # Duck typing spares every run the import of pandas.
    is_table = hasattr(value, "iloc") or (isinstance(value, tuple) and numbers is not None)
    may_change = is_table or isinstance(value, np.ndarray | list | dict)
    return copy.deepcopy(value) if may_change else value
