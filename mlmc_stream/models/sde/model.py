"""A model written as the coefficients of a stochastic differential equation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Data, Frozen, Model, Pair, Sampler, Stream
from mlmc_stream.core.risk import CVaR, Risk
from mlmc_stream.kernels.compiler.graph import Buffer
from mlmc_stream.kernels.compiler.program import variables
from mlmc_stream.kernels.compiler.tracing import trace_data
from mlmc_stream.models.sde.compiled import Compiled, compiled
from mlmc_stream.models.sde.dynamics import Function, Functions, trace_dynamics
from mlmc_stream.models.sde.schedule import step_count
from mlmc_stream.models.sde.settings import read_choice, read_settings
from mlmc_stream.models.sde.timing import resolving_level
from mlmc_stream.models.sde.tracks import Maximum, Minimum, Survival, Track
from mlmc_stream.models.simulator import read_controls

# A ramp keeps its width until the pilot's scale is off by this factor.
_REFIT_FACTOR = 2.0
# A call costs about as much as this many steps.
_BATCH_STEPS = 16_384


class _Trace(NamedTuple):
    """A model's graph and inputs for these data, and the frozen arrays that were fitted to it."""

    model: Compiled
    inputs: dict[Buffer, Floats]
    data: Data
    frozen: Frozen | None = None

    def fits(self, dimension: int, data: Data) -> bool:
        return self.data is data and self.model.scheme.dynamics.dimension == dimension


# Every solve starts with a fresh trace in `compile`, so using that for the rest misses no edit.
_solving: WeakKeyDictionary[Model, _Trace] = WeakKeyDictionary()
# For the data of the latest solve or update. Checkpoints know a model by its own attributes.
_min_levels: WeakKeyDictionary[Model, int] = WeakKeyDictionary()


class _MinLevel:
    """Unlike a property, it gives way to a `min_level` that is set on the model."""

    def __get__(self, model: Model | None, kind: type) -> int:
        return Model.min_level if model is None else _min_levels.get(model, Model.min_level)


