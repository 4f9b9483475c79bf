"""Risk measures."""

from dataclasses import dataclass
from numbers import Real

from mlmc_stream.core.checks import finite_number, whole_number
from mlmc_stream.core.errors import InputError


@dataclass(frozen=True)
class Mean:
    """The expected loss."""


@dataclass(frozen=True)
class CVaR:
    """(1 − weight)·mean + weight·(mean of the worst 1 − level of the losses)."""

    level: float
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise InputError(
                f"The CVaR level must lie strictly between 0 and 1, like 0.95, not {self.level!r}."
            )
        if not (isinstance(self.weight, Real) and 0 <= self.weight <= 1):
            raise InputError(f"The CVaR weight must lie between 0 and 1, not {self.weight!r}.")


Risk = Mean | CVaR


def checked_risk(risk: object) -> Risk:
    if not isinstance(risk, Mean | CVaR):
        raise InputError(f"risk must be ms.Mean() or ms.CVaR(level), not {risk!r}.")
    return risk


@dataclass(frozen=True)
class RiskConstraint:
    """That risk of that output of the model is at most `upper`."""

    risk: Risk
    upper: float
    output: int = 0

    def __post_init__(self) -> None:
        checked_risk(self.risk)
        if finite_number("upper", self.upper) is None:
            raise InputError("A RiskConstraint needs an upper limit.")
        object.__setattr__(self, "output", whole_number("output", self.output, least=0) or 0)
