"""Reads CSV tables as people and spreadsheets save them, and names the cell that is wrong."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError

MAX_BYTES = 200_000_000
_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
_FILLER = ' \t"\xa0'
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_PLAIN = r"[+-]?(\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}({1}\d{{3}})+({0}\d*)?"
_NUMBER = {
    mark: re.compile(f"{_PLAIN}|{_GROUPED}".format(f"[{mark}]", f"[{other} '’\xa0\u202f]"))
    for mark, other in (".,", ",.")
}
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD)"
_MONEY = re.compile(rf"^([+-]?){_CURRENCY}\s*|\s*{_CURRENCY}$")
_ORDINARY = re.compile(r"\d{1,20}(\.\d*)?")
_WEEKDAY = r"(?:[^\W\d]+\W+)?"
_DAY_AND_MONTH = re.compile(_WEEKDAY + r"(\d{1,2})[/.-](\d{1,2})[/.-]\d{2,4}\b")
_NUMERIC_DAY = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4})")
_SHORT_DATE = re.compile(r"(\d\d)[/.-](\d\d?)[/.-](\d\d)\b")
_MONTH = re.compile(r"((?:19|20)\d\d)[/M-](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])[/-]((?:19|20)\d\d)")
_DAY_AND_CLOCK = re.compile(r"(\d+[/.-]\d+[/.-]\d+) +([01]?\d|2[0-3]):([0-5]\d)(?::00)?")


def name_key(name: str) -> str:
    """What is left of a column name once letter case, spaces and underscores do not count."""
    return re.sub(r"[\s_]+", "", _label(name)).casefold()


def _label(cell: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"^(\d+)[.,]0+$", r"\1", cell))


@dataclass(frozen=True, eq=False)
class Table:
    """The rows under a header. Cells are parsed, and checked, only when they are asked for."""

    path: Path
    header: tuple[str, ...]
    header_row: int
    delimiter: str
    decimal_mark: str | None
    """None where no cell of the file tells."""
    lines: Sequence[str]
    rows: Ints
    """The row number of each line in the file, from 1."""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return name_key(column) in self._positions

    def take(self, indices: Iterable[int]) -> "Table":
        chosen = list(indices)
        return replace(self, lines=[self.lines[i] for i in chosen], rows=self.rows[chosen])

    def error(self, index: int, reason: str) -> InputError:
        return InputError(f"{self.path}, row {self.rows[index]}: {reason}.")

    def cell_error(self, index: int, column: str, reason: str) -> InputError:
        cell = self._split(index)[self._position(column)]
        shown = f"{cell[:40]!r}" if cell else "empty"
        return self.error(index, f"{column!r} is {shown}, {reason}")

    def require(self, holds: Bools, column: str, rule: str) -> None:
        """Refuses the first row where `holds` is false; `rule` completes 'but it must'."""
        if not holds.all():
            raise self.cell_error(int(np.argmin(holds)), column, f"but it must {rule}")

    def require_rows(self) -> None:
        if not self.lines:
            raise InputError(f"{self.path} has no rows below its header.")

    def text(self, column: str) -> list[str]:
        return self.text_at(self._position(column))

    def text_at(self, position: int) -> list[str]:
        return [cells[position] for cells in self._cells]

    def labels(self, column: str, unique: bool = False) -> list[str]:
        """Identifiers: never empty, and 101.0 is the same as 101."""
        labels = [_label(cell) for cell in self.text(column)]
        first: dict[str, int] = {}
        for index, label in enumerate(labels):
            if not label:
                raise self.cell_error(index, column, "but it must have a value")
            if first.setdefault(label, index) != index and unique:
                raise self.cell_error(index, column, f"as in row {self.rows[first[label]]}")
        return labels

    def numbers(self, column: str, default: float | None = None) -> Floats:
        """Finite numbers. A `default` stands in for blank cells, and for a missing column."""
        if default is not None and column not in self:
            return np.full(len(self), default)
        cells = enumerate(self.text(column))
        return np.array([self._number(i, column, cell, default) for i, cell in cells], dtype=float)

    def has_numbers(self, column: str) -> bool:
        return any(map(_readings, self.text(column)))

    def amounts(self, column: str, default: float | None = None, signed: bool = False) -> Floats:
        values = self.numbers(column, default)
        low, rule = (-1e9, "lie between -1e9 and 1e9") if signed else (0, "lie between 0 and 1e9")
        self.require(~((values < low) | (values > 1e9)), column, rule)
        return values

    def places(self, column: str, known: Mapping[str, int], rule: str) -> Ints:
        """What `known` holds for each label; `rule` says what a label must be."""
        places = np.array([known.get(label, -1) for label in self.labels(column)], dtype=np.int64)
        self.require(places >= 0, column, rule)
        return places

    def matrix(self, columns: Sequence[str]) -> Floats:
        """`numbers` for many columns of a long table, as (rows, columns)."""
        values = self._plain_matrix([self._position(column) for column in columns])
        if values is not None:
            return values
        return np.column_stack([self.numbers(column) for column in columns])

    def times(self, column: str) -> list[datetime]:
        """Dates or times in any usual spelling; the column must show whether days come first."""
        cells = self.text(column)
        if _starts_with_years(cells):
            raise self.cell_error(0, column, "which may start with the year: write all its digits")
        pairs = {
            index: (int(match[1]), int(match[2]))
            for index, cell in enumerate(cells)
            if (match := _DAY_AND_MONTH.match(cell))
        }
        day_first = any(first > 12 for first, _ in pairs.values())
        decided = day_first or any(second > 12 for _, second in pairs.values())
        for index, (first, second) in pairs.items():
            if (first != second and not decided) or (day_first and second > 12):
                reason = "where day and month cannot be told apart: write dates like 2020-07-13"
                raise self.cell_error(index, column, reason)
        times = [_time(cell, day_first and i in pairs) for i, cell in enumerate(cells)]
        self.require(np.array([t is not None for t in times]), column, "be like 2020-07-13 14:00")
        return [time for time in times if time is not None]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(name_key(name), []).append(position)
        return positions

    def _position(self, column: str) -> int:
        positions = self._positions.get(name_key(column), [])
        if len(positions) != 1:
            count = "more than one" if positions else "no"
            raise InputError(
                f"{self.path}, row {self.header_row}: there is {count} column {column!r}."
            )
        return positions[0]

    @cached_property
    def _cells(self) -> list[list[str]]:
        return [self._split(index) for index in range(len(self))]

    def _split(self, index: int) -> list[str]:
        cells, width = _split(self.lines[index], self.delimiter), len(self.header)
        if len(cells) < width or any(cells[width:]):
            raise self.error(index, f"the header has {width} cells, but this row has {len(cells)}")
        return cells

    def _number(self, index: int, column: str, cell: str, default: float | None) -> float:
        if default is not None and cell.casefold() in _BLANKS:
            return default
        if self.decimal_mark == "." and _ORDINARY.fullmatch(cell):
            return float(cell)
        readings = _readings(cell.rstrip("% \xa0") if column.endswith("percent") else cell)
        if self.decimal_mark:
            readings = {mark: x for mark, x in readings.items() if mark == self.decimal_mark}
        values = set(readings.values())
        if len(values) > 1:
            either = " or ".join(f"{value:g}" for value in sorted(values))
            raise self.cell_error(index, column, f"which could be {either}: write the one you mean")
        if not values:
            comma = " with a decimal comma, like the others" if self.decimal_mark == "," else ""
            raise self.cell_error(index, column, f"but it must be a number{comma}")
        return values.pop()

    def _plain_matrix(self, positions: list[int]) -> Floats | None:
        """NumPy's reading of the columns, or None unless every row is plainly regular."""
        lines = [line.rstrip(self.delimiter) for line in self.lines]
        if {line.count(self.delimiter) for line in lines} != {len(self.header) - 1}:
            return None
        if self.decimal_mark != ".":
            if self.decimal_mark is None or self.delimiter == "," or any("." in x for x in lines):
                return None
            lines = [line.replace(",", ".") for line in lines]
        try:
            values = np.loadtxt(
                lines,
                delimiter=self.delimiter,
                usecols=positions,
                quotechar='"',
                comments=None,
                ndmin=2,
            )
        except ValueError:
            return None
        return values if np.isfinite(values).all() else None


