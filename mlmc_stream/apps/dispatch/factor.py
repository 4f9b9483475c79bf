"""The uncertain factors of a grid: each wind farm, and each area's solar output and load."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mlmc_stream.apps.dispatch.error_model import FactorKind
from mlmc_stream.apps.dispatch.grid import Generator, Grid, SeriesKey
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError

MAX_FACTORS = 200


class Series(Protocol):
    @property
    def end(self) -> int: ...

    def at(self, minutes: Floats, dark_hours: bool = False) -> Floats: ...


Forecasts = Mapping[SeriesKey, Series]


class Seen(NamedTuple):
    """A factor's MW with all its plants in service, and when: in hours from the first start."""

    mw: float
    hours: float


@dataclass(frozen=True)
class Factor:
    """The output of `plants`, or for a load the demand of `area` less its rooftop `plants`."""

    name: str
    kind: FactorKind
    plants: tuple[Generator, ...]
    area: str = ""

    @property
    def capacity(self) -> float:
        return sum(plant.maximum for plant in self.plants)

    def forecast(self, forecasts: Forecasts, minutes: Floats) -> tuple[Floats, Floats]:
        """The MW, and the rooftop solar that has been taken off them."""
        output = output_of(self.plants, forecasts, minutes)
        if self.kind == "load":
            return forecasts["area", self.area].at(minutes) - output, output
        return output, np.zeros_like(output)

    def actual(self, observed: Mapping[SeriesKey, Floats], periods: int) -> Floats:
        """NaN where any part has no record."""
        unknown, output = np.full(periods, np.nan), np.zeros(periods)
        for plant in self.plants:
            output += observed.get(("unit", plant.id), unknown)
        return (
            observed.get(("area", self.area), unknown) - output if self.kind == "load" else output
        )


def output_of(plants: Collection[Generator], forecasts: Forecasts, minutes: Floats) -> Floats:
    total = np.zeros(len(minutes))
    for plant in plants:
        sunlit = plant.kind in ("solar", "rooftop")
        total += forecasts["unit", plant.id].at(minutes, dark_hours=sunlit)
    return total


def factors_of(grid: Grid) -> list[Factor]:
    """Farms first, then loads."""

    def in_area(plants: list[Generator], area: str) -> tuple[Generator, ...]:
        return tuple(plant for plant in plants if grid.areas[plant.bus] == area)

    areas = list(dict.fromkeys(grid.areas))
    solar, rooftop = grid.of_kind("solar"), grid.of_kind("rooftop")
    factors = [Factor(plant.id, "wind", (plant,)) for plant in grid.of_kind("wind")]
    factors += [Factor(f"solar {a}", "solar", ps) for a in areas if (ps := in_area(solar, a))]
    factors += [
        Factor(f"load {area}", "load", in_area(rooftop, area), area)
        for area in areas
        if ("area", area) in grid.forecasts
    ]
    if len(factors) > MAX_FACTORS:
        raise InputError(
            f"The grid has {len(factors)} wind farms, solar areas and load areas, "
            f"but the limit is {MAX_FACTORS}."
        )
    return factors
