"""The inventory problem, from the parameters that a user gives."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from mlmc_stream import CVaR, InputError, Plan, Problem
from mlmc_stream.apps.inventory.flow import Outputs, flow_model
from mlmc_stream.apps.inventory.network import NUMBERS, Network, Site
from mlmc_stream.apps.parameters import Origin, check_parameters

# Safety stock at the start and at most, in standard deviations of demand.
_FIRST_SAFETY, _MOST_SAFETY = 1.0, 8.0


def inventory(
    sites: dict[str, Site],
    stages: Annotated[int, Field(ge=1, le=4)] = 2,
    periods: Annotated[int, Field(ge=1, le=200)] = 4,
    warm_up: Annotated[int, Field(ge=0, le=200)] | None = None,
    cvar_level: float = 0.9,
    cvar_weight: float = 0.5,
) -> Problem:
    """Choose each site's base stock for the least nested risk of the cost of a period.

    sites: by name, each with its supplier, lead time, costs, demand and outages.
    stages, periods: risk is measured that many times, each time over that many periods.
    warm_up: periods before those, which cost nothing; by default the longest lead time.
    """
    settings = check_parameters(inventory, locals(), Origin(Path()))
    network = Network(settings.pop("sites"))
    risk, lengths = CVaR(cvar_level, cvar_weight), [settings["periods"]] * settings["stages"]
    idle = network.longest_lead_time() if warm_up is None else settings["warm_up"]
    data = network.data()
    flows = network.downstream(data["demand_mean"])
    deviations = np.sqrt(network.downstream(data["demand_deviation"] ** 2))
    exposed = np.array([site.lead_time + site.has_customers for site in network.sites])
    horizon = idle + sum(lengths)
    most = horizon * flows + _MOST_SAFETY * np.sqrt(horizon) * deviations
    can_fail = np.array([site.can_fail for site in network.sites])
    outage_length = can_fail / np.maximum(data["recovery_chance"], 2 / horizon)
    first = (exposed + outage_length) * flows + _FIRST_SAFETY * np.sqrt(exposed) * deviations

    def on_update(**data: Any) -> Problem:
        return inventory(_updated(network, data), **settings)

    def details(plan: Plan, **data: Any) -> dict[str, Any]:
        means = Outputs(*map(float, plan.outputs))
        return {
            "sites": {
                name: {"base_stock": stock, "safety_stock": stock - need}
                for name, stock, need in zip(
                    network.names, plan.x.tolist(), (exposed * flows).tolist(), strict=True
                )
            },
            "expected_holding_cost": means.holding,
            "expected_shortage_cost": means.shortage,
            "fill_rate": 1 - means.late / means.demand,
        }

    return Problem(
        flow_model(network, idle, lengths),
        np.minimum(first, most),
        bounds=[(0, high) for high in most],
        risk=[risk] * len(lengths),
        data=data,
        names=network.names,
        on_update=on_update,
        details=details,
    )


def _updated(network: Network, data: dict[str, Any]) -> dict[str, Any]:
    """The sites with new numbers, to be checked like any others."""
    for name in NUMBERS:
        if np.shape(data[name]) != (len(network.sites),):
            raise InputError(f"{name} must hold one number for each of {network.names}.")
    return {
        name: site.model_dump() | {field: float(data[field][i]) for field in NUMBERS}
        for i, (name, site) in enumerate(zip(network.names, network.sites, strict=True))
    }
