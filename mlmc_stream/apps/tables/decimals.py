"""Numbers with either decimal mark, separators of thousands, and currency signs."""

import re
from collections.abc import Iterator

import numpy as np

from mlmc_stream.apps.tables.lines import split_cells

_PLAIN = r"[+-]?(\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}({1}\d{{3}})+({0}\d*)?"
_NUMBER = {
    mark: re.compile(f"{_PLAIN}|{_GROUPED}".format(f"[{mark}]", f"[{other} '’\xa0\u202f]"))
    for mark, other in (".,", ",.")
}
CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD)"
_MONEY = re.compile(rf"^([+-]?){CURRENCY}\s*|\s*{CURRENCY}$")


def readings_of(cell: str) -> dict[str, float]:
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


def decimal_mark_of(lines: list[str], delimiter: str) -> str | None:
    """The mark of the first cell that can be read in one way only."""
    cells: Iterator[str] = (
        cell
        for line in lines
        if ('"' in line if delimiter == "," else "." in line or "," in line)
        for cell in split_cells(line, delimiter)
    )
    unclear = False
    for cell in cells:
        readings = readings_of(cell)
        if len(readings) == 1:
            return next(iter(readings))
        unclear |= len(set(readings.values())) > 1
    # Between commas, 1.234 is a decimal, and settles what a quoted "1,234" is.
    if delimiter == "," and any(re.search(r"\d\.\d", line) for line in lines):
        return "."
    return None if unclear else "."
