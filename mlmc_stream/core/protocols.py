"""The extension points: what a model and a feasible set must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.options import LEVEL_LIMIT
from mlmc_stream.core.risk import Risk

if TYPE_CHECKING:
    from mlmc_stream.core.problem import Problem

Data = Mapping[str, Any]
Frozen = Mapping[str, NDArray[Any]]


class Pair(NamedTuple):
    """n samples of a level, and of the level below under the same noise.

    Values have shape (n,), or (n, k) for k outputs of which the first is the loss. Gradients have
    shape (n, d), for the loss alone, or (n, k, d). The coarse entries are None on level 0.

    With `replicas`, the coarse entries have one more leading axis of that length (antithetic
    halves, shifted subgrids), which is averaged after the risk transform. `certain` is a further
    part of the loss that depends on x alone; kept apart, it adds no noise to a CVaR gradient.
    """

    fine: ArrayLike
    coarse: ArrayLike | None = None
    fine_gradient: ArrayLike | None = None
    coarse_gradient: ArrayLike | None = None
    replicas: int | None = None
    certain: float = 0.0
    certain_gradient: ArrayLike | None = None
    fine_replicas: int | None = None
    """As `replicas`, for the fine entries."""
    shares: tuple[ArrayLike, ArrayLike] | None = None
    """For fine and coarse, (replicas, n) weights in place of equal ones. Each sample's sum to 1."""
    smoothing: tuple[float, float] = (0.0, 0.0)
    """For fine and coarse, the half-width of a ramp that replaces the kink of the loss's CVaR. It
    must shrink to 0 as the level grows, and the coarse one be that of the level below."""


class Stream(NamedTuple):
    """Names the noise of one batch. Different streams are independent.

    `seed` is below 2**63. `offset` counts the samples that came before in the same step and level.
    """

    seed: int
    purpose: int = 0
    step: int = 0
    level: int = 0
    replicate: int = 0
    offset: int = 0
    sobol: bool = False
    """Asks for Sobol points: sample i, counting from `offset`, is point i // 16 under scramble
    i % 16 of those that the other fields key."""

    def generator(self) -> np.random.Generator:
        """A new NumPy generator at the start of this stream."""
        words = np.array(self, dtype=np.uint64).view(np.uint32)
        return np.random.Generator(np.random.SFC64(words))


Sampler = Callable[[Floats, int, int, Stream, int], Pair]
"""(x, level, n, stream, how many outputs need gradients) -> n coupled samples. A pure function."""


class Exact(NamedTuple):
    """An answer that took no samples. The first output is the objective at x."""

    x: Floats
    outputs: Floats
    gradient: Floats
    slopes: Floats
    """Of the optimum, in the limit of each linear constraint."""
    work: float


class Model(ABC):
    """A hierarchy of simulations, each level finer and dearer than the one below."""

    max_level: int | None = None
    """The last level, if there is one."""
    min_level: int = 2
    """Levels up to this one are always sampled; the bias of the rest is extrapolated."""
    bias_rate: float = 0.0
    """α from theory, in log₂ per level. It is believed unless the levels clearly decay slower."""
    has_trees: bool = False
    """Whether levels are ever wider trees. Their cost rises so steeply that a tolerance far beyond
    the caps is reported at once, instead of the caps being spent."""
    time_power: float = 1.0
    """On fine levels, the time of a sample grows as this power of its cost."""
    step_samples: int | None = None
    """Coarse samples in each of `descent`'s first steps, for a model whose samples take so little
    time that fewer would save none."""
    substitutes: Ints | None = None
    """A group number from 0 for each variable, or −1. The noise and curvature of a group lie mostly
    in its sum, so `descent` takes longer steps that trade its variables against each other."""
    timeout: float | None = None
    """Seconds for one call of the sampler."""
    failure_loss: float | None = None
    """What a sample that fails counts as. With None, a failure ends the run."""
    controls: Mapping[int, float | Callable[..., float]] = {}
    """Outputs of known mean, for control variates: a number is the mean in the limit of fine
    levels, and a function of (x, level, **data) gives it on each level."""
    sampling: str = "random"
    """Or "sobol" if the sampler honours `Stream.sobol`, or "auto" to use that where it pays."""
    least_batch: int = 256
    """The samples of level 0 below which a request is not worth sharing among workers."""
    edition: int = 0
    """Rises when a release changes what the levels are. Samples of two editions must not mix."""

    @abstractmethod
    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        """The sampler for these data. Each process calls this once, then samples many times."""

    def check(self, x0: Floats, data: Data, risks: Sequence[Risk]) -> None:  # noqa: B027
        """Raise InputError if the model cannot take these. Called on creation and each update.

        `risks` has the objective's measure, then that of each risk constraint.
        """

    @property
    def deepest_level(self) -> int:
        """The last level that a method adds by itself. The bias beyond it still counts as error."""
        return LEVEL_LIMIT if self.max_level is None else min(self.max_level, LEVEL_LIMIT)

    def check_level(self, level: int) -> None:  # noqa: B027
        """Raise InputError if a sample of that level would be too large to hold."""

    def nested(self, risks: tuple[Risk, ...]) -> "Model":
        """A copy for one measure a stage, outermost first, whose loss is the risk from the second
        stage on, given the first. The library applies `risks[0]` to that, and shows it to `check`.
        """
        raise InputError(
            f"A list of risks needs a model with stages, and {type(self).__name__} has none: "
            "give one measure."
        )

    def absorb(self, problem: "Problem") -> "Model | None":
        """A copy that applies `outer_risk` and the risk constraints by itself, if it must: later
        decisions may depend on them. The library then minimises the mean of its loss.

        Its outputs are that loss, the user's outputs, the CVaR threshold, and a multiplier for
        each risk constraint.
        """
        return None

    def exact(self, data: Data, x: Floats | None, work: float) -> Exact | None:
        """The answer at x, or the optimum if x is None, if that can be had within `work`."""
        return None

    def focused(self, sampler: Sampler, floor: float) -> Sampler:
        """The sampler for when losses below `floor` are outside the CVaR's tail. It may spend less
        on those, provided that `Pair.shares` keeps every mean as it was.
        """
        return sampler

    def focused_share(self, frozen: Frozen) -> float | None:
        """The share of `focused` samples of level 0 in the tail, if they are drawn towards it."""
        return None

    def compile(self, data: Data) -> None:  # noqa: B027
        """Do any slow start-up of this process now, before a time budget starts."""

    def cost(self, level: int) -> float | None:
        """The relative cost of one pair, or None to have it measured."""
        return None

    def batch_size(self, level: int) -> int | None:
        """The most samples that one call may be asked for."""
        return None

    def freeze(self, x: Floats, data: Data, previous: Frozen) -> Frozen:
        """Arrays that tune the levels to the neighbourhood of x, such as screened constraints.

        They are renewed as x moves, and are the same on every level so that the sum telescopes.
        """
        return previous

    def freeze_as(self, edition: int, x: Floats, data: Data) -> Frozen:
        """As `freeze`, for the levels of an earlier edition, from which a checkpoint goes on."""
        raise InputError("The checkpoint is from another edition of this model: remove it.")


class FeasibleSet(Protocol):
    """A convex set, inside the problem's bounds, that knows its own projection."""

    def project(self, x: Floats, steps: Floats) -> Floats:
        """The point y of the set that minimises Σ (y − x)² / steps. All steps are positive."""
        ...
