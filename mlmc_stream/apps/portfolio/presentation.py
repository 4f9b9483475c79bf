"""A portfolio, for an investor to read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mlmc_stream import Plan
from mlmc_stream.report.presentation import Chart, Row, Section
from mlmc_stream.report.sections import interval, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PERIODS = 8
_HELD = 5e-4


def sections(plan: Plan) -> list[Section]:
    details = plan.details
    weights = details["weights_by_period"]
    held = sorted(
        (item for item in weights.items() if max(item[1]) >= _HELD), key=lambda i: -i[1][0]
    )
    rows = [(name, *(f"{share:.1%}" for share in row[:_MOST_PERIODS])) for name, row in held]
    notes = [f"Under {_HELD:.2%}: {len(weights) - len(held)} more."] * (len(held) < len(weights))
    header = _header(plan)
    notes += ["--out has the later periods."] * (len(header) > 1 + _MOST_PERIODS)
    level = f"{100 * details['cvar_level']:g}%"
    figures = [
        ("expected wealth", number(details["expected_wealth"], 6)),
        (f"VaR {level}", number(details["value_at_risk"])),
        (f"CVaR {level}", interval(details["cvar"], details["cvar_error"])),
    ]
    wealth = number(details["parameters"]["wealth"], 6)
    note = f"VaR and CVaR are falls from the initial {wealth}, on {details['paths']:,} paths."
    return [
        Section("Weights", rows, header[: 1 + _MOST_PERIODS], notes),
        Section("At the end", figures, notes=[note], labels=2),
    ]


def table(plan: Plan) -> Iterator[Row]:
    yield _header(plan)
    for name, row in plan.details["weights_by_period"].items():
        yield name, *row


def charts(plan: Plan) -> list[Chart]:
    def draw(axes: "Axes") -> None:
        from mlmc_stream.apps.portfolio.frontier import frontier

        found, parameters = frontier(plan), plan.details["parameters"]
        axes.plot(*zip(*found.points, strict=True), "o-", label="efficient portfolios")
        axes.plot(*found.plan, "*", markersize=15, label="this plan")
        measure = "CVaR" if parameters["cvar_weight"] == 1 else "mean-CVaR"
        axes.set_xlabel(f"{parameters['risk']} {measure} of the fall in wealth")
        axes.set_ylabel("expected final wealth")
        axes.legend()

    return [Chart("Efficient frontier", draw)]


def _header(plan: Plan) -> list[str]:
    periods = len(next(iter(plan.details["weights_by_period"].values())))
    return ["asset", *(["weight"] if periods == 1 else (f"period {t + 1}" for t in range(periods)))]