def read_table(path: Path, columns: Iterable[str], max_rows: int = MAX_BYTES) -> Table:
    """The table in a UTF-8 file. Its header is the first row that names the most of `columns`."""
    lines, rows = _records(path)
    expected = list(columns)
    keys = {name_key(column) for column in expected}
    candidates = [
        (len(keys & {name_key(cell) for cell in _split(line, delimiter)}), index, delimiter)
        for index, line in enumerate(lines[:_TITLE_ROWS])
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True)
    ]
    found, top, delimiter = max(candidates, key=lambda c: c[0], default=(0, 0, ","))
    if not found:
        raise InputError(f"{path} has no header row with columns such as {', '.join(expected)}.")
    table = _table(path, lines, rows, _split(lines[top], delimiter), top, top + 1, delimiter)
    if len(table) > max_rows:
        raise InputError(f"{path} has {len(table)} rows, but the limit is {max_rows}.")
    return table


def read_dated_table(path: Path) -> tuple[Table, str]:
    """A table whose columns may have any names, and the name of its column of dates.

    Its header is the row above the first that holds a date and a number or, if that row only has
    units or a field's name, the one above it. Notes below the last number are left out.
    """
    lines, rows = _records(path)
    filled = [i for i, line in enumerate(lines[:_TITLE_ROWS]) if line.strip(_DELIMITERS + _FILLER)]
    for place, (top, below) in enumerate(pairwise(filled)):
        delimiter = max(_DELIMITERS, key=lambda mark: len(_split(lines[top], mark)))
        header, cells = (_split(lines[index], delimiter) for index in (top, below))
        dates = [i for i, cell in enumerate(cells[: len(header)]) if _is_date(cell)]
        if dates and any(_readings(cell) for i, cell in enumerate(cells) if i != dates[0]):
            if _is_date(header[dates[0]]):
                if any(map(_readings, header)):
                    break
                continue
            if _is_header([lines[index] for index in filled[place + 2 : place + 4]], cells):
                continue
            above = _split(lines[filled[place - 1]], delimiter) if place else []
            if _names_columns(above, header, dates[0]):
                above[dates[0]] = header[dates[0]] or above[dates[0]]
                top, header = filled[place - 1], above
            table = _table(path, lines, rows, header, top, below, delimiter)
            return _without_notes(table), header[dates[0]]
    raise InputError(
        f"{path} has no header row above rows that hold a date, such as 2020-07-13, and numbers."
    )


