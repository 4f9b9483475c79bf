"""Which slow units are on in each hour from the first start, however long the planning goes on."""

from collections.abc import Mapping

import numpy as np

from mlmc_stream.apps.dispatch.commitment import Demand, priority_list
from mlmc_stream.apps.dispatch.given_commitment import given_commitment
from mlmc_stream.apps.dispatch.grid import Grid
from mlmc_stream.apps.dispatch.horizon import Horizon
from mlmc_stream.apps.dispatch.parameters import Commitment
from mlmc_stream.apps.dispatch.situation import Memory, Situation, require_known
from mlmc_stream.core.arrays import Bools, Floats

# Enough of the past for any minimum up or down time that units cycle under.
_PAST_HOURS = 72


class Roster:
    """An update's commitment goes before the parameter's, or else the priority list's."""

    def __init__(
        self,
        grid: Grid,
        horizon: Horizon,
        given: Commitment | None,
        demand: Demand,
        initial: Mapping[str, float],
        assumed: list[str],
    ) -> None:
        self.units = grid.of_kind("slow")
        self.is_derived = given is None and not grid.always_on
        knots = len(horizon.knot_hours)
        if given is not None:
            self._table = given_commitment(given, grid, horizon, assumed)
        elif grid.always_on:
            self._table = np.ones((knots, len(self.units)), dtype=bool)
            assumed.append(
                "No commitment was given, so every slow unit that is in service stays on."
            )
        else:
            self._table = priority_list(self.units, demand, initial)
            assumed.append(
                "No commitment was given, so a priority list chose it from the forecast."
            )
        self.first = self._table[:knots]
        self.first_derived = self._as_text(self._table) if self.is_derived else {}
        is_hourly = not isinstance(given, Mapping) or any(
            isinstance(v, list) for v in given.values()
        )
        self.last_hour = len(self._table) - 1 if given is not None and is_hourly else np.inf
        """After this hour, the parameter's commitment stays as it ends."""

    def shares(self, situation: Situation, memory: Memory, hours: Floats) -> Floats:
        """(times, units): linear between whole hours, as a unit's output is when it starts."""
        marks = np.arange(int(hours[0]), int(hours[-1]) + 2)
        table, first = self._table, 0
        if self.is_derived:
            table, first = self._as_table(memory.derived), memory.derived_from
        on = table.take(marks - first, axis=0, mode="clip")
        places = {unit.id: place for place, unit in enumerate(self.units)}
        require_known("slow unit in the commitment", situation.commitment, places)
        for name, given in situation.commitment.items():
            if isinstance(given, bool):
                on[:, places[name]] = given
            else:
                covered = marks < memory.commitment_from + len(given)
                on[covered, places[name]] = np.take(given, marks[covered] - memory.commitment_from)
        whole, part = np.divmod(np.round(hours - marks[0], 9), 1)
        before, after = on[whole.astype(int)].astype(float), on[whole.astype(int) + 1]
        shares: Floats = before + part[:, None] * (after - before)
        return shares

    def derived_until(self, memory: Memory) -> int:
        return memory.derived_from + max(map(len, memory.derived.values()), default=1) - 1

    def extended(
        self, memory: Memory, begin: int, demand: Demand, available: Mapping[str, float]
    ) -> Memory:
        """With the priority list's commitment from the hour `begin`, for that demand."""
        past = self._as_table(memory.derived)[
            max(int(memory.now) - _PAST_HOURS - memory.derived_from, 0) :
        ]
        if begin > self.derived_until(memory):
            past = past[:0]
        on = priority_list(self.units, demand, {}, past, available)
        table = np.vstack([past[:-1], on])
        changes = {"derived": self._as_text(table), "derived_from": begin - len(past[:-1])}
        return memory.model_copy(update=changes)

    def _as_text(self, table: Bools) -> dict[str, str]:
        columns = zip(self.units, np.where(table, "1", "0").T, strict=True)
        return {unit.id: "".join(column) for unit, column in columns}

    def _as_table(self, text: Mapping[str, str]) -> Bools:
        hours = max(map(len, text.values()), default=1)
        digits = [list(text.get(unit.id, "0" * hours)) for unit in self.units]
        table: Bools = np.array(digits, dtype=str).reshape(len(digits), hours).T == "1"
        return table
