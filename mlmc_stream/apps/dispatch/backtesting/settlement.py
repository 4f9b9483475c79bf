"""What a policy's set-points cost under the real wind, sun and load, every five minutes."""

from dataclasses import replace

import numpy as np

from mlmc_stream.apps.dispatch.carrying import shift
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.apps.dispatch.model import SCREENED, DispatchModel, Resolution
from mlmc_stream.apps.dispatch.record import Record
from mlmc_stream.apps.dispatch.recourse import OUTPUTS, settle
from mlmc_stream.apps.dispatch.rows import form_rows
from mlmc_stream.apps.dispatch.schedule import schedule_of
from mlmc_stream.apps.dispatch.situation import Situation
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.core.arrays import Floats

DAY = 288
FIGURES = (*OUTPUTS, "fuel_cost")


class Account:
    """One policy's run: where its plants are, and what each day has cost."""

    def __init__(self, system: System, record: Record, days: int) -> None:
        self._system, self._record = system, record
        self.period = 0
        self.state = dict(system.first_memory.values)
        self.days = np.zeros((days, len(FIGURES)))
        self.states: list[dict[str, float]] = []
        """After each plan was followed."""

    @property
    def is_done(self) -> bool:
        return self.period >= DAY * len(self.days)

    def update(self) -> dict[str, object]:
        return self._record.update(self.period, self.state)

    def follow(self, situation: Situation, planned: Case, x: Floats, periods: int) -> None:
        """Follow a plan that starts now for so many periods, which lie within one day."""
        case = self._system.case(situation, np.arange(periods + 1))
        on = np.hstack(
            [planned.units.on, np.zeros((len(planned.knot_hours), len(case.batteries.ids)))]
        )
        on = shift(planned, case, on.ravel()).reshape(periods + 1, -1)[:, : len(case.units.ids)]
        real = self._record.values[self.period : self.period + periods]
        noise = replace(case.uncertainty, low=real, high=real)
        case = replace(case, units=replace(case.units, on=on), uncertainty=noise)
        x = shift(planned, case, x)
        model = DispatchModel(case, [Resolution(1, SCREENED)], x)
        schedule, rows = schedule_of(model.plant, x), form_rows(model.flows, model.screen(x))
        path = np.arange(periods)[:, None].copy(), real[:, None].copy()
        outputs = settle(
            model.balancing, rows, schedule, *path, INSTANT_HOURS, 1, False, np.zeros((0, 0, 0))
        )[0]
        state = dict.fromkeys(self.state, 0.0) | case.values_at(x, periods * INSTANT_HOURS)
        # A day that drains a battery must not look cheap at the expense of the next.
        drained = sum(self.state[name] - state[name] for name in case.batteries.ids)
        tariff = case.tariff
        stock = drained * (tariff.up_regulation + tariff.down_regulation) / 2
        day = self.days[self.period // DAY]
        day += np.append(outputs[0, 0], schedule.cost)
        day[FIGURES.index("cost")] += schedule.cost + stock
        self.period, self.state = self.period + periods, state
        self.states.append(state)
