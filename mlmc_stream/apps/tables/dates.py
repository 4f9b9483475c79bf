"""Dates and times in their usual spellings."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import takewhile

from mlmc_stream.apps.tables.decimals import readings_of

_WEEKDAY = r"(?:[^\W\d]+\W+)?"
DAY_AND_MONTH = re.compile(_WEEKDAY + r"(\d{1,2})[/.-](\d{1,2})[/.-]\d{2,4}\b")
_NUMERIC_DAY = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4})")
_SHORT_DATE = re.compile(r"(\d\d)[/.-](\d\d?)[/.-](\d\d)\b")
_MONTH = re.compile(r"((?:19|20)\d\d)[/M-](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])[/-]((?:19|20)\d\d)")
_DAY_AND_CLOCK = re.compile(r"(\d+[/.-]\d+[/.-]\d+) +([01]?\d|2[0-3]):([0-5]\d)(?::00)?")


def starts_with_years(cells: list[str]) -> bool:
    """Whether dates like 24-07-13 are in order, and closer together, only with the year first."""
    matches = list(takewhile(bool, map(_SHORT_DATE.match, cells)))
    first = [tuple(map(int, match.groups())) for match in matches if match]
    if not first or len(first) < len(cells) or any(m > 12 or not 0 < d < 32 for _, m, d in first):
        return False

    def in_order(dates: list[tuple[int, ...]]) -> bool:
        return sorted(dates) in (dates, dates[::-1])

    years, days = ({date[place] for date in first} for place in (0, 2))
    return len(years) < len(days) and in_order(first) and not in_order([d[::-1] for d in first])


def is_date(cell: str) -> bool:
    return (cell.isdigit() or not readings_of(cell)) and time_of(cell, False) is not None


def time_of(cell: str, day_first: bool) -> datetime | None:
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
