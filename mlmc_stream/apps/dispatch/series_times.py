"""Puts the times of users' series on a clock that never changes, whatever the local one does."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from mlmc_stream.apps.dispatch.grid import FIRST_YEAR, LAST_YEAR, clock_minutes
from mlmc_stream.apps.tables import Table
from mlmc_stream.core.arrays import Ints


def read_times(table: Table, column: str, zone: ZoneInfo | None) -> list[datetime]:
    """To the nearest minute, and with offsets if there is a zone."""
    times = table.times(column)
    in_range = np.array([FIRST_YEAR <= time.year < LAST_YEAR for time in times])
    table.require(in_range, column, f"lie in the years {FIRST_YEAR} to {LAST_YEAR - 1}")
    # A spreadsheet that adds up hours drifts, and saves 00:59:59.999.
    half = timedelta(seconds=30)
    times = [(time + half).replace(second=0, microsecond=0) for time in times]
    return times if zone is None else in_zone(table, column, times, zone)


def in_zone(table: Table, column: str, times: list[datetime], zone: ZoneInfo) -> list[datetime]:
    """When the clocks go back, the order of the rows tells the two readings of an hour apart."""
    walls = [time.replace(tzinfo=None) for time in times]
    order = range(len(times))[:: -1 if walls[0] > walls[-1] else 1]
    placed, seen, repeats = list(times), set(), []
    for row in order:
        if (time := times[row]).tzinfo is not None:
            continue
        first, second = (zone.utcoffset(time.replace(fold=f)) or timedelta() for f in (0, 1))
        if first < second:
            raise table.cell_error(row, column, f"which the clocks of {zone.key} skip")
        if is_repeat := first > second and time in seen:
            repeats.append(row)
        seen.add(time)
        placed[row] = time.replace(tzinfo=timezone(second if is_repeat else first))
    if repeats and not any(_rises([each[row] for row in order]) for each in (walls, placed)):
        reason = "which comes twice as the clocks go back: sort the rows by time, or give offsets"
        raise table.cell_error(repeats[0], column, reason)
    return placed


def _rises(times: Sequence[datetime]) -> bool:
    return all(earlier <= later for earlier, later in pairwise(times))


def steady_zone(
    times: Sequence[datetime], zone: ZoneInfo | None, start: datetime | None
) -> timezone | None:
    """The offset of the steady clock: the zone's standard time, or else the one at the start."""
    if zone is not None:
        usual = times[0].astimezone(zone) if times else datetime(2020, 1, 1, tzinfo=zone)
        return timezone((usual.utcoffset() or timedelta()) - (usual.dst() or timedelta()))
    if start is not None and start.tzinfo is not None and (not times or times[0].tzinfo):
        return timezone(start.utcoffset() or timedelta())
    if not times or times[0].tzinfo is None:
        return None
    wall = start or datetime.min
    nearest = min(times, key=lambda time: abs(time.replace(tzinfo=None) - wall))
    return timezone(nearest.utcoffset() or timedelta())


def steady_minutes(table: Table, column: str, times: list[datetime], zone: timezone | None) -> Ints:
    alike = np.array([(time.tzinfo is None) == (zone is None) for time in times])
    table.require(alike, column, "be like the other times, unless the timezone is given")
    return np.array([clock_minutes(time.astimezone(zone) if zone else time) for time in times])