def _is_header(pair: list[str], above: list[str]) -> bool:
    """Whether a row of words heads dated rows, so that a dated row `above` is only a title."""
    if len(pair) < 2:
        return False
    delimiter = max(_DELIMITERS, key=lambda mark: len(_split(pair[0], mark)))
    names, cells = (_split(line, delimiter) for line in pair)
    is_words = all(names[1:]) and not any(_readings(name) or _is_date(name) for name in names)
    if not is_words or not len(names) == len(cells) > 1:
        return False
    dated = [[i for i, cell in enumerate(row) if _is_date(cell)][:1] for row in (cells, above)]
    return bool(dated[0]) and dated[0] != dated[1]


def _names_columns(above: list[str], header: list[str], dates: int) -> bool:
    """Whether the names are in `above`, as they are where an export has several header rows."""
    if len(above) != len(header) or len(header) < 3:
        return False
    upper, lower = (row[:dates] + row[dates + 1 :] for row in (above, header))
    has_units = not header[dates] and all(re.fullmatch(_CURRENCY, cell) for cell in lower)
    return all(upper) and (len(set(lower)) == 1 or (has_units and not any(map(_is_date, upper))))


def _without_notes(table: Table) -> Table:
    def is_note(line: str) -> bool:
        cells = _split(line, table.delimiter)
        return not any(_readings(cell) or _is_date(cell) for cell in cells)

    end = len(table)
    while end > 1 and is_note(table.lines[end - 1]):
        end -= 1
    return table if end == len(table) else table.take(range(end))


def _starts_with_years(cells: list[str]) -> bool:
    """Whether dates like 24-07-13 are in order, and closer together, only with the year first."""
    matches = list(takewhile(bool, map(_SHORT_DATE.match, cells)))
    first = [tuple(map(int, match.groups())) for match in matches if match]
    if not first or len(first) < len(cells) or any(m > 12 or not 0 < d < 32 for _, m, d in first):
        return False

    def in_order(dates: list[tuple[int, ...]]) -> bool:
        return sorted(dates) in (dates, dates[::-1])

    years, days = ({date[place] for date in first} for place in (0, 2))
    return len(years) < len(days) and in_order(first) and not in_order([d[::-1] for d in first])


