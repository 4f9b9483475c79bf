"""One period of a supply network under base-stock control, as a multistage model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from mlmc_stream import Multistage
from mlmc_stream.apps.inventory.network import Network

_TINY = 1e-12


class Outputs(NamedTuple):
    """Means over the counted periods. `late` is the demand that stock could not meet at once."""

    cost: Any
    holding: Any
    shortage: Any
    late: Any
    demand: Any


@dataclass
class _Stock:
    """`net` is stock less customers' backlog, and `owed` what the supplier has yet to ship."""

    net: Any
    owed: Any
    is_cut_off: Any
    in_transit: list[Any]


def flow_model(network: Network, warm_up: int, periods: Sequence[int]) -> Multistage:
    """Each site starts at its base stock. The first `warm_up` periods cost nothing."""

    def initial(x: Any) -> list[Any]:
        stocks = [
            _Stock(x[i], 0.0, 0.0, [0.0] * site.lead_time) for i, site in enumerate(network.sites)
        ]
        return _packed(Outputs(*[0.0] * len(Outputs._fields)), stocks)

    def step(t: int, s: Any, z: Any, x: Any, **data: Any) -> list[Any]:
        numbers, normals = iter(s), iter(z)
        totals = Outputs(*(next(numbers) for _ in Outputs._fields))
        stocks = [
            _Stock(next(numbers), next(numbers), next(numbers), [*islice(numbers, site.lead_time)])
            for site in network.sites
        ]
        _fail_and_recover(network, stocks, normals, data)
        _ship(network, stocks)
        period = _sell(network, stocks, normals, data)
        return _packed(totals if t < warm_up else Outputs(*map(np.add, totals, period)), stocks)

    def loss(s: Any, x: Any) -> list[Any]:
        return [s[i] / sum(periods) for i in range(len(Outputs._fields))]

    noise = sum(site.has_customers + site.can_fail for site in network.sites)
    steps = [warm_up + periods[0], *periods[1:]]
    return Multistage(initial, step, loss, len(periods), noise, periods=steps)


def _packed(totals: Outputs, stocks: Sequence[_Stock]) -> list[Any]:
    parts = ((stock.net, stock.owed, stock.is_cut_off, *stock.in_transit) for stock in stocks)
    return [*totals, *(number for part in parts for number in part)]


def _fail_and_recover(
    network: Network, stocks: Sequence[_Stock], normals: Iterator[Any], data: dict[str, Any]
) -> None:
    for i in network.order:
        if network.sites[i].can_fail:
            own, supplier = stocks[i], network.suppliers[i]
            works = np.where(
                own.is_cut_off, data["recovery_chance"][i], 1 - data["outage_chance"][i]
            )
            if supplier is not None:
                works = works * (1 - data["cascade_chance"][i] * stocks[supplier].is_cut_off)
            own.is_cut_off = np.where(ndtr(next(normals)) > works, 1.0, 0.0)


def _ship(network: Network, stocks: Sequence[_Stock]) -> None:
    """From the top down. A site that is short serves its clients in proportion to their claims."""
    fills: dict[int | None, Any] = {None: 1.0}
    claims = [
        stock.owed * (1 - stock.is_cut_off) if site.can_fail else stock.owed
        for site, stock in zip(network.sites, stocks, strict=True)
    ]
    for i in network.order:
        own, shipped = stocks[i], fills[network.suppliers[i]] * claims[i]
        arrived, *own.in_transit = [*own.in_transit, shipped]
        own.owed, own.net = own.owed - shipped, own.net + arrived
        if network.clients[i]:
            claimed = sum(claims[client] for client in network.clients[i])
            sent = np.minimum(np.maximum(own.net, 0), claimed)
            fills[i], own.net = sent / np.maximum(claimed, _TINY), own.net - sent


def _sell(
    network: Network, stocks: Sequence[_Stock], normals: Iterator[Any], data: dict[str, Any]
) -> Outputs:
    """Meet demand. Each site then reorders all that was asked of it, to restore its position."""
    shortage = holding = late = total = 0.0
    orders: dict[int, Any] = {}
    for i in reversed(network.order):
        own, orders[i] = stocks[i], sum(orders[client] for client in network.clients[i])
        if network.sites[i].has_customers:
            demand = data["demand_mean"][i] + data["demand_deviation"][i] * next(normals)
            demand = np.maximum(demand, 0)
            own.net, orders[i] = own.net - demand, orders[i] + demand
            backlog = np.maximum(-own.net, 0)
            shortage = shortage + data["shortage_cost"][i] * backlog
            late, total = late + np.minimum(backlog, demand), total + demand
        holding = holding + data["holding_cost"][i] * np.maximum(own.net, 0)
        own.owed = own.owed + orders[i]
    return Outputs(holding + shortage, holding, shortage, late, total)
