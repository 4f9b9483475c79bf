"""A dispatch plan's figures for Prometheus."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from mlmc_stream.report.presentation import Gauge

_MOST_UNITS = 300
_HELP = {
    "set_point_megawatts": "A plant's set-point for five minutes on.",
    "stored_mwh": "A battery's energy now.",
    "reserve_megawatts": "Spinning reserve at the next knot.",
    "marginal_price_dollars": "Expected cost of one more MWh of load in this hour.",
    "cost_dollars": "Mean and CVaR of the horizon's cost, with the ends of their 95% intervals.",
    "shortfall_megawatts": "Expected unserved load, now and at its worst over the horizon.",
    "expected_mwh": "Expected energy over the horizon, by what becomes of it.",
    "binding_line_dollars": "What one more MW of a binding limit would save over the horizon.",
    "warnings": "Warnings in the newest plan.",
}


def gauges(details: Mapping[str, Any]) -> Iterator[Gauge]:
    if "set_points" not in details:  # Stored before plans had them.
        return
    for name, labels, value in _figures(details):
        yield Gauge(f"dispatch_{name}", _HELP[name], labels, value)


def _figures(details: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, str], float | None]]:
    set_points, cost = details["set_points"]["mw"], details["cost"]
    for unit in sorted(set_points, key=lambda unit: -abs(set_points[unit]))[:_MOST_UNITS]:
        yield "set_point_megawatts", {"unit": unit}, set_points[unit]
    for unit, mwh in list(details["storage_mwh"].items())[:_MOST_UNITS]:
        yield "stored_mwh", {"unit": unit}, mwh[0]
    for direction in ("up", "down"):
        yield (
            "reserve_megawatts",
            {"direction": direction},
            details["reserve"][f"{direction}_mw"][1],
        )
    yield "marginal_price_dollars", {}, details["marginal_price"]["per_mwh"][0]
    # A stored plan has None for a figure that was not finite.
    mean, error = (math.nan if cost[key] is None else cost[key] for key in ("mean", "mean_error"))
    for end, value in (("", mean), ("_low", mean - error), ("_high", mean + error)):
        yield "cost_dollars", {"figure": f"mean{end}"}, value if math.isfinite(value) else None
        yield "cost_dollars", {"figure": f"cvar{end}"}, cost[f"cvar{end}"]
    shortfall = details["shortfall"]["mw"]
    yield "shortfall_megawatts", {"when": "now"}, shortfall[0]
    yield "shortfall_megawatts", {"when": "worst"}, max(shortfall)
    for key, mwh in details["expected"].items():
        yield "expected_mwh", {"kind": key.removesuffix("_mwh")}, mwh
    for line in details["binding_lines"]:
        labels = {"line": line["line"], "contingency": line["contingency"] or "none"}
        yield "binding_line_dollars", labels, line["shadow_cost"]
    yield "warnings", {}, len(details["warnings"])
