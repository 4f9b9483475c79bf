"""What `diagnose` returns."""

from dataclasses import dataclass

from mlmc_stream.core.displayed import Displayed
from mlmc_stream.core.results import Level


@dataclass(frozen=True)
class Finding:
    """A fault of the model: what was seen, and what to do about it."""

    code: str
    message: str
    remedy: str


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Displayed):
    """How well a model suits multilevel Monte Carlo. A figure that is not known is NaN.

    Rates are in log₂ per level: the mean correction falls by `alpha` and its variance by `beta`,
    and the cost grows by `gamma`. The predictions are for an estimate of the value to `rmse`.
    """

    alpha: float
    beta: float
    gamma: float
    gradient_alpha: float
    gradient_beta: float
    regime: str
    """"beta > gamma", "beta = gamma", "beta < gamma", "exact", "single level" or "unknown"."""
    rmse: float
    cost: float
    """Predicted, in the units of the levels' costs."""
    plain_cost: float
    """That of plain Monte Carlo on the finest level that `rmse` needs."""
    speedup: float
    seconds: float
    """Predicted time of sampling, on one CPU."""
    findings: tuple[Finding, ...]
    """Causes come before their effects."""
    unchecked: tuple[str, ...]
    """The codes of the findings that the pilot was too small to look for."""
    levels: tuple[Level, ...]
    """`target` is the predicted N_l."""
    gradient_levels: tuple[Level, ...]
    """The same for the gradient, with norms for means and sums for variances."""
    status: str
    message: str
    work: float
    seed: int
