"""Check the arguments of an SDE that are not functions."""

from typing import Any

import numpy as np

from mlmc_stream.core.checks import positive_number, whole_number
from mlmc_stream.core.errors import InputError, unknown_name
from mlmc_stream.models.sde.scheme import Matrix, Settings

MAX_STEPS = 100_000
MAX_REFINEMENT = 16
# Times closer than this share of the horizon are the same time.
_SAME_TIME = 1e-9


def read_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown_name(name, str(value), choices)
    return value


def read_settings(
    horizon: Any, correlation: Any, dates: Any, scheme: Any, steps: Any, refinement: Any
) -> Settings:
    end = positive_number("horizon", horizon) or 1.0
    count = whole_number("steps", steps, least=1, most=MAX_STEPS) or 1
    given = _read_dates(dates, end)
    # A date between two steps splits that step. One that falls on a step's end replaces it.
    times = np.linspace(0, end, count + 1)
    nearest = np.rint(given / end * count).astype(int)
    times = np.union1d(
        np.delete(times, nearest[abs(times[nearest] - given) <= _SAME_TIME * end]), given
    )
    return Settings(
        tuple(times.tolist()),
        tuple(np.searchsorted(times, given).tolist()),
        whole_number("refinement", refinement, least=2, most=MAX_REFINEMENT) or 2,
        read_choice("scheme", scheme, ("auto", "euler", "milstein")) != "euler",
        None if correlation is None else _read_correlation(correlation),
    )


def _numbers(name: str, value: Any, axes: int, wanted: str) -> Any:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        array = None
    if array is None or array.ndim != axes or not np.isfinite(array).all():
        raise InputError(f"{name} must be {wanted} of finite numbers.")
    return array


def _read_dates(dates: Any, horizon: float) -> Any:
    times = np.sort(_numbers("dates", dates, 1, "a sequence"))
    if times.size > MAX_STEPS:
        raise InputError(f"There can be at most {MAX_STEPS:,} dates, not {times.size:,}.")
    if (outside := times[abs(times / horizon - 0.5) > 0.5 + _SAME_TIME]).size:
        raise InputError(f"The date {outside[0]:g} is not between 0 and the horizon, {horizon:g}.")
    if (repeated := times[1:][np.diff(times) <= _SAME_TIME * horizon]).size:
        raise InputError(f"The date {repeated[0]:g} is given twice.")
    return times.clip(0, horizon)


def _read_correlation(correlation: Any) -> Matrix:
    matrix = _numbers("correlation", correlation, 2, "a matrix, such as [[1, 0.5], [0.5, 1]],")
    is_square = matrix.size and len(matrix) == len(matrix.T)
    if not (is_square and np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
        raise InputError("correlation must be a symmetric matrix with ones on its diagonal.")
    if (least := np.linalg.eigvalsh(matrix)[0]) < -1e-10:
        raise InputError(
            f"correlation must be positive semidefinite, but has the eigenvalue {least:.3g}."
        )
    return tuple(map(tuple, matrix.tolist()))