class SDE(Model):
    """ds = drift(t, s, x) dt + diffusion(t, s, x) dW from initial(x), scored by loss(s, x).

    The functions are scalar Python, which is traced and compiled with its exact gradient. Each
    also gets, as keywords, the data that it names. The state s is a number or a tuple, and `loss`
    may return a tuple of outputs.

    - `diffusion` gives a coefficient for each component, whose drivers `correlation` ties, or a
      matrix of components by drivers.
    - `running(t, s, x)` is a cost rate, added to the loss.
    - `at_date(t, s, x)` gives the state after each of `dates`.
    - `track` maps keywords of `loss` to `Minimum`, `Maximum` or `Survival`.
    - Level l has `steps·refinement**l` steps, and more if dates fall between them.
    - `controls` gives outputs of known mean: see `Model`.
    """

    # Most models have the rate 1. Ramps within the steps and compared extremes have this one.
    bias_rate = 0.5
    min_level = _MinLevel()
    edition = 1

    def __init__(
        self,
        initial: Function,
        drift: Function,
        diffusion: Function,
        loss: Function,
        running: Function | None = None,
        horizon: float = 1.0,
        correlation: ArrayLike | None = None,
        dates: ArrayLike = (),
        at_date: Function | None = None,
        track: Mapping[str, Track] | None = None,
        scheme: str = "auto",
        steps: int = 1,
        refinement: int = 2,
        sampling: str = "auto",
        controls: Mapping[int, float | Callable[..., float]] | None = None,
    ) -> None:
        self._functions = Functions(initial, drift, diffusion, loss, running, at_date)
        for name, function in self._functions._asdict().items():
            if not (callable(function) or (function is None and name in ("running", "at_date"))):
                raise InputError(f"{name} must be a function, not {function!r}.")
        self._settings = read_settings(horizon, correlation, dates, scheme, steps, refinement)
        if bool(self._settings.dates) != (at_date is not None):
            raise InputError("dates and at_date go together: give both or neither.")
        self._track = _read_track({} if track is None else track)
        self.sampling = read_choice("sampling", sampling, ("auto", "random", "sobol"))
        self.controls = read_controls(controls)
        self.least_batch = max(self.least_batch, _BATCH_STEPS // step_count(self._settings, 0))
        self._dimensions: set[int] = set()

    def check(self, x0: Floats, data: Data, risks: Sequence[Risk]) -> None:
        has_tail = any(isinstance(risk, CVaR) and risk.weight > 0 for risk in risks)
        if has_tail and any(isinstance(item, Survival) for item in self._track.values()):
            raise InputError(
                "Survival is a probability, which suits a mean but not CVaR: "
                "track ms.Minimum or ms.Maximum and compare it with the barrier."
            )
        trace = self._trace(x0.size, data)
        if trace.model is not self._trace(x0.size, data).model:
            raise InputError(
                "The model's functions give another result each time they run: "
                "randomness must come from diffusion, not from np.random."
            )
        self._dimensions.add(x0.size)
        self._resolve(trace)

    def compile(self, data: Data) -> None:
        for dimension in sorted(self._dimensions):
            try:
                trace = _solving[self] = self._trace(dimension, data)
            except InputError:
                if len(self._dimensions) == 1:
                    raise
                continue  # These data belong to a problem with another number of variables.
            self._resolve(trace)
            trace.model.warm_up(trace.inputs, self.sampling != "random")

    def cost(self, level: int) -> float:
        return float(step_count(self._settings, level))

    def freeze(self, x: Floats, data: Data, previous: Frozen) -> Frozen:
        trace = _solving.get(self)
        is_same_solve = trace and (trace.frozen is None or trace.frozen is previous)
        if not (trace and is_same_solve and trace.fits(x.size, data)):
            trace = self._trace(x.size, data)
        frozen = _refitted(trace, x, previous) if trace.model.smoothing.sites else previous
        _solving[self] = trace._replace(frozen=frozen)
        return frozen

    def freeze_as(self, edition: int, x: Floats, data: Data) -> Frozen:
        """In edition 0, all comparisons of one array share the width of their ramp."""
        frozen = self.freeze(x, data, {})
        return {"ramps": frozen["ramps"]} if frozen else frozen

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        @cache
        def prepare(dimension: int) -> tuple[Compiled, Floats]:
            trace = _solving.get(self)
            if not (trace and trace.frozen is frozen and trace.fits(dimension, data)):
                trace = self._trace(dimension, data)
            return trace.model, trace.model.shared(trace.inputs, frozen)

        def sampler(x: Floats, level: int, n: int, stream: Stream, gradients: int) -> Pair:
            x = np.array(x, dtype=float)
            model, shared = prepare(x.size)
            if model.smoothing.sites and not frozen:
                fitted = self.bind(data, self.freeze(x, data, {}))
                return fitted(x, level, n, stream, gradients)
            return model.sample(shared, x, level, n, stream, gradients)

        return sampler

    def _resolve(self, trace: _Trace) -> None:
        parts = trace.model.profiles
        _min_levels[self] = resolving_level(parts, self._settings, trace.inputs, Model.min_level)

    def _trace(self, dimension: int, data: Data) -> _Trace:
        keywords, inputs = trace_data(data)
        dynamics = trace_dynamics(self._functions, self._track, dimension, keywords)
        return _Trace(compiled(dynamics, self._settings), inputs, data)


def _refitted(trace: _Trace, x: Floats, previous: Frozen) -> Frozen:
    fitted = trace.model.smoothing.fit(trace.inputs | {variables(x.size): x})

    def is_close(name: str) -> bool:
        new = fitted[name]
        old = previous.get(name, np.ones(new.size))
        return old.shape == new.shape and bool(
            ((old <= _REFIT_FACTOR * new) & (new <= _REFIT_FACTOR * old)).all()
        )

    return previous if "ramps" in previous and all(map(is_close, fitted)) else fitted


def _read_track(track: Mapping[str, Track]) -> dict[str, Track]:
    if not isinstance(track, Mapping) or not all(
        isinstance(name, str) and isinstance(item, Minimum | Maximum | Survival)
        for name, item in track.items()
    ):
        raise InputError(
            "track must map names to ms.Minimum, ms.Maximum or ms.Survival, "
            f"like {{'low': ms.Minimum(0)}}, not {track!r}."
        )
    return dict(track)
