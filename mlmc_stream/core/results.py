"""What the verbs return and report."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.displayed import Displayed

if TYPE_CHECKING:
    from mlmc_stream.core.diagnosis import Diagnosis


@dataclass(frozen=True)
class Level:
    """Statistics of fine − coarse for the value.

    `target` is N_l: the samples wanted in all by an estimate, or in each step by an optimiser.
    Where coarse levels do not pay, the sum starts from the `fine_mean` of the level that `is_base`.
    """

    level: int
    samples: int
    failed: int
    mean: float
    variance: float
    cost: float
    target: float
    kurtosis: float
    fine_mean: float = float("nan")
    fine_variance: float = float("nan")
    is_base: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Displayed):
    """The objective at one point. `rmse` is the error achieved for `of`, bias included."""

    value: float
    value_error: float
    """Half-width of the 95% interval of `value`."""
    gradient: Floats | None
    gradient_error: Floats | None
    """Root-mean-square error of each component."""
    rmse: float
    outputs: Floats
    value_at_risk: float | None
    success: bool
    status: str
    message: str
    levels: tuple[Level, ...]
    work: float
    seed: int
    names: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """A feasible decision. `fun ± fun_error` is a 95% interval for the objective at `x`."""

    x: Floats
    fun: float
    fun_error: float
    gap: float | None
    multipliers: Floats | None
    outputs: Floats
    success: bool
    status: str
    message: str
    levels: tuple[Level, ...]
    work: float
    seed: int
    version: int = 0
    names: tuple[str, ...] | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Progress:
    """A run at one moment. A figure that is not known yet is NaN.

    `epsilon` is the present root-mean-square error: of the estimate, or of an optimiser's averaged
    gradient. `utilisation` is the share of the workers' time spent sampling.
    """

    objective: float
    objective_error: float
    epsilon: float
    levels: tuple[Level, ...]
    steps: int
    work: float
    seconds: float = 0.0
    version: int = 0
    workers: int = 0
    restarts: int = 0
    utilisation: float = float("nan")
    bias: float = float("nan")
    """The part of `epsilon` that finer levels would remove."""
    gap: float = float("nan")
    gradient_norm: float = float("nan")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a blocking verb. `result` is the best so far, if there is one."""

    def __init__(self, result: "Estimate | Plan | Diagnosis | None") -> None:
        super().__init__()
        self.result = result
