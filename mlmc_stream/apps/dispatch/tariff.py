"""The prices of recourse, from the units' costs and the user's own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mlmc_stream.apps.dispatch.case import Tariff
from mlmc_stream.apps.dispatch.grid import Generator
from mlmc_stream.apps.dispatch.parameters import Prices
from mlmc_stream.core.errors import InputError, unknown_name

# Regulation must be worse than planning ahead, or the plan would lean on it on purpose.
_REGULATION_MARGIN = 0.1


def build_tariff(
    committed: Sequence[Generator], peakers: Sequence[Generator], prices: Prices, assumed: list[str]
) -> Tariff:
    usual = [unit for unit in committed if not unit.burns_oil] or committed
    costs = [cost for unit in usual for cost in unit.marginal_costs if cost > 0] or [0.0]
    down, up = prices.down_regulation, prices.up_regulation
    down = (1 - _REGULATION_MARGIN) * min(costs) if down is None else down
    up = (1 + _REGULATION_MARGIN) * max(costs) if up is None else up

    tiers = _tiers(peakers)
    # A peaker that is cheaper than the slow units is priced level with regulation.
    floor = up if prices.up_regulation is None else 0.0
    tier_prices = {fuel: max(_tier_price(units), floor) for fuel, units in tiers.items()}
    for fuel, price in prices.peakers.items():
        if fuel not in tiers:
            raise unknown_name("peaker fuel", fuel, tiers)
        tier_prices[fuel] = price
    fuels = sorted(tiers, key=tier_prices.__getitem__)

    ladder = [("down_regulation", down), ("up_regulation", up)]
    ladder += [(f"peakers.{fuel}", tier_prices[fuel]) for fuel in fuels]
    ladder += [("lost_load", prices.lost_load)]
    for (cheaper, low), (dearer, high) in pairwise(ladder):
        if low > high:
            raise InputError(
                f"The price {cheaper} ({low:g} $/MWh) must not exceed {dearer} ({high:g} $/MWh): "
                "set both in prices."
            )
    given = {*prices.model_dump(exclude_unset=True, exclude_none=True)}
    given |= {f"peakers.{fuel}" for fuel in prices.peakers}
    others = [(name, getattr(prices, name)) for name in ("surplus", "curtailment", "overload")]
    if defaults := [f"{name} {price:.4g}" for name, price in ladder + others if name not in given]:
        assumed.append(f"Default prices in $/MWh: {', '.join(defaults)}.")
    tariff = Tariff(
        surplus=prices.surplus,
        curtailment=prices.curtailment,
        down_regulation=float(down),
        up_regulation=float(up),
        peaker_names=tuple(fuels),
        peaker_prices=np.array([tier_prices[fuel] for fuel in fuels]),
        peaker_capacities=np.zeros(len(fuels)),
        lost_load=prices.lost_load,
        overload=prices.overload,
    )
    return with_capacities(tariff, peakers, {})


def with_capacities(
    tariff: Tariff, peakers: Sequence[Generator], available: Mapping[str, float]
) -> Tariff:
    """The tariff with the capacity that is left to the peakers. Prices stay as they are."""
    tiers = _tiers(peakers)
    capacities = [
        sum(unit.maximum * available.get(unit.id, 1.0) for unit in tiers[fuel])
        for fuel in tariff.peaker_names
    ]
    return replace(tariff, peaker_capacities=np.array(capacities, dtype=float))


def _tiers(peakers: Sequence[Generator]) -> dict[str, list[Generator]]:
    spellings: dict[str, str] = {}
    tiers: dict[str, list[Generator]] = {}
    for unit in peakers:
        tiers.setdefault(spellings.setdefault(unit.fuel.casefold(), unit.fuel), []).append(unit)
    return tiers


def _tier_price(units: list[Generator]) -> float:
    """Full-load cost, with a start spread over the minimum up time, or over an hour at least."""
    hourly = sum(
        unit.full_load_cost * unit.maximum + unit.start_cost / max(unit.minimum_up_hours, 1)
        for unit in units
    )
    return hourly / sum(unit.maximum for unit in units)
