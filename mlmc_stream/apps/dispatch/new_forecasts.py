"""Forecasts that updates bring, laid over those of the files."""

from dataclasses import dataclass

import numpy as np

from mlmc_stream.apps.dispatch.factor import Forecasts, Series
from mlmc_stream.apps.dispatch.grid import Forecast, Grid, SeriesKey
from mlmc_stream.apps.dispatch.situation import NewForecasts
from mlmc_stream.apps.dispatch.telemetry import checked_series
from mlmc_stream.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class _Overlaid:
    old: Forecast
    new: Forecast
    has_begun: bool
    """If so, the last measurement is compared with the new forecast, which has seen it too."""

    @property
    def end(self) -> int:
        joins = self.has_begun or self.new.begin <= self.old.end
        return max(self.old.end, self.new.end) if joins else self.old.end

    def at(self, minutes: Floats, dark_hours: bool = False) -> Floats:
        is_new = self.has_begun | (minutes >= self.new.begin)
        is_new &= (minutes <= self.new.end) | (minutes > self.old.end)
        return np.where(is_new, self.new.at(minutes, dark_hours), self.old.at(minutes, dark_hours))


def with_forecasts(grid: Grid, given: NewForecasts, begin: int, now: int) -> Forecasts:
    """`begin` and `now` are clock minutes."""
    forecasts: dict[SeriesKey, Series] = dict(grid.forecasts)
    for key, values in checked_series(grid, "forecast", given.mw, given.load).items():
        new = Forecast(begin, values, given.minutes)
        forecasts[key] = _Overlaid(grid.forecasts[key], new, begin <= now)
    return forecasts
