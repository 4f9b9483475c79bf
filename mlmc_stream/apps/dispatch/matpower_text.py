"""Takes the tables out of a MATPOWER case file, which is parsed and never run."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matpowercaseframes.constants import COLUMNS
from matpowercaseframes.reader import parse_file

from mlmc_stream.apps.tables import read_text
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError

_LARGEST = 1e12
_QUOTED = r"""'[^'\n]*'|"[^"\n]*\""""
_BLOCK_COMMENT = re.compile(r"^[ \t]*%\{[ \t]*$(?s:.*?)(^[ \t]*%\}[ \t]*$|\Z)", re.MULTILINE)
_COMMENT = re.compile(rf"({_QUOTED})|[%#].*|(\.\.\.).*")
_FUNCTION = re.compile(r"\s*function\b[ \t\[]*(\w+)[ \t\]]*=.*")
_ASSIGNMENT = re.compile(
    r"(\w+)\.([\w.]+)\s*=\s*"
    rf"""(\[[^\[\]]*+\]|\{{(?:{_QUOTED}|[^{{}}'"])*+\}}|{_QUOTED}|[\w.+-]+|zeros\(0, *\d+\))"""
    r"[ \t]*(?=[;,\n]|\Z)"
)
_BETWEEN = re.compile(r"(?:[\s;,]|\b(?:endfunction|end|return)\b)*+")
_CONTINUATION = "...\n"


@dataclass(frozen=True, eq=False)
class Matrix:
    """One of `mpc.bus`, `mpc.gen` and so on. Cells are checked only when they are asked for."""

    path: Path
    name: str
    values: Floats
    rows: Ints
    """The line of the file that holds each row."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, chosen: Bools) -> "Matrix":
        return Matrix(self.path, self.name, self.values[chosen], self.rows[chosen])

    def error(self, index: int, reason: str) -> InputError:
        return InputError(f"{self.path}, row {self.rows[index]}: {reason}.")

    def require(self, holds: Bools, column: str, rule: str) -> None:
        for index in np.flatnonzero(~holds)[:1].tolist():
            value = self.values[index, COLUMNS[self.name].index(column)]
            raise self.error(index, f"{column} of mpc.{self.name} is {value:g}, but it must {rule}")

    def column(self, column: str, optional: bool = False, unlimited: bool = False) -> Floats:
        """An `optional` column that is absent reads as 0, and so does an `unlimited` Inf."""
        position, width = COLUMNS[self.name].index(column), self.values.shape[1]
        if position >= width:
            if optional or not len(self):
                return np.zeros(len(self))
            reason = f"mpc.{self.name} has {width} columns, but {column} is column {position + 1}"
            raise self.error(0, reason)
        values = self.values[:, position]
        values = np.where(unlimited & (values == np.inf), 0.0, values)
        self.require(np.abs(values) <= _LARGEST, column, "be a finite number")
        return values


class CaseFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Comments come in any encoding, and nothing but comments and names is beyond ASCII.
        text = read_text(path, errors="replace").replace("\xa0", " ")
        text = _BLOCK_COMMENT.sub(lambda block: "\n" * block[0].count("\n"), text)
        text = _COMMENT.sub(lambda match: match[1] or match[2] or "", text)
        self._fields = self._assignments(text)

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def base_mva(self) -> float:
        row, text = self._field("baseMVA")
        values = _numbers(text)
        if len(values) != 1 or isinstance(values[0], str) or not 0 < values[0] <= _LARGEST:
            raise InputError(f"{self.path}, row {row}: mpc.baseMVA must be a positive number.")
        return float(values[0])

    def matrix(self, name: str, max_rows: int) -> Matrix:
        rows, texts = self._rows(name)
        if len(rows) > max_rows:
            raise InputError(
                f"{self.path} has {len(rows)} rows in mpc.{name}, but the limit is {max_rows}."
            )
        cells = [_numbers(text) for text in texts]
        widths = [len(numbers) for numbers in cells] or [0]
        matrix = Matrix(self.path, name, np.full((len(rows), max(widths)), np.nan), np.array(rows))
        usual = int(np.bincount(widths).argmax())
        for index, numbers in enumerate(cells):
            if words := [cell for cell in numbers if isinstance(cell, str)]:
                raise matrix.error(index, f"{words[0][:40]!r} in mpc.{name} is not a number")
            # Each cost says how many numbers it has.
            if len(numbers) != usual and name != "gencost":
                reason = f"this row of mpc.{name} has {len(numbers)} numbers, not {usual}"
                raise matrix.error(index, reason)
            matrix.values[index, : len(numbers)] = numbers
        return matrix

    def names(self, name: str, count: int) -> list[str] | None:
        """The strings of a cell array, or those that begin its rows, if there are `count`."""
        text = self._fields.get(name, (0, ""))[1]
        strings = re.findall(_QUOTED, text)
        if not strings or not count or len(strings) % count:
            return None
        return [string[1:-1].strip() for string in strings[:: len(strings) // count]]

    def _field(self, name: str) -> tuple[int, str]:
        if name not in self._fields:
            raise InputError(f"{self.path} has no mpc.{name}, so it is not a MATPOWER 2 case.")
        return self._fields[name]

    def _rows(self, name: str) -> tuple[list[int], list[str]]:
        row, text = self._field(name)
        rows, texts = [], []
        if not text.startswith("zeros"):
            for line in re.split(r"(?<!\.\.\.)\n", text):
                parts = [part for part in line.split(";") if part.strip("[],. \t\n")]
                rows += [row] * len(parts)
                texts += parts
                row += 1 + line.count("\n")
        return rows, texts

    def _assignments(self, text: str) -> dict[str, tuple[int, str]]:
        """The row and the text of each field. Code could change any of them, so it is refused."""
        header = _FUNCTION.match(text)
        variable, position = (header[1], header.end()) if header else ("mpc", 0)
        fields, row = {}, 1 + text.count("\n", 0, position)
        while (gap := _BETWEEN.match(text, position)) and gap.end() < len(text):
            row += gap[0].count("\n")
            match = _ASSIGNMENT.match(text, gap.end())
            if not match or match[1] != variable:
                statement = text[gap.end() :][:40].partition("\n")[0].strip()
                raise InputError(
                    f"{self.path}, row {row}: {statement!r} does not set a field of {variable} to "
                    "plain values, and code is not run: close its brackets, or save the case "
                    "again with MATPOWER's savecase."
                )
            fields[match[2]] = row + text.count("\n", match.start(), match.start(3)), match[3]
            row, position = row + match[0].count("\n"), match.end()
        return fields


def _numbers(row: str) -> list[float | str]:
    """The library reads one row a line, with spaces between the numbers."""
    cells = re.sub(r"[\[\],\s]+", " ", row.replace(_CONTINUATION, " "))
    return next(iter(parse_file("row", f"mpc.row = [{cells}];")), [])
