"""The dispatch problem, from the parameters that a user gives."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.parameters import (
    DEFAULT_CVAR_LEVEL,
    DEFAULT_CVAR_WEIGHT,
    Commitment,
    Contingencies,
    ErrorModel,
    GridSource,
    Hours,
    Parameters,
    Prices,
    Signed,
)
from mlmc_stream.apps.dispatch.situation import Situation
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.apps.parameters import Origin, check_parameters
from mlmc_stream.core.risk import CVaR, Mean, Risk
from mlmc_stream.runtime.blas import single_threaded

if TYPE_CHECKING:
    from mlmc_stream.core.problem import Problem


def dispatch(
    grid: GridSource | None = None,
    start: datetime | None = None,
    timezone: str | None = None,
    hours: Hours = 24,
    cvar_level: float | None = None,
    cvar_weight: float | None = None,
    commitment: Commitment | None = None,
    contingencies: Contingencies = "all",
    prices: Prices | None = None,
    initial: dict[str, Signed] | None = None,
    error_model: ErrorModel | None = None,
    series: Path | list[Path] | None = None,
    units: Path | None = None,
    storage: Path | None = None,
) -> "Problem":
    """Plan the slow units and batteries of a grid against uncertain wind, sun and load.

    grid: a MATPOWER .m file, a folder in the RTS-GMLC layout, "rts-gmlc", or None for the demo.
    series, units, storage: for a MATPOWER grid, CSV files of what that format lacks.
    start: any multiple of five minutes, on the clock of the series.
    timezone: the IANA zone of that clock.
    hours: the length of the plan, up to 168.
    cvar_level, cvar_weight: with neither, the mean cost is minimised. The level is 0.95 if only
        the weight is given, and the weight is 0.5 if only the level is.
    commitment: which slow units are on in each hour, as a CSV file or by unit id.
    contingencies: "all", "none", or the lines whose loss is studied.
    prices, error_model: the fields of `Prices` and `ErrorModel`, as those or as dicts.
    initial: MW by slow unit and MWh by battery, at the start.
    """
    system, risk = load_system(locals())
    # Imported late, so that bad input is refused before any kernel is loaded.
    from mlmc_stream.apps.dispatch.problem import rolling_problem

    with single_threaded():
        return rolling_problem(system, risk)


def load_case(outages: tuple[str, ...] = (), **parameters: Any) -> Case:
    """The arrays behind `dispatch(**parameters)`, with the named units out of service."""
    return load_system(parameters)[0].case(Situation(outages=list(outages)))


def load_system(given: dict[str, Any], replayed: int = 0) -> tuple[System, Risk]:
    """`replayed` is the number of five-minute periods that a replay needs measurements of."""
    checked = check_parameters(dispatch, given, Origin(Path()))
    level, weight = checked.pop("cvar_level", None), checked.pop("cvar_weight", None)
    notes = []
    if weight is None and level is not None:
        weight = DEFAULT_CVAR_WEIGHT
        notes.append(f"Only cvar_level was given, so cvar_weight is {weight}.")
    elif weight and level is None:
        notes.append(f"Only cvar_weight was given, so cvar_level is {DEFAULT_CVAR_LEVEL}.")
    risk = CVaR(DEFAULT_CVAR_LEVEL if level is None else level, weight or 0.0)
    with single_threaded():
        return System(Parameters(**checked), notes, replayed), risk if risk.weight else Mean()
