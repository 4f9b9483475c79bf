"""A backtest, from its arguments to its table of days."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
from anyio.from_thread import start_blocking_portal

from mlmc_stream.apps.dispatch.backtesting.policies import Replay
from mlmc_stream.apps.dispatch.backtesting.settlement import DAY, FIGURES
from mlmc_stream.apps.dispatch.factory import load_system
from mlmc_stream.apps.dispatch.grid import PERIOD_MINUTES
from mlmc_stream.apps.dispatch.outcomes import mean_of
from mlmc_stream.apps.dispatch.record import Record
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.core.checks import finite_number, whole_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.options import read_options
from mlmc_stream.runtime.blas import single_threaded

POLICIES = STOCHASTIC, RULE, FORESIGHT = "stochastic", "reserve_rule", "foresight"
MAX_DAYS = 366
DEFAULT_WORK = 30_000.0


@dataclass(frozen=True, eq=False)
class Backtest:
    """`days` has a row for each day and policy, and `policies` the summary of each policy."""

    days: list[dict[str, Any]]
    policies: dict[str, dict[str, float]]
    every: int
    work: float
    seed: int
    assumed: list[str]
    credit: str


def backtest(
    starts: Iterable[date | str | None] | date | None = (),
    days: int = 1,
    every: int = 60,
    work: float = DEFAULT_WORK,
    seed: int | None = None,
    workers: Any = None,
    load_reserve: float = 0.03,
    wind_reserve: float = 0.05,
    on_progress: Callable[[float], object] | None = None,
    **parameters: Any,
) -> Backtest:
    """Replay so many days from each start, planning again every so many minutes.

    `parameters` are those of `dispatch`, whose `start` serves if there are no `starts`.
    `on_progress` is told the share that is done.
    """
    if isinstance(starts, str) or not isinstance(starts, Iterable):
        starts = [] if starts is None else [starts]
    starts = list(starts) or [parameters.get("start")]
    whole_number("days", days, least=1)
    whole_number("every", every, least=1)
    if days * len(starts) > MAX_DAYS:
        raise InputError(f"A backtest takes up to {MAX_DAYS} days, not {days * len(starts):,}.")
    if every % PERIOD_MINUTES or 60 % every:
        raise InputError(f"every must be 5, 10, 15, 20, 30 or 60 minutes, not {every}.")
    for name, share in (("load_reserve", load_reserve), ("wind_reserve", wind_reserve)):
        if finite_number(name, share) is None or not 0 <= share <= 1:
            raise InputError(f"{name} must be a share between 0 and 1, not {share}.")
    seed = read_options(None, work=work, seed=seed, workers=workers).seed
    settled = 0

    def report(periods: int) -> None:
        nonlocal settled
        settled += periods
        if on_progress:
            on_progress(settled / (len(POLICIES) * len(starts) * days * DAY))

    # All is read first, so that a fault in the last stretch is not found after minutes.
    replays = []
    for start in starts:
        system, risk = load_system(parameters | {"start": start}, replayed=days * DAY)
        record = Record(system, days * DAY, more=DAY)
        replays.append(Replay(system, risk, record, days, every // PERIOD_MINUTES, report))
    _require_apart([replay.system for replay in replays], days)
    rows, options = [], {"work": work, "seed": seed, "workers": workers}
    for replay in replays:
        with start_blocking_portal() as portal:  # The caller's thread may have a loop already.
            planned = portal.call(replay.stochastic, options)
        with single_threaded():
            ruled, hourly = replay.reserve_rule(load_reserve, wind_reserve)
            accounts = planned, ruled, replay.foresight(hourly)
        for day in range(days):
            for policy, account in zip(POLICIES, accounts, strict=True):
                figures = dict(zip(FIGURES, account.days[day].tolist(), strict=True))
                rows.append({"day": replay.system.shown(24 * day), "policy": policy, **figures})
    assumed = dict.fromkeys(note for replay in replays for note in replay.system.assumed)
    credit = replays[0].system.grid.credit
    return Backtest(rows, summary(rows), every, work, seed, list(assumed), credit)


def _require_apart(systems: Sequence[System], days: int) -> None:
    """Days that were counted twice would narrow the intervals."""
    for earlier, later in pairwise(sorted(systems, key=lambda system: system.first.start)):
        # A stretch that loses an hour to the clocks runs that far past the next local midnight.
        if earlier.first.hours_until(later.first.start) < 24 * days - 1:
            raise InputError(
                f"The stretches from {earlier.shown(0)} and {later.shown(0)} overlap: "
                f"the first ends at {earlier.shown(24 * days)}."
            )


def summary(rows: Sequence[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Means for a day. `extra_cost` is over the stochastic plan's, paired by day, ± 95%."""

    def column(policy: str, name: str) -> Any:
        return np.array([row[name] for row in rows if row["policy"] == policy])

    policies = {}
    for policy in POLICIES:
        extra = column(policy, "cost") - column(STOCHASTIC, "cost")
        mean, error = mean_of(extra) if len(extra) > 1 else (float(extra[0]), np.nan)
        policies[policy] = {name: float(column(policy, name).mean()) for name in FIGURES} | {
            "worst_day_cost": float(column(policy, "cost").max()),
            "extra_cost": mean,
            "extra_cost_error": error,
        }
    return policies
