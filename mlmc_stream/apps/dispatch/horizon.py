"""The times that a plan covers, and where they fall on the clock of the series."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS
from mlmc_stream.apps.dispatch.grid import PERIOD_MINUTES, Grid, clock_minutes, clock_time
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError, unknown_name


@dataclass(frozen=True, eq=False)
class Horizon:
    start: datetime
    knot_hours: Floats
    steady_zone: timezone | None = None
    """As in `Grid`."""

    @property
    def instant_hours(self) -> Floats:
        return (np.arange(round(self.knot_hours[-1] / INSTANT_HOURS)) + 0.5) * INSTANT_HOURS

    def clock(self, hours: Floats) -> Floats:
        """The clock minutes after so many hours have passed."""
        minutes: Floats = _series_minute(self.start, self.steady_zone) + np.round(60 * hours, 6)
        if (zone := self.start.tzinfo) is None or self.steady_zone:
            return minutes
        times = [(self.start.astimezone(UTC) + timedelta(hours=h)).astimezone(zone) for h in hours]
        return minutes + np.fromiter(map(_offset, times), np.float64) - _offset(self.start)

    def clock_change(self) -> tuple[float, float]:
        """The clock minute at which the series' clock jumps within the horizon, and by how much."""
        first, periods = self.clock(np.zeros(1)).item(), range(len(self.instant_hours))

        def gained(period: int) -> float:
            return float(self.clock(np.array([period / 12]))[0]) - first - PERIOD_MINUTES * period

        if not (jump := gained(len(periods))):
            return np.inf, 0.0
        before = bisect_left(periods, True, key=lambda period: gained(period) != 0)
        return first + PERIOD_MINUTES * before, jump

    def time_at(self, hours: float) -> datetime:
        """The local time after so many hours, which elapse in UTC, whatever the clocks do."""
        elapsed = timedelta(minutes=round(60 * hours))
        if (zone := self.start.tzinfo) is None:
            return self.start + elapsed
        return (self.start.astimezone(UTC) + elapsed).astimezone(zone)

    def hours_until(self, time: datetime) -> float:
        """A time with no offset is a local one."""
        if (zone := self.start.tzinfo) is None:
            return (time - self.start) / timedelta(hours=1)
        return (
            time.replace(tzinfo=time.tzinfo or zone).timestamp() - self.start.timestamp()
        ) / 3600


def make_horizon(
    grid: Grid, start: datetime | None, timezone: str | None, hours: int, assumed: list[str]
) -> Horizon:
    (begin, end), steady = grid.span, grid.steady_zone
    zone = named_zone(timezone) or steady
    if begin >= end:
        raise InputError("The day-ahead series of the grid have no hour in common.")

    def shown(time: datetime) -> str:
        local = time.astimezone(zone) if time.tzinfo else time
        return local.replace(tzinfo=None).isoformat(timespec="minutes")

    covered = f"runs from {shown(clock_time(begin, steady))} to {shown(clock_time(end, steady))}"
    if start is None:
        if (start := grid.default_start) is None:
            raise InputError(f"Give the start of the plan: the data {covered}.")
        assumed.append(f"No start was given, so the plan starts at {shown(start)}.")
    # Times far from the data are refused before a change of zone can overflow the calendar.
    if is_near := begin - 2880 < clock_minutes(start) < end + 2880:
        start = _local(start, zone)
    first = shown(start.replace(tzinfo=None))
    if not (is_near and begin <= _series_minute(start, steady) < end):
        raise InputError(f"The start {first} is outside the data, which {covered}.")
    if start.minute % PERIOD_MINUTES or start.second or start.microsecond:
        raise InputError(f"The start {start.isoformat()} must be a multiple of five minutes.")
    horizon = Horizon(start, np.arange(hours + 1.0), steady)
    if horizon.clock(horizon.knot_hours)[-1] > end:
        raise InputError(f"A plan of {hours} hours from {first} ends too late: the data {covered}.")
    return horizon


def named_zone(name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise unknown_name("timezone", str(name), available_timezones()) from None


def _series_minute(time: datetime, steady_zone: timezone | None) -> int:
    return clock_minutes(time.astimezone(steady_zone) if steady_zone else time)


def _local(start: datetime, zone: tzinfo | None) -> datetime:
    if zone is None:
        if start.tzinfo is not None:
            raise InputError(
                f"The start {start.isoformat()} has an offset from UTC: leave that out, "
                "or give the timezone of the series, such as 'UTC' or 'America/Phoenix'."
            )
        return start
    local = start.replace(tzinfo=start.tzinfo or zone).astimezone(UTC).astimezone(zone)
    if start.tzinfo is None and local.replace(tzinfo=None) != start:
        raise InputError(f"The start {start.isoformat()} is skipped by the clocks of {zone}.")
    return local


def _offset(time: datetime) -> float:
    return (time.utcoffset() or timedelta()) / timedelta(minutes=1)
