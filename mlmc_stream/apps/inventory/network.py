"""The sites of a supply network, and who supplies whom."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mlmc_stream import InputError
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import unknown_name

Amount = Annotated[float, Field(ge=0, le=1e12)]
Chance = Annotated[float, Field(ge=0, le=1)]

MAX_SITES, MAX_STATE = 40, 250


class Site(BaseModel):
    """A place that holds stock. Costs are for a unit and a period, and chances for a period."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    supplier: str | None = None
    """Another site, or None for an outside source that never runs out."""
    lead_time: Annotated[int, Field(ge=0, le=100)] = 0
    holding_cost: Amount
    shortage_cost: Amount = 0.0
    demand_mean: Amount = 0.0
    demand_deviation: Amount = 0.0
    outage_chance: Chance = 0.0
    """That shipments to this site stop."""
    recovery_chance: Chance = 0.5
    cascade_chance: Chance = 0.0
    """That they stop because shipments to its supplier have."""

    @property
    def has_customers(self) -> bool:
        return self.demand_mean > 0 or self.demand_deviation > 0

    @property
    def can_fail(self) -> bool:
        return self.outage_chance > 0 or self.cascade_chance > 0


NUMBERS = tuple(name for name in Site.model_fields if name not in ("supplier", "lead_time"))
"""The fields that are the problem's data, each as an array by site."""


class Network:
    """Sites are numbered as they were given. `order` has each after its supplier."""

    def __init__(self, sites: Mapping[str, Site]) -> None:
        self.names, self.sites = list(sites), list(sites.values())
        if not 0 < len(sites) <= MAX_SITES:
            raise InputError(f"sites must hold 1 to {MAX_SITES} sites, not {len(sites)}.")
        for name, site in sites.items():
            _check(name, site, sites)
        if not any(site.has_customers for site in self.sites):
            raise InputError("No site has demand: give one a demand_mean.")
        if (size := sum(site.lead_time + 3 for site in self.sites)) > MAX_STATE:
            raise InputError(
                f"The lead times, plus 3 for each site, come to {size}, over the limit of "
                f"{MAX_STATE}: use longer periods."
            )
        above = {name: {site.supplier} - {None} for name, site in sites.items()}
        try:
            self.order = [self.names.index(str(n)) for n in TopologicalSorter(above).static_order()]
        except CycleError as error:
            raise InputError(
                f"The suppliers form a loop: {' → '.join(map(repr, error.args[1]))}."
            ) from None
        self.suppliers = [
            None if site.supplier is None else self.names.index(site.supplier)
            for site in self.sites
        ]
        self.clients = [
            [i for i, supplier in enumerate(self.suppliers) if supplier == own]
            for own in range(len(sites))
        ]

    def data(self) -> dict[str, Floats]:
        return {name: np.array([getattr(site, name) for site in self.sites]) for name in NUMBERS}

    def downstream(self, amounts: Floats) -> Floats:
        """For each site, the sum over it and all that it supplies, directly or not."""
        totals = np.array(amounts, dtype=float)
        for i in reversed(self.order):
            totals[i] += totals[self.clients[i]].sum()
        return totals

    def longest_lead_time(self) -> int:
        """From an outside source to any site."""
        totals: dict[int | None, int] = {None: 0}
        for i in self.order:
            totals[i] = totals[self.suppliers[i]] + self.sites[i].lead_time
        return max(totals.values())


def _check(name: str, site: Site, sites: Mapping[str, Site]) -> None:
    if site.supplier is not None and site.supplier not in sites:
        raise unknown_name(f"supplier of {name!r}", site.supplier, sites)
    if site.has_customers and not site.shortage_cost:
        raise InputError(f"The site {name!r} has demand, so it needs a shortage_cost above 0.")
    if site.cascade_chance and site.supplier is None:
        raise InputError(f"The site {name!r} has a cascade_chance, but no supplier to pass one on.")
