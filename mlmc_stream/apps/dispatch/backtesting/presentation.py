"""A backtest, for a person to read."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mlmc_stream.apps.dispatch.backtesting.run import FORESIGHT, RULE, STOCHASTIC, Backtest
from mlmc_stream.report.presentation import Chart, Row, Section
from mlmc_stream.report.sections import interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMES = {STOCHASTIC: "stochastic plan", RULE: "reserve rule", FORESIGHT: "perfect foresight"}
_ENERGIES = {
    "unserved_mwh": "unserved",
    "peaker_mwh": "peakers",
    "curtailed_mwh": "curtailed",
    "surplus_mwh": "surplus",
    "overload_mwh": "overload",
}


def sections(result: Backtest) -> list[Section]:
    costs, energies = [], []
    days = len(result.days) // len(result.policies)
    for policy, figures in result.policies.items():
        mean = figures["extra_cost"]
        extra = interval(mean, figures["extra_cost_error"]) if days > 1 else f"{mean:,.0f}"
        amounts = (f"{figures[name]:,.0f}" for name in ("cost", "worst_day_cost"))
        costs.append((_NAMES[policy], *amounts, "" if policy == STOCHASTIC else extra))
        energies.append((_NAMES[policy], *(f"{figures[name]:,.1f}" for name in _ENERGIES)))
    how = (
        f"Planned every {result.every} minutes with work {result.work:,.0f} and seed {result.seed}."
    )
    header = ["", "mean day", "worst day", "more than the stochastic plan" + " (95%)" * (days > 1)]
    return [
        Section(f"Cost of {days} day{'s' * (days > 1)}, $", costs, header, [_verdict(result), how]),
        Section("Energy, MWh a day", energies, ["", *_ENERGIES.values()]),
        Section("Assumed", [("-", sentence) for sentence in result.assumed], labels=2),
        *([Section("Data", notes=[result.credit])] if result.credit else []),
    ]


def table(result: Backtest) -> Iterator[Row]:
    yield list(result.days[0])
    yield from (list(row.values()) for row in result.days)


def charts(result: Backtest) -> list[Chart]:
    return [Chart("Cost above perfect foresight", partial(_draw_days, result))]


def _verdict(result: Backtest) -> str:
    rule = result.policies[RULE]
    if not abs(rule["extra_cost"]) > rule["extra_cost_error"]:
        return "These days do not show whether the stochastic plan or the reserve rule is cheaper."
    return f"The {_NAMES[STOCHASTIC if rule['extra_cost'] > 0 else RULE]} was cheaper."


def _draw_days(result: Backtest, axes: "Axes") -> None:
    def costs(policy: str) -> list[float]:
        return [row["cost"] for row in result.days if row["policy"] == policy]

    days = [row["day"] for row in result.days if row["policy"] == FORESIGHT]
    # After a change of the clocks, two days of 24 hours may begin on one date.
    has_one_time = len({day[11:16] for day in days}) == 1
    days = [day[: 10 if has_one_time else 16].replace("T", "\n") for day in days]
    places = np.arange(len(days))
    for policy, side in ((STOCHASTIC, -0.2), (RULE, 0.2)):
        above = np.subtract(costs(policy), costs(FORESIGHT))
        axes.bar(places + side, above, 0.4, label=_NAMES[policy])
    every = 1 + len(days) // 10
    axes.set_xticks(places[::every], days[::every])
    axes.set(ylabel="$ a day")
    axes.legend()
