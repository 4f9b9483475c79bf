"""Forecasts that updates bring, laid over those of the files."""

from dataclasses import dataclass

import numpy as np

from mlmc_stream.apps.dispatch.factor import Forecasts, Series
from mlmc_stream.apps.dispatch.grid import Forecast, Grid, SeriesKey
from mlmc_stream.apps.dispatch.horizon import Horizon
from mlmc_stream.apps.dispatch.situation import NewForecasts
from mlmc_stream.apps.dispatch.telemetry import checked_series
from mlmc_stream.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class _Overlaid:
    old: Forecast
    new: Forecast
    """On the clock as it stands now: its steps elapse, whatever the clocks do."""
    has_begun: bool
    """If so, the last measurement is compared with the new forecast, which has seen it too."""
    change: float
    jump: float
    """The coming `Horizon.clock_change`."""

    @property
    def end(self) -> int:
        joins = self.has_begun or self._on_clock(self.new.begin) <= self.old.end
        return max(self.old.end, self._on_clock(self.new.end)) if joins else self.old.end

    def at(self, minutes: Floats, dark_hours: bool = False) -> Floats:
        steady = minutes - self.jump * (minutes >= self.change)
        is_new = self.has_begun | (steady >= self.new.begin)
        is_new &= (steady <= self.new.end) | (minutes > self.old.end)
        return np.where(is_new, self.new.at(steady, dark_hours), self.old.at(minutes, dark_hours))

    def _on_clock(self, minute: int) -> int:
        return minute + round(self.jump) * (minute > self.change)


def with_forecasts(grid: Grid, given: NewForecasts, ahead: Horizon, hours: float) -> Forecasts:
    """They begin so many hours after the start of `ahead`, which is the present."""
    now = round(ahead.clock(np.zeros(1)).item())
    begin, change = now + round(60 * hours), ahead.clock_change()
    forecasts: dict[SeriesKey, Series] = dict(grid.forecasts)
    for key, values in checked_series(grid, "forecast", given.mw, given.load).items():
        new = Forecast(begin, values, given.minutes)
        forecasts[key] = _Overlaid(grid.forecasts[key], new, begin <= now, *change)
    return forecasts
