"""Finds a table in its file: the header among titles and units, and the body above any notes."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from mlmc_stream.apps.tables.dates import is_date
from mlmc_stream.apps.tables.decimals import CURRENCY, decimal_mark_of, readings_of
from mlmc_stream.apps.tables.lines import DELIMITERS, MAX_BYTES, read_lines, split_cells
from mlmc_stream.apps.tables.table import Table, name_key
from mlmc_stream.core.arrays import Ints
from mlmc_stream.core.errors import InputError

_TITLE_ROWS = 50
_FILLER = ' \t"\xa0'


def read_table(path: Path, columns: Iterable[str], max_rows: int = MAX_BYTES) -> Table:
    """The table in a UTF-8 file. Its header is the first row that names the most of `columns`."""
    lines, rows = read_lines(path)
    expected = list(columns)
    keys = {name_key(column) for column in expected}
    candidates = [
        (len(keys & {name_key(cell) for cell in split_cells(line, delimiter)}), index, delimiter)
        for index, line in enumerate(lines[:_TITLE_ROWS])
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True)
    ]
    found, top, delimiter = max(candidates, key=lambda c: c[0], default=(0, 0, ","))
    if not found:
        raise InputError(f"{path} has no header row with columns such as {', '.join(expected)}.")
    table = _table(path, lines, rows, split_cells(lines[top], delimiter), top, top + 1, delimiter)
    if len(table) > max_rows:
        raise InputError(f"{path} has {len(table)} rows, but the limit is {max_rows}.")
    return table


def read_dated_table(path: Path) -> tuple[Table, str]:
    """A table whose columns may have any names, and the name of its column of dates.

    Its header is the row above the first that holds a date and a number or, if that row only has
    units or a field's name, the one above it. Notes below the last number are left out.
    """
    lines, rows = read_lines(path)
    filled = [i for i, line in enumerate(lines[:_TITLE_ROWS]) if line.strip(DELIMITERS + _FILLER)]
    for place, (top, below) in enumerate(pairwise(filled)):
        delimiter = _delimiter_of(lines[top])
        header, cells = (split_cells(lines[index], delimiter) for index in (top, below))
        dates = [i for i, cell in enumerate(cells[: len(header)]) if is_date(cell)]
        if dates and any(readings_of(cell) for i, cell in enumerate(cells) if i != dates[0]):
            if is_date(header[dates[0]]):
                if any(map(readings_of, header)):
                    break
                continue
            if _is_header([lines[index] for index in filled[place + 2 : place + 4]], cells):
                continue
            above = split_cells(lines[filled[place - 1]], delimiter) if place else []
            if _names_columns(above, header, dates[0]):
                above[dates[0]] = header[dates[0]] or above[dates[0]]
                top, header = filled[place - 1], above
            table = _table(path, lines, rows, header, top, below, delimiter)
            return _without_notes(table), header[dates[0]]
    raise InputError(
        f"{path} has no header row above rows that hold a date, such as 2020-07-13, and numbers."
    )


def _delimiter_of(line: str) -> str:
    return max(DELIMITERS, key=lambda mark: len(split_cells(line, mark)))


def _is_header(pair: list[str], above: list[str]) -> bool:
    """Whether a row of words heads dated rows, so that a dated row `above` is only a title."""
    if len(pair) < 2:
        return False
    delimiter = _delimiter_of(pair[0])
    names, cells = (split_cells(line, delimiter) for line in pair)
    is_words = all(names[1:]) and not any(readings_of(name) or is_date(name) for name in names)
    if not is_words or not len(names) == len(cells) > 1:
        return False
    dated = [[i for i, cell in enumerate(row) if is_date(cell)][:1] for row in (cells, above)]
    return bool(dated[0]) and dated[0] != dated[1]


def _names_columns(above: list[str], header: list[str], dates: int) -> bool:
    """Whether the names are in `above`, as they are where an export has several header rows."""
    if len(above) != len(header) or len(header) < 3:
        return False
    upper, lower = (row[:dates] + row[dates + 1 :] for row in (above, header))
    has_units = not header[dates] and all(re.fullmatch(CURRENCY, cell) for cell in lower)
    return all(upper) and (len(set(lower)) == 1 or (has_units and not any(map(is_date, upper))))


def _without_notes(table: Table) -> Table:
    def is_note(line: str) -> bool:
        cells = split_cells(line, table.delimiter)
        return not any(readings_of(cell) or is_date(cell) for cell in cells)

    end = len(table)
    while end > 1 and is_note(table.lines[end - 1]):
        end -= 1
    return table if end == len(table) else table.take(range(end))


def _table(
    path: Path,
    lines: list[str],
    rows: Ints,
    header: list[str],
    top: int,
    start: int,
    delimiter: str,
) -> Table:
    """The header is from line `top`, and the body begins at line `start`."""
    while not header[-1]:
        header = header[:-1]
    filler = delimiter + _FILLER
    filled = [index for index in range(start, len(lines)) if lines[index].strip(filler)]
    body = [lines[index] for index in filled]
    mark = decimal_mark_of(body, delimiter)
    return Table(path, tuple(header), int(rows[top]), delimiter, mark, body, rows[filled])
