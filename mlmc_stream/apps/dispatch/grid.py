"""A power system and its series, whatever file format they came from.

Series are indexed by clock minutes: minutes since 1970-01-01 00:00 on the series' own clock.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

import numpy as np

from mlmc_stream.apps.tables import Table
from mlmc_stream.core.arrays import Floats, Ints

PERIOD_MINUTES = 5
MAX_GENERATORS = 5000
FIRST_YEAR, LAST_YEAR = 1900, 2200
KINDS_WITH_SERIES = ("wind", "solar", "rooftop", "scheduled")
Kind = Literal["slow", "peaker", "wind", "solar", "rooftop", "scheduled", "battery", "passive"]
SeriesKey = tuple[Literal["unit", "area"], str]
_EPOCH = datetime(1970, 1, 1)


def clock_minutes(time: datetime) -> int:
    return (time.replace(tzinfo=None) - _EPOCH) // timedelta(minutes=1)


def clock_time(minutes: int, zone: timezone | None = None) -> datetime:
    return (_EPOCH + timedelta(minutes=int(minutes))).replace(tzinfo=zone)


def clock_text(minutes: int) -> str:
    return clock_time(minutes).isoformat(timespec="minutes")


def within_capacity(table: Table, column: str, values: Floats, capacity: float | None) -> Floats:
    """The MW of a unit, or with no capacity of a load, once they are checked and cut to size."""
    if capacity is None:
        table.require(~((values < 0) | (values > 1e9)), column, "not be negative")
        return values
    # Meters show a little below zero at rest, and a solar field can outrun its turbine.
    absurd = (values < -0.05 * capacity) | (values > 3 * capacity)
    table.require(~absurd, column, f"be MW of a {capacity:g} MW unit")
    return np.clip(values, 0, capacity)


def listed(names: Sequence[str], most: int = 8) -> str:
    """Names for a message."""
    return ", ".join([*names[:most], *[f"and {len(names) - most} more"] * (len(names) > most)])


@dataclass(frozen=True)
class Generator:
    """Any plant. The fields after `maximum` matter for thermal units or batteries only."""

    id: str
    kind: Kind
    bus: int
    maximum: float
    minimum: float = 0.0
    ramp: float = 0.0
    """MW an hour."""
    fuel: str = ""
    """For a plant that burns none, its type."""
    minimum_cost: float = 0.0
    segment_starts: tuple[float, ...] = ()
    marginal_costs: tuple[float, ...] = ()
    start_cost: float = 0.0
    minimum_up_hours: float = 0.0
    minimum_down_hours: float = 0.0
    energy: float = 0.0
    stored: float = 0.0
    round_trip: float = 1.0

    @property
    def burns_oil(self) -> bool:
        return "oil" in self.fuel.casefold()

    @property
    def full_load_cost(self) -> float:
        """$/MWh at maximum output."""
        if self.maximum <= 0:
            return self.marginal_costs[-1]
        widths = np.diff([*self.segment_starts, self.maximum])
        return float(self.minimum_cost + widths @ self.marginal_costs) / self.maximum


@dataclass(frozen=True)
class Line:
    id: str
    from_bus: int
    to_bus: int
    reactance: float
    """Times the tap ratio, for a transformer."""
    normal_rating: float
    emergency_rating: float
    shifted_flow: float = 0.0
    """The MW that a phase shifter drives through the line while its ends have the same angle."""
    in_service: bool = True


@dataclass(frozen=True, eq=False)
class Forecast:
    """Averages in MW over steps of so many minutes, from the clock minute `begin`."""

    begin: int
    values: Floats
    step: int = 60

    @property
    def end(self) -> int:
        return self.begin + self.step * len(self.values)

    def at(self, minutes: Floats, dark_hours: bool = False) -> Floats:
        """Linear between the middles of steps; with `dark_hours`, 0 all through a step of 0."""
        steps = (minutes - self.begin) / self.step
        values: Floats = np.interp(steps, np.arange(len(self.values)) + 0.5, self.values)
        if dark_hours:
            for step in (np.floor(steps), np.ceil(steps) - 1):
                values[self.values.take(step.astype(int), mode="clip") <= 0] = 0
        return values


@dataclass(frozen=True, eq=False)
class Grid:
    buses: tuple[str, ...]
    areas: tuple[str, ...]
    """The area of each bus."""
    load: Floats
    """The nominal MW of each bus, by which the load of its area is split."""
    transfers: Floats
    """The fixed injection of DC links and shunts at each bus."""
    lines: tuple[Line, ...]
    generators: tuple[Generator, ...]
    forecasts: Mapping[SeriesKey, Forecast]
    """For every area with load, and every wind, solar, rooftop and scheduled unit."""
    observe: Callable[[Ints], Mapping[SeriesKey, Floats]]
    """Real output in the consecutive five-minute periods that begin at the given clock minutes.

    NaN, or no entry, where there is no record, or only that of a step which ends after the last.
    """
    ends_step: Callable[[SeriesKey, int], bool] = lambda key, minute: True
    """Whether a measurement is complete at a clock minute. One over a longer step may not be."""
    default_start: datetime | None = None
    measured_until: int | None = None
    """The clock minute at which the first of a user's measured series stops."""
    assumed: tuple[str, ...] = ()
    credit: str = ""
    steady_zone: timezone | None = None
    """The offset of the series' clock if it never changes. Otherwise it is the local clock."""
    always_on: bool = False
    """The file says which units run, so slow units stay on unless a commitment is given."""

    def of_kind(self, *kinds: Kind) -> list[Generator]:
        return [generator for generator in self.generators if generator.kind in kinds]

    @property
    def span(self) -> tuple[int, int]:
        """The clock minutes between which every forecast exists."""
        forecasts = self.forecasts.values()
        return max(f.begin for f in forecasts), min(f.end for f in forecasts)
