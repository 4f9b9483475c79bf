"""A dispatch plan, for an operator to read."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import Any

from mlmc_stream.core.results import Plan
from mlmc_stream.report.presentation import Row, Section
from mlmc_stream.report.sections import interval, number, shortened

MAX_LINES = 8
_ENERGIES = {
    "curtailed_mwh": "curtailed",
    "unserved_mwh": "unserved",
    "surplus_mwh": "surplus",
    "peaker_mwh": "from peakers",
    "overload_mwh": "over line limits",
}


def sections(plan: Plan) -> list[Section]:
    details = plan.details
    times = [f"{datetime.fromisoformat(t):%Y-%m-%d %H:%M}" for t in details["schedule"]["times"]]
    costs = [
        ("total (95%)", interval(plan.fun, plan.fun_error)),
        ("fuel", number(details["fuel_cost"])),
        ("recourse", number(plan.fun - details["fuel_cost"])),
    ]
    energies = [(label, f"{details['expected'][key]:,.2f}") for key, label in _ENERGIES.items()]
    return [
        Section(f"Cost from {times[0]} to {times[-1]}, $", costs, labels=2),
        _reserve(details["reserve"], times),
        Section("Expected energy, MWh", energies),
        _binding_lines(details["binding_lines"]),
        Section("Assumed", [("-", sentence) for sentence in details["assumed"]], labels=2),
        Section("Data", notes=[details["credit"]] if details["credit"] else []),
    ]


def table(plan: Plan) -> Iterator[Row]:
    schedule = plan.details["schedule"]
    yield "time", "unit", "mw"
    for knot, time in enumerate(schedule["times"]):
        for unit, outputs in schedule["mw"].items():
            yield time, unit, outputs[knot]


def _reserve(reserve: Mapping[str, Sequence[float]], times: Sequence[str]) -> Section:
    rows = []
    for direction in ("up", "down"):
        mw = reserve[f"{direction}_mw"]
        figures = (f"{figure:,.0f}" for figure in (fmean(mw), max(mw), min(mw)))
        rows.append((direction, *figures, times[mw.index(min(mw))]))
    return Section("Reserve, MW", rows, ["", "mean", "most", "least", "least at"])


def _binding_lines(lines: Sequence[Mapping[str, Any]]) -> Section:
    if not lines:
        return Section("Binding lines", notes=["No line reached its limit."])
    rows = [
        (
            line["line"],
            line["contingency"] or "-",
            f"{line['limit_mw']:,.0f}",
            f"{100 * line['probability']:.3g}%",
            number(line["shadow_cost"], 3),
        )
        for line in lines
    ]
    header = ["line", "after losing", "limit, MW", "binds", "$ per MW"]
    return shortened("Binding lines", header, rows, labels=2, most=MAX_LINES)
