"""A dispatch plan, for an operator to read."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from mlmc_stream.apps.dispatch.gauges import gauges as gauges
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.results import Plan
from mlmc_stream.report.presentation import Chart, Row, Section
from mlmc_stream.report.sections import interval, number, shortened
from mlmc_stream.report.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LINES = 8
MAX_LAYERS = 17
_NAME_LENGTH = 24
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
    if (cost := details["cost"])["cvar"] is not None:
        ends = f"{cost['cvar']:,.0f}, between {cost['cvar_low']:,.0f} and {cost['cvar_high']:,.0f}"
        costs.append((f"worst {100 * (1 - cost['cvar_level']):.3g}% (CVaR)", ends))
    energies = [(label, f"{details['expected'][key]:,.2f}") for key, label in _ENERGIES.items()]
    return [
        Section(f"Cost from {times[0]} to {times[-1]}, $", costs, labels=2),
        Section("Warnings", [("-", sentence) for sentence in details["warnings"]], labels=2),
        _reserve(details["reserve"], times),
        _prices(details["marginal_price"]),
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


def charts(plan: Plan) -> list[Chart]:
    return [Chart("Schedule and reserve", partial(_draw_schedule, plan.details))]


def _draw_schedule(details: Mapping[str, Any], axes: "Axes") -> None:
    from matplotlib import colormaps

    times = [datetime.fromisoformat(time) for time in details["schedule"]["times"]]
    hours = np.array([(time - times[0]).total_seconds() / 3600 for time in times])
    names, outputs = _layers(details["schedule"]["mw"])
    palette = colormaps["tab20"]
    # Its greys would pass for the reserve.
    colors = [palette(index) for index in range(palette.N) if index not in (14, 15)]
    layers = axes.stackplot(hours, np.maximum(outputs, 0), colors=colors, linewidth=0)
    axes.stackplot(hours, np.minimum(outputs, 0), colors=colors, linewidth=0)
    total, reserve = outputs.sum(axis=0), details["reserve"]
    low, high = total - reserve["down_mw"], total + reserve["up_mw"]
    band = axes.fill_between(hours, low, high, facecolor=(0, 0, 0, 0.1), edgecolor="0.2", ls=":")
    (line,) = axes.plot(hours, total, color="black")
    every = 1 + (len(times) - 2) // 12
    axes.set_xticks(hours[::every], [f"{time:%H:%M}" for time in times[::every]])
    axes.set(xlabel=f"from {times[0]:%Y-%m-%d}", ylabel="MW", xlim=(0, hours[-1]))
    legend = axes.legend(
        [band, line, *layers[::-1]],
        ["reserve, down and up", "net total", *names[::-1]],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _layers(mw: Mapping[str, Sequence[float]]) -> tuple[list[str], Floats]:
    """The units that give the most energy, steadiest first, and then the sum of the others."""
    units = sorted((unit for unit in mw if any(mw[unit])), key=lambda unit: -np.abs(mw[unit]).sum())
    shown = sorted(units[:MAX_LAYERS], key=lambda unit: np.ptp(mw[unit]) / np.abs(mw[unit]).max())
    names = [printable(unit)[:_NAME_LENGTH] for unit in shown]
    outputs = [np.array(mw[unit]) for unit in shown]
    if (others := units[MAX_LAYERS:]) or not units:
        names.append(f"{len(others):,} more")
        outputs.append(np.sum([mw[unit] for unit in others or mw], axis=0))
    return names, np.array(outputs)


def _reserve(reserve: Mapping[str, Sequence[float]], times: Sequence[str]) -> Section:
    rows = []
    for direction in ("up", "down"):
        mw = reserve[f"{direction}_mw"]
        figures = (f"{figure:,.0f}" for figure in (fmean(mw), max(mw), min(mw)))
        rows.append((direction, *figures, times[mw.index(min(mw))]))
    return Section("Reserve, MW", rows, ["", "mean", "most", "least", "least at"])


def _prices(prices: Mapping[str, Any]) -> Section:
    """Six hours to a row."""
    cells = [f"{price:,.1f}" for price in prices["per_mwh"]] + [""] * 5
    rows = [
        (f"{datetime.fromisoformat(prices['times'][hour]):%m-%d %H:%M}", *cells[hour : hour + 6])
        for hour in range(0, len(prices["times"]), 6)
    ]
    return Section("Marginal price by hour, $/MWh", rows, ["from", *(f"+{h}" for h in range(6))])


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
