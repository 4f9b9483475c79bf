"""The policies that a backtest compares. Each plans, follows its plan, and plans again."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np

from mlmc_stream import CVaR, Mean, stream
from mlmc_stream.apps.dispatch.backtesting.settlement import DAY, Account
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.apps.dispatch.fleet import at_knots, expected_net_load
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.problem import DispatchProblem, rolling_problem
from mlmc_stream.apps.dispatch.record import Record
from mlmc_stream.apps.dispatch.situation import Memory, Situation
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.apps.dispatch.tails import point_forecast
from mlmc_stream.core.arrays import Floats

Hourly = dict[int, Floats]
"""The commitment of the slow units, by hour from the start."""

# Foresight has a knot in every period until it plans again, and hourly ones after that.
_FORESIGHT_PERIODS = 48
_POINTS_AN_INTERVAL = 3


@dataclass(frozen=True)
class Replay:
    system: System
    risk: Mean | CVaR
    record: Record
    days: int
    every: int
    """Periods between plans."""
    report: Callable[[int], object]
    """Told how many periods were just settled."""

    async def stochastic(self, options: dict[str, Any]) -> Account:
        account = Account(self.system, self.record, self.days)
        async with stream(self._first_problem(account), **options) as run:
            async for plan in run:
                if plan.status != "running":
                    problem = cast(DispatchProblem, run.problem)
                    self._follow(account, problem.situation, problem.case, plan.x, self.every)
                    if account.is_done:
                        break
                    await run.update(**account.update())
        return account

    def reserve_rule(self, of_load: float, of_wind: float) -> tuple[Account, Hourly]:
        """The exact optimum for the expected wind, sun and load, with that much reserve."""
        account = Account(self.system, self.record, self.days)
        hourly: Hourly = {}
        problem = self._first_problem(account)
        while True:
            case, situation = problem.case, problem.situation
            expected = point_forecast(case.uncertainty)
            x = _best_plan(case, expected, self._reserve(case, expected, of_load, of_wind))
            now = account.period * INSTANT_HOURS
            marks = np.arange(int(now), int(now + case.knot_hours[-1] + 1e-9) + 1)
            on = self.system.roster.shares(
                situation, cast(Memory, situation.memory), marks.astype(float)
            )
            hourly |= dict(zip(marks.tolist(), on, strict=True))
            self._follow(account, situation, case, x, self.every)
            if account.is_done:
                return account, hourly
            problem = _updated(problem, account, x)

    def foresight(self, hourly: Hourly) -> Account:
        """With the same commitment, and the real series in place of forecasts."""
        system, account = self.system, Account(self.system, self.record, self.days)
        on = np.array([hourly[hour] for hour in range(len(hourly))]) > 0
        given = {unit.id: own.tolist() for unit, own in zip(system.roster.units, on.T, strict=True)}
        # The run may be longer than any update could be, so it is not validated.
        committed = Situation.model_construct(commitment=given)
        while not account.is_done:
            period = account.period
            memory = Memory(now=period * INSTANT_HOURS, values=account.state)
            situation = committed.model_copy(update={"memory": memory})
            real = self.record.values[period : min(period + DAY, 12 * (len(on) - 1))]
            ahead = np.arange(len(real) + 1)
            is_knot = (ahead <= _FORESIGHT_PERIODS) | (ahead % 12 == 0) | (ahead == len(real))
            case = system.case(situation, np.flatnonzero(is_knot))
            self._follow(account, situation, case, _best_plan(case, real), _FORESIGHT_PERIODS)
        return account

    def _first_problem(self, account: Account) -> DispatchProblem:
        problem = rolling_problem(self.system, self.risk, is_described=False)
        return _updated(problem, account, problem.x0)

    def _follow(
        self, account: Account, situation: Situation, case: Case, x: Floats, periods: int
    ) -> None:
        account.follow(situation, case, x, periods)
        self.report(periods)

    def _reserve(self, case: Case, expected: Floats, of_load: float, of_wind: float) -> Floats:
        """At each knot, as far as the units that run have room beyond the net load."""
        shares = {"load": of_load, "wind": of_wind, "solar": 0.0}
        wanted = expected @ [shares[each.factor.kind] for each in self.system.history.fits]
        net_load = expected_net_load(case.knot_hours, case.uncertainty, case.injections)
        room: Floats = case.units.on @ case.units.maximum - net_load
        return np.clip(room, 0, at_knots(case.knot_hours, wanted))


def _updated(problem: DispatchProblem, account: Account, x: Floats) -> DispatchProblem:
    return cast(DispatchProblem, problem.revised(problem.completed(account.update(), x)).problem)


def _best_plan(case: Case, values: Floats, reserve: Floats | None = None) -> Floats:
    """By HiGHS, for one path. A few instants stand for each long interval."""
    knots = np.rint(case.knot_hours / INSTANT_HOURS).astype(int)
    parts = [
        part
        for first, end in pairwise(knots)
        for part in np.array_split(np.arange(first, end), min(_POINTS_AN_INTERVAL, end - first))
    ]
    instants = np.array([[part[(len(part) - place % 2) // 2] for place, part in enumerate(parts)]])
    hours = INSTANT_HOURS * np.array([len(part) for part in parts])
    return solve_lp(case, instants, values[instants], hours, reserve=reserve).x
