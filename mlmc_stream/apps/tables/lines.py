"""A text file as numbered lines, and a line as cells."""

import csv
import re
from pathlib import Path

import numpy as np

from mlmc_stream.core.arrays import Ints
from mlmc_stream.core.errors import InputError

MAX_BYTES = 200_000_000
DELIMITERS = ",;\t|"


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


def read_lines(path: Path) -> tuple[list[str], Ints]:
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
        if re.search(f'(^|[{DELIMITERS}])"([^"]|"")*$', lines[first]):
            last = next(unpaired, None)
            if last is None or sum(map(len, lines[first : last + 1])) > 10_000:
                raise InputError(f"{path}, row {first + 1}: a quotation mark is never closed.")
            spans.append((first, last))
    return spans


def split_cells(line: str, delimiter: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
