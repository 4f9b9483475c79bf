"""A week of RTS-GMLC in each season, re-planned every hour and settled every five minutes."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks.output import curves, table
from mlmc_stream.apps.dispatch import backtest
from mlmc_stream.apps.dispatch.backtesting.run import FORESIGHT, POLICIES, RULE, STOCHASTIC, summary

STARTS = ["2020-02-17", "2020-05-04", "2020-08-03", "2020-11-02"]
NAMES = {STOCHASTIC: "Stochastic plan", RULE: "Reserve rule", FORESIGHT: "Perfect foresight"}


def stretch(start, days):
    return backtest([f"{start}T00:00"], days, seed=1, workers=0, grid="rts-gmlc").days


def extra(figures):
    return f"{figures['extra_cost']:+,.0f} ± {figures['extra_cost_error']:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("starts", nargs="*", default=STARTS)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        stretches = list(pool.map(partial(stretch, days=arguments.days), arguments.starts))
    days = [row for rows in stretches for row in rows]
    count, rows = len(days) // len(POLICIES), []
    for policy, figures in summary(days).items():
        costs = (f"{figures[name]:,.0f}" for name in ("cost", "worst_day_cost"))
        energies = (f"{count * figures[name]:,.0f}" for name in ("unserved_mwh", "overload_mwh"))
        rows.append([NAMES[policy], *costs, extra(figures) * (policy != STOCHASTIC), *energies])
    header = ["Mean day, $", "Worst day, $", "More than the stochastic plan, $ a day"]
    table([f"{count} days", *header, "Unserved, MWh", "Over line limits, MWh"], rows)
    by_stretch = [summary(rows) for rows in stretches]
    table(
        ["From", "Stochastic plan, $ a day", *(NAMES[policy] for policy in POLICIES[1:])],
        [
            [start, f"{each[STOCHASTIC]['cost']:,.0f}", extra(each[RULE]), extra(each[FORESIGHT])]
            for start, each in zip(arguments.starts, by_stretch, strict=True)
        ],
    )
    costs = np.reshape([row["cost"] for row in days], (count, -1))
    above = np.cumsum(costs - costs[:, -1:], axis=0).T / 1e6
    series = {
        NAMES[p]: (np.arange(count) + 1, own) for p, own in zip(POLICIES, above[:2], strict=False)
    }
    curves("backtest", series, "Days", "$ million above perfect foresight", log=False)


if __name__ == "__main__":
    main()
