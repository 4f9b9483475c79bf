"""A table of prices: a column of dates, and a column for each asset."""

from collections.abc import Sequence
from datetime import UTC
from pathlib import Path

import numpy as np

from mlmc_stream import InputError
from mlmc_stream.apps.tables import Table, name_key, read_dated_table
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import unknown_name

_DAY = 86_400
# Exchanges close for up to about ten days. A missing month is twice the usual step.
_LONGEST_CLOSURE, _LONGEST_STEP = 14 * _DAY, 1.8


def read_log_prices(path: Path, assets: Sequence[str] | None) -> tuple[list[str], Floats]:
    """The names, and the logarithms of the prices as (dates, assets), oldest first."""
    table, dates = read_dated_table(path)
    columns = [name for name in table.header if name != dates]
    keys, first_row = set(map(name_key, columns)), table.take([0])
    for name in assets or ():
        if name_key(name) not in keys:
            raise unknown_name(f"asset in {path}", name, columns)
    names = list(assets or (name for name in columns if not _holds_words(table, first_row, name)))
    if "" in names:
        raise InputError(f"{path}, row {table.header_row}: a column of prices has no name.")
    order = _oldest_first(table, dates)
    prices = table.matrix(names)
    for name, column in zip(names, prices.T, strict=True):
        table.require(column > 0, name, "be a price above 0")
    return names, np.log(prices[order])


def _holds_words(table: Table, first_row: Table, column: str) -> bool:
    """A column of remarks has text and no digit."""
    if any(map(str.isdigit, first_row.text(column)[0])):
        return False
    cells = table.text(column)
    return any(cells) and not any(map(str.isdigit, "".join(cells)))


def _oldest_first(table: Table, dates: str) -> Ints:
    times = [time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in table.times(dates)]
    order = np.argsort(times, kind="stable")
    steps = np.diff(np.array(times)[order])
    longest = max(_LONGEST_STEP * np.median(steps), _LONGEST_CLOSURE) if steps.size else 0.0
    for place in np.flatnonzero((steps == 0) | (steps > longest)):
        row, days = table.rows[order[place]], steps[place] / _DAY
        gap = f"which leaves a gap of {days:.0f} days after row {row}: fill it or cut the table"
        raise table.cell_error(order[place + 1], dates, gap if days else f"as in row {row}")
    return order
