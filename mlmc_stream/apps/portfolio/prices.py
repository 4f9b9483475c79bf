"""A table of prices: a column of dates, and a column for each asset."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from mlmc_stream import InputError
from mlmc_stream.apps.tables import Table, name_key, read_dated_table
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import unknown_name

_DAY = 86_400
# Exchanges close for up to about ten days. A missing month is twice the usual step.
_LONGEST_CLOSURE, _LONGEST_STEP = 14 * _DAY, 1.8
_ONE_EACH = "give each asset one column of closing prices"
_FIRST_ROWS = 20
_CALENDAR = ("year", "month", "day")


def read_log_prices(path: Path, assets: Sequence[str] | None) -> tuple[list[str], Floats]:
    """The names, and the logarithms of the prices as (dates, assets), oldest first."""
    table, dates = read_dated_table(path)
    columns = [name for name in table.header if name != dates]
    keys = set(map(name_key, columns))
    for name in assets or ():
        if name_key(name) not in keys:
            raise unknown_name(f"asset in {path}", name, columns)
    times = table.times(dates)
    names = list(assets or _asset_columns(table, dates, times))
    if "" in names:
        raise InputError(f"{path}, row {table.header_row}: a column of prices has no name.")
    order = _oldest_first(table, dates, times)
    prices = table.matrix(names)
    for name, column in zip(names, prices.T, strict=True):
        table.require(column > 0, name, "be a price above 0")
    return names, np.log(prices[order])


def _asset_columns(table: Table, dates: str, times: list[datetime]) -> list[str]:
    """All that could hold prices. Volumes, or one asset's highs and lows, would pass for them."""
    head = table.take(range(min(len(table), _FIRST_ROWS)))
    names = [
        name
        for place, name in enumerate(table.header)
        if name != dates and not _is_aside(table, head.text_at(place), place, times)
    ]
    # OPEN, HIGH and LOW are each a ticker too.
    keys = set(map(name_key, names))
    ranges = {"high", "low"} if {"high", "low"} <= keys else set()
    for name in names:
        if name_key(name) in ranges or re.search(r"(?<![a-z])volume(?![a-z])", name.casefold()):
            raise InputError(
                f"{table.path}, row {table.header_row}: {name!r} is not an asset: {_ONE_EACH}, "
                "or list the columns to use in assets."
            )
    return names


def _is_aside(table: Table, first: list[str], place: int, times: list[datetime]) -> bool:
    """Whether a column holds remarks, counts the rows, repeats part of the date, or is a spacer."""
    # Splitting every row is slow, so the first few settle it where they can.
    if any(map(str.isdigit, "".join(first))) and not all(map(str.isdecimal, first)):
        return False
    cells, key = table.text_at(place), name_key(table.header[place])
    if not any(map(str.isdigit, "".join(cells))):
        return any(cells) or not key
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    numbers = list(map(int, cells))
    if key in _CALENDAR and numbers == [getattr(time, key) for time in times]:
        return True
    least = min(numbers)
    return (least <= 1 or not key) and sorted(numbers) == list(range(least, least + len(numbers)))


def _oldest_first(table: Table, dates: str, given: list[datetime]) -> Ints:
    times = [time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in given]
    order = np.argsort(times, kind="stable")
    steps = np.diff(np.array(times)[order])
    longest = max(_LONGEST_STEP * np.median(steps), _LONGEST_CLOSURE) if steps.size else 0.0
    for place in np.flatnonzero((steps == 0) | (steps > longest)):
        row, days = table.rows[order[place]], steps[place] / _DAY
        gap = f"which leaves a gap of {days:.0f} days after row {row}: fill it or cut the table"
        repeat = f"as in row {row}" + ("" if np.median(steps) else f": {_ONE_EACH}")
        raise table.cell_error(order[place + 1], dates, gap if days else repeat)
    return order
