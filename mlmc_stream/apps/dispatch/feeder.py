"""Plays a control room for a job: every five minutes, the time, the real series and the plants."""

from collections.abc import Mapping
from typing import Any

from mlmc_stream.apps.dispatch.record import Record
from mlmc_stream.apps.dispatch.situation import require_known
from mlmc_stream.apps.dispatch.system import System


class Feeder:
    """The plants follow their set-points. At `trip_period` one trips: by default the slow unit that
    gives the most then.
    """

    def __init__(
        self, system: System, periods: int, trip_period: int | None, trip_unit: str | None = None
    ) -> None:
        require_known("unit", filter(None, [trip_unit]), [p.id for p in system.grid.generators])
        self.periods, self._trip_period, self._trip_unit = periods, trip_period, trip_unit
        self._system, self._record = system, Record(system, periods)
        self._slow = [unit.id for unit in system.roster.units]

    def update(self, period: int, plan: Mapping[str, Any]) -> dict[str, Any]:
        """`plan` is the newest one of the period before, as the service sends it."""
        details, state = plan["details"], dict(self._system.first_memory.values)
        if period:
            state = {name: details["set_points"]["mw"][name] for name in self._slow}
            state |= {name: mwh[1] for name, mwh in details["storage_mwh"].items()}
        if period != self._trip_period:
            return self._record.update(period, state)
        tripped = self._trip_unit or max(self._slow, key=state.__getitem__)
        state |= {tripped: 0.0} if tripped in self._slow else {}
        return self._record.update(period, state) | {"outages": [tripped]}


def summary(update: Mapping[str, Any], plan: Mapping[str, Any], seconds: float) -> str:
    """One line on an update and its first answer."""
    details = plan["details"]
    parts = [
        f"{update['time']}  answered in {seconds:.2f} s"
        + ", degraded" * (plan["status"] == "degraded"),
        f"cost ${details['cost']['mean']:,.0f}",
        f"price ${details['marginal_price']['per_mwh'][0]:,.1f}/MWh",
        f"reserve {details['reserve']['up_mw'][1]:,.0f} MW",
        f"shortfall {details['shortfall']['mw'][0]:,.0f} MW",
        *(f"{unit} has tripped" for unit in update.get("outages", ())),
    ]
    return "  ".join(parts)
