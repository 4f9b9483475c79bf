"""What wind, sun and load really did, played back as telemetry."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS
from mlmc_stream.apps.dispatch.grid import PERIOD_MINUTES, SeriesKey
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError


class Record:
    """Periods of five minutes count from the start. The first `needed` must all have been measured;
    in up to `more` after them, the forecast stands in for what was not.
    """

    def __init__(self, system: System, needed: int, more: int = 12) -> None:
        self._system, grid = system, system.grid
        hours = (needed + more) * INSTANT_HOURS
        periods = system.periods_ahead(grid.forecasts, 0, hours)
        if periods < needed + 12:
            raise InputError(
                f"The forecasts end at {system.shown(periods * INSTANT_HOURS)}, but must go on "
                f"until {system.shown(needed * INSTANT_HOURS + 1)}."
            )
        minutes = np.rint(system.first.clock(np.arange(periods, dtype=float) / 12)).astype(np.int64)
        observed = grid.observe(np.arange(minutes.min(), minutes.max() + 1, PERIOD_MINUTES))
        self._factors = [each.factor for each in system.history.fits]
        keys: list[SeriesKey] = [("unit", p.id) for f in self._factors for p in f.plants]
        keys += [("area", factor.area) for factor in self._factors if factor.kind == "load"]
        self._series: dict[SeriesKey, Floats] = {}
        for key in keys:
            whole = observed.get(key, np.full(1, np.nan))
            values = whole.take((minutes - minutes.min()) // PERIOD_MINUTES, mode="clip")
            for period in np.flatnonzero(np.isnan(values[:needed]))[:1]:
                raise InputError(
                    f"A replay needs real-time series, and the {key[0]} {key[1]} has no value "
                    f"at {system.shown(period * INSTANT_HOURS)}."
                )
            forecast = grid.forecasts[key].at(minutes.astype(float) + PERIOD_MINUTES / 2)
            self._series[key] = np.where(np.isnan(values), forecast, values)
        self.values = np.column_stack([f.actual(self._series, periods) for f in self._factors])
        """(periods, factors), in MW."""

    def update(self, period: int, state: Mapping[str, float]) -> dict[str, Any]:
        """What is known as a period begins: the period before it, and the plants' MW or MWh."""
        batteries = {plant.id for plant in self._system.grid.of_kind("battery")}
        measured: dict[str, dict[str, float]] = {"mw": {}, "mwh": {}, "load": {}}
        for name, value in state.items():
            measured["mwh" if name in batteries else "mw"][name] = value
        minute = self._system.minute(period * INSTANT_HOURS)
        for (kind, name), values in self._series.items() if period else ():
            if self._system.grid.ends_step((kind, name), minute):
                measured["mw" if kind == "unit" else "load"][name] = float(values[period - 1])
        return {"time": self._system.shown(period * INSTANT_HOURS), "measured": measured}
