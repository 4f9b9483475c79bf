"""Optimise decisions under uncertainty with streaming multilevel Monte Carlo."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlmc_stream.api import diagnose, estimate, minimize, stream
    from mlmc_stream.core.diagnosis import Diagnosis, Finding
    from mlmc_stream.core.errors import Error, InputError, ModelError
    from mlmc_stream.core.problem import Problem, Revision
    from mlmc_stream.core.protocols import Exact, FeasibleSet, Model, Pair, Stream
    from mlmc_stream.core.results import Estimate, Interrupted, Level, Plan, Progress
    from mlmc_stream.core.risk import CVaR, Mean, RiskConstraint
    from mlmc_stream.models.linear import LinearStages
    from mlmc_stream.models.multistage import Multistage
    from mlmc_stream.models.sde import SDE, Maximum, Minimum, Survival
    from mlmc_stream.models.simulator import Simulator
    from mlmc_stream.models.umbridge import UMBridge
    from mlmc_stream.runtime.run import Run

__all__ = [
    "SDE",
    "CVaR",
    "Diagnosis",
    "Error",
    "Estimate",
    "Exact",
    "FeasibleSet",
    "Finding",
    "InputError",
    "Interrupted",
    "Level",
    "LinearStages",
    "Maximum",
    "Mean",
    "Minimum",
    "Model",
    "ModelError",
    "Multistage",
    "Pair",
    "Plan",
    "Problem",
    "Progress",
    "Revision",
    "RiskConstraint",
    "Run",
    "Simulator",
    "Stream",
    "Survival",
    "UMBridge",
    "diagnose",
    "estimate",
    "minimize",
    "stream",
]

# Lightest first: a name costs only the imports up to its own module, so `--help` is instant.
_HOMES = (
    "core.errors",
    "core.risk",
    "core.results",
    "core.diagnosis",
    "core.protocols",
    "core.problem",
    "models.simulator",
    "api",
    "models.sde",
    "models.multistage",
    "models.linear",
    "models.umbridge",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                globals()[name] = getattr(module, name)
                return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
