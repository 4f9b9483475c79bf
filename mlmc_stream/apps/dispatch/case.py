"""One planning horizon of one grid, as the arrays that the dispatch model reads.

Power is in MW, energy in MWh, time in hours from `Case.start`, and prices in $/MWh.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints

INSTANT_HOURS = 5 / 60


@dataclass(frozen=True, eq=False)
class Units:
    """The slow units that are committed at some knot. Their outputs are decisions."""

    ids: tuple[str, ...]
    bus: Ints
    minimum: Floats
    maximum: Floats
    ramp: Floats
    """MW an hour, up or down."""
    minimum_cost: Floats
    """$ an hour at minimum output."""
    segment_starts: Floats
    """(units, segments): the output at which each marginal cost begins; column 0 is `minimum`."""
    marginal_costs: Floats
    """(units, segments), never falling along a row."""
    on: Floats
    """(knots, units): 1 or 0, and in between while a unit starts or stops. Its limits, segments and
    cost at minimum output all scale by this share."""
    initial: Floats
    """Output at the first knot."""


@dataclass(frozen=True, eq=False)
class Batteries:
    """Storage. The state of charge at each knot is a decision."""

    ids: tuple[str, ...]
    bus: Ints
    power: Floats
    energy: Floats
    round_trip: Floats
    """Efficiency, in (0, 1]."""
    initial: Floats
    """Stored energy at the first knot."""
    final: Floats
    """The least at the last knot, or the plan would spend the charge for nothing."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Correlated Ornstein-Uhlenbeck factors: farms first, which can be curtailed, then area loads.

    At instant i a factor is clip(mean[i] + spread[i]·s·z, low[i], high[i]) MW, where z moves by
    z ← decay·z + N(0, innovation) before each instant and starts from 0. A path draws one regime,
    and s is that regime's entry of `scales`.
    """

    names: tuple[str, ...]
    farms: int
    bus_shares: Floats
    """(factors, buses): injection for each MW of a factor. Rows sum to 1, or to −1 for loads."""
    at_knots: Floats
    """(knots, factors): the MW of each factor that `Case.injections` already contains."""
    mean: Floats
    """(instants, factors), like `spread`, `low` and `high`."""
    spread: Floats
    low: Floats
    high: Floats
    decay: Floats
    innovation: Floats
    """(factors, factors), positive definite."""
    scales: Floats
    """(regimes, instants, factors). The regimes are equally likely."""


@dataclass(frozen=True, eq=False)
class Network:
    """DC flows. Any imbalance is spread over the buses in proportion to their load."""

    lines: tuple[str, ...]
    shift_factors: Floats
    """PTDF, (lines, buses)."""
    contingencies: Ints
    """The lines whose loss is studied."""
    outage_factors: Floats
    """LODF, (contingencies, lines): the share of the lost line's flow that each line takes on."""
    normal_rating: Floats
    """Infinite where a line has no limit."""
    emergency_rating: Floats
    """The limit after a contingency."""
    loop_flows: Floats
    """What phase shifters drive round the grid when no bus injects anything."""


@dataclass(frozen=True, eq=False)
class Tariff:
    """The prices of recourse.

    −surplus ≤ 0 ≤ down_regulation ≤ up_regulation ≤ peaker_prices (rising) ≤ lost_load.
    """

    surplus: float
    """Paid for output that neither regulation nor curtailment can remove."""
    curtailment: float
    down_regulation: float
    """Saved for each MWh that slow units back off."""
    up_regulation: float
    peaker_names: tuple[str, ...]
    peaker_prices: Floats
    peaker_capacities: Floats
    lost_load: float
    overload: float
    """Paid on each line limit, normal or after one contingency, that stays exceeded."""


@dataclass(frozen=True, eq=False)
class Case:
    """Everything that defines the cost of a plan."""

    start: datetime
    knot_hours: Floats
    """Rising from 0, in multiples of five minutes. Instants are the five-minute midpoints."""
    injections: Floats
    """(knots, buses): forecast renewables and hydro less load, linear between knots."""
    units: Units
    batteries: Batteries
    uncertainty: Uncertainty
    network: Network
    tariff: Tariff
    idle_units: tuple[str, ...]
    """Slow units that are never committed."""
    assumed: tuple[str, ...]
    """One sentence for each default that stood in for missing input."""
    credit: str
    """Who to credit for the data; empty for the demo grid and for users' own."""
    held: Floats | None = None
    """The units' outputs and then the batteries' energy at the second knot, if those are frozen."""

    @property
    def chains(self) -> tuple[str, ...]:
        """Whose variables each knot holds."""
        return self.units.ids + self.batteries.ids

    def values_at(self, x: Floats, hours: float) -> dict[str, float]:
        """Each unit's MW and each battery's MWh under the plan x."""
        columns = zip(self.chains, x.reshape(len(self.knot_hours), -1).T, strict=True)
        return {name: float(np.interp(hours, self.knot_hours, own)) for name, own in columns}

    @property
    def instants(self) -> int:
        return round(float(self.knot_hours[-1]) / INSTANT_HOURS)