def _is_date(cell: str) -> bool:
    return (cell.isdigit() or not _readings(cell)) and _time(cell, False) is not None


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
    mark = _decimal_mark(body, delimiter)
    return Table(path, tuple(header), int(rows[top]), delimiter, mark, body, rows[filled])


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
        return path.read_text("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _records(path: Path) -> tuple[list[str], Ints]:
    """The lines of a file and their numbers; a quoted cell may run over several."""
    lines = read_text(path).split("\n")
    keep = np.ones(len(lines), dtype=bool)
    for first, last in _spanning_rows(path, lines):
        lines[first] = " ".join(lines[first : last + 1])
        keep[first + 1 : last + 1] = False
    kept = np.flatnonzero(keep)
    return (lines if keep.all() else [lines[i] for i in kept]), kept + 1


def _spanning_rows(path: Path, lines: list[str]) -> list[tuple[int, int]]:
    if len(longest := max(lines, key=len)) > (limit := csv.field_size_limit()):
        row = lines.index(longest) + 1
        raise InputError(f"{path}, row {row}: a row may have at most {limit} characters.")
    unpaired = iter([i for i, line in enumerate(lines) if '"' in line and line.count('"') % 2])
    spans = []
    for first in unpaired:
        # A quote in the middle of a cell, as in 5" pipe, opens nothing.
        if re.search(f'(^|[{_DELIMITERS}])"([^"]|"")*$', lines[first]):
            last = next(unpaired, None)
            if last is None or sum(map(len, lines[first : last + 1])) > 10_000:
                raise InputError(f"{path}, row {first + 1}: a quotation mark is never closed.")
            spans.append((first, last))
    return spans


def _split(line: str, delimiter: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]


def _readings(cell: str) -> dict[str, float]:
    """The value of a cell under each decimal mark that makes it a finite number."""
    cell = cell.replace("−", "-")
    if not (cell[:1].isdigit() and cell[-1:].isdigit()):
        cell = _MONEY.sub(r"\1", cell, count=1)
    readings = {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in readings.items() if np.isfinite(value)}


def _decimal_mark(lines: list[str], delimiter: str) -> str | None:
    """The mark of the first cell that can be read in one way only."""
    cells: Iterator[str] = (
        cell
        for line in lines
        if ('"' in line if delimiter == "," else "." in line or "," in line)
        for cell in _split(line, delimiter)
    )
    unclear = False
    for cell in cells:
        readings = _readings(cell)
        if len(readings) == 1:
            return next(iter(readings))
        unclear |= len(set(readings.values())) > 1
    # Between commas, 1.234 is a decimal, and settles what a quoted "1,234" is.
    if delimiter == "," and any(re.search(r"\d\.\d", line) for line in lines):
        return "."
    return None if unclear else "."


def _time(cell: str, day_first: bool) -> datetime | None:
    if month := _MONTH.fullmatch(cell):
        return datetime(int(month[1] or month[4]), int(month[2] or month[3]), 1)
    # pandas would fill in a missing date from today's, and take a bare number for a year.
    if not re.search(
        r"\d{8}|\d+[/.-]\d+[/.-]\d+|[^\W\d]{3}.*\d{4}|^\d\d? [^\W\d]{3} \d\d$|\d-[^\W\d]{3}-\d",
        cell,
    ):
        return None
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        # pandas is slow, so it reads each day of a long series only once.
        if (parts := _DAY_AND_CLOCK.fullmatch(cell)) and (day := _spelt(parts[1], day_first)):
            return day + timedelta(hours=int(parts[2]), minutes=int(parts[3]))
        return _spelt(cell, day_first)


@lru_cache(maxsize=1024)
def _spelt(cell: str, day_first: bool) -> datetime | None:
    if parts := _NUMERIC_DAY.fullmatch(cell):
        first, second, year = map(int, parts.group(1, 3, 4))
        day, month = (first, second) if day_first or first > 12 else (second, first)
        try:
            return datetime(year, month, day)
        except ValueError:
            return None
    import pandas as pd

    time = pd.to_datetime(cell, format="mixed", dayfirst=day_first, errors="coerce")
    return None if pd.isna(time) else time.to_pydatetime(warn=False)
