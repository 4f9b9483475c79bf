"""The data of a dispatch problem: what updates may say, and what the planner remembers of them."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, Strict, ValidationError

from mlmc_stream.apps.dispatch.factor import Seen
from mlmc_stream.apps.dispatch.parameters import Amount, Fields, Signed
from mlmc_stream.apps.parameters import explain
from mlmc_stream.core.errors import unknown_name

MAX_STEPS = 14 * 288


def _written_out(time: object) -> object:
    """pydantic would read a number as seconds since 1970."""
    if isinstance(time, int | float):
        raise ValueError("it should be a date, such as 2020-07-13T00:05")
    return time


Time = Annotated[datetime, BeforeValidator(_written_out)]
# Strict, or a status flag sent in place of a reading would pass for 1 MW.
Reading = Annotated[Signed, Strict()]
Limit = Annotated[Amount, Strict()]
Steps = Annotated[list[Reading], Field(min_length=1, max_length=MAX_STEPS)]
Hourly = Annotated[list[bool], Field(min_length=1, max_length=MAX_STEPS)]


class Measured(Fields):
    """Telemetry. For wind and solar plants it is the power available, before any curtailment."""

    time: Time | None = None
    mw: dict[str, Reading] = {}
    mwh: dict[str, Reading] = {}
    load: dict[str, Reading] = {}


class NewForecasts(Fields):
    """Averages in MW over steps of so many minutes, by plant and by area."""

    start: Time | None = None
    minutes: Annotated[int, Field(ge=1, le=1440)] = 60
    mw: dict[str, Steps] = {}
    load: dict[str, Steps] = {}


class Memory(Fields):
    """What follows from the order of the updates and from the plans between them.

    Times are hours from the first start.
    """

    now: float = 0.0
    values: dict[str, float] = {}
    """The MW of each slow unit and the MWh of each battery, now."""
    held: dict[str, float] | None = None
    """The same five minutes on, if they are frozen."""
    seen: dict[str, Seen] = {}
    measured_at: float | None = None
    forecasts_from: float = 0.0
    commitment_from: int = 0
    """The hour at which the lists in `Situation.commitment` begin."""
    derived_from: int = 0
    derived: dict[str, str] = {}
    """The priority list's commitment: a 0 or 1 for each hour."""
    warnings: list[str] = []


class Situation(Fields):
    time: Time | None = None
    measured: Measured | None = None
    forecasts: NewForecasts | None = None
    commitment: dict[str, bool | Hourly] = {}
    outages: list[str] = []
    derates: dict[str, Limit] = {}
    line_outages: list[str] = []
    ratings: dict[str, Limit] = {}
    memory: Memory | None = None


def read_situation(data: Mapping[str, Any]) -> Situation:
    try:
        return Situation.model_validate(data)
    except ValidationError as error:
        raise explain(error, "update's", data) from None


def require_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(what, name, known)
