"""The parameters of the dispatch problem, and their validation."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_HOURS = 168
DEFAULT_CVAR_LEVEL = 0.95
DEFAULT_CVAR_WEIGHT = 0.5

Amount = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
Signed = Annotated[float, Field(ge=-1e9, le=1e9, allow_inf_nan=False)]
GridSource = Literal["rts-gmlc"] | Path
Hours = Annotated[int, Field(ge=1, le=MAX_HOURS)]
Commitment = Path | dict[str, bool | list[bool]]
Contingencies = Literal["all", "none"] | bool | list[str]


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Prices(Fields):
    """The prices of recourse in $/MWh. Those left at None are derived from the units."""

    surplus: Amount = 100.0
    curtailment: Amount = 0.0
    down_regulation: Amount | None = None
    up_regulation: Amount | None = None
    peakers: dict[str, Amount] = {}
    """By fuel."""
    lost_load: Amount = 5000.0
    overload: Amount = 500.0


class ErrorModel(Fields):
    """How forecast errors are fitted."""

    history_days: Annotated[int, Field(ge=0, le=366)] = 42
    """The days before the start to fit on; 0 asks for the default model."""
    spread: Annotated[float, Field(ge=0, le=10)] = 1.0
    """Multiplies every standard deviation."""
    correlation_hours: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """Replaces the fitted memory by that of an Ornstein-Uhlenbeck process."""
    heavy_tails: bool = True


@dataclass(frozen=True)
class Parameters:
    """The arguments of `dispatch` that define the case, once they are checked."""

    grid: GridSource | None = None
    series: Path | list[Path] | None = None
    units: Path | None = None
    storage: Path | None = None
    start: datetime | None = None
    timezone: str | None = None
    hours: Hours = 24
    commitment: Commitment | None = None
    contingencies: Contingencies = "all"
    prices: Prices | None = None
    initial: dict[str, Signed] | None = None
    error_model: ErrorModel | None = None
