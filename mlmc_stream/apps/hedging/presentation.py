"""A hedging policy, for a trader to read."""

from collections.abc import Iterator

from mlmc_stream import Plan
from mlmc_stream.report.presentation import Row, Section
from mlmc_stream.report.sections import interval, number

_MEANINGS = {
    "delta_share": "times the Black-Scholes delta",
    "volatility_scale": "times the expected volatility, in that delta",
    "skew": "times φ(d₁), added to the target",
    "band": "times φ(d₁) either side, with no trade",
    "speed": "of the way to the band, at each date",
}


def sections(plan: Plan) -> list[Section]:
    details = plan.details
    policy = [
        (name, number(value, 3), _MEANINGS[name]) for name, value in details["policy"].items()
    ]
    price = [
        ("premium that covers the risk (95%)", interval(plan.fun, plan.fun_error)),
        ("expected payoff", number(details["expected_payoff"])),
        ("expected trading costs", number(details["expected_trading_costs"])),
    ]
    level = f"{100 * details['cvar_level']:g}%"
    return [
        Section("Policy", policy, labels=3),
        Section("Price", price, labels=2),
        Section(
            "Loss before the premium",
            [(name, *map(number, row.values())) for name, row in details["comparison"].items()],
            ["", "mean", f"VaR {level}", f"CVaR {level}", "trading costs"],
            [f"On the same {details['comparison_paths']:,} paths, at two steps between dates."],
        ),
    ]


def table(plan: Plan) -> Iterator[Row]:
    yield "name", "value"
    yield from plan.details["policy"].items()
