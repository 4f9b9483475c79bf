"""Base-stock levels, for a planner to read."""

from collections.abc import Iterator

from mlmc_stream import Plan
from mlmc_stream.report.presentation import Row, Section
from mlmc_stream.report.sections import interval, number


def sections(plan: Plan) -> list[Section]:
    details = plan.details
    stocks = [(name, *map(number, site.values())) for name, site in details["sites"].items()]
    costs = [
        ("risk-adjusted cost (95%)", interval(plan.fun, plan.fun_error)),
        ("expected holding cost", number(details["expected_holding_cost"])),
        ("expected shortage cost", number(details["expected_shortage_cost"])),
        ("demand met from stock", f"{details['fill_rate']:.1%}"),
    ]
    note = "Safety stock is the base stock less the mean demand until an order can be used."
    return [
        Section("Stock", stocks, ["site", "base stock", "safety stock"], [note]),
        Section("For each period", costs, labels=2),
    ]


def table(plan: Plan) -> Iterator[Row]:
    yield "site", "base_stock", "safety_stock"
    for name, site in plan.details["sites"].items():
        yield name, *site.values()
