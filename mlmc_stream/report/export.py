"""Results as JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, fields, is_dataclass
from datetime import date
from typing import Any

import numpy as np

from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.results import Plan
from mlmc_stream.report.presentation import Row, presentation_of
from mlmc_stream.report.sections import Result, variable_names
from mlmc_stream.report.text import spreadsheet_text


def as_json(result: object) -> str:
    """One line of strict JSON with the result's fields. A figure that is not finite is null."""
    return json.dumps(as_plain(result), allow_nan=False) + "\n"


def as_plain(value: Any) -> Any:
    """The value in JSON's types alone."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif hasattr(value, "iloc"):
        # The text of a pandas table is rounded, and leaves out all but a few rows.
        has_keys = all(axis.is_unique for axis in value.axes)
        value = value.to_dict() if has_keys else value.to_numpy(dtype=object).tolist()
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [as_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    return value.isoformat() if isinstance(value, date) else str(value)


def as_csv(result: Result) -> str:
    """The application's table, a diagnosis's findings, or else `name,value` of the figures."""
    return rows_as_csv(_rows(result))


def rows_as_csv(rows: Iterable[Row]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else as_plain(cell) for cell in row]
        for row in rows
    )
    return file.getvalue()


def _rows(result: Result) -> Iterable[Row]:
    if isinstance(result, Diagnosis):
        return [("code", "message", "remedy"), *map(astuple, result.findings)]
    rows: list[Row] = [("name", "value")]
    if isinstance(result, Plan):
        if presentation := presentation_of(result.details):
            return presentation.table(result)
        return [*rows, *zip(variable_names(result, result.x.size), result.x, strict=True)]
    for name in ("value", "value_error", "rmse", "value_at_risk", "gradient", "gradient_error"):
        figure = getattr(result, name)
        if isinstance(figure, np.ndarray):
            rows += [(f"{name}[{index}]", item) for index, item in enumerate(figure)]
        elif figure is not None:
            rows.append((name, figure))
    return rows
