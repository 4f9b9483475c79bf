"""The rows under a header, as typed columns whose errors name the cell."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from mlmc_stream.apps.tables.dates import DAY_AND_MONTH, starts_with_years, time_of
from mlmc_stream.apps.tables.decimals import readings_of
from mlmc_stream.apps.tables.lines import split_cells
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError

_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_ORDINARY = re.compile(r"\d{1,20}(\.\d*)?")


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
        return any(map(readings_of, self.text(column)))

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
        if starts_with_years(cells):
            raise self.cell_error(0, column, "which may start with the year: write all its digits")
        pairs = {
            index: (int(match[1]), int(match[2]))
            for index, cell in enumerate(cells)
            if (match := DAY_AND_MONTH.match(cell))
        }
        day_first = any(first > 12 for first, _ in pairs.values())
        decided = day_first or any(second > 12 for _, second in pairs.values())
        for index, (first, second) in pairs.items():
            if (first != second and not decided) or (day_first and second > 12):
                reason = "where day and month cannot be told apart: write dates like 2020-07-13"
                raise self.cell_error(index, column, reason)
        times = [time_of(cell, day_first and i in pairs) for i, cell in enumerate(cells)]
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
        cells, width = split_cells(self.lines[index], self.delimiter), len(self.header)
        if len(cells) < width or any(cells[width:]):
            raise self.error(index, f"the header has {width} cells, but this row has {len(cells)}")
        return cells

    def _number(self, index: int, column: str, cell: str, default: float | None) -> float:
        if default is not None and cell.casefold() in _BLANKS:
            return default
        if self.decimal_mark == "." and _ORDINARY.fullmatch(cell):
            return float(cell)
        readings = readings_of(cell.rstrip("% \xa0") if column.endswith("percent") else cell)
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
