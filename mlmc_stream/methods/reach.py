"""What a tolerance would cost at the rates seen so far, and whether that is out of reach."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.rates import cautious_rate
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.growth import LEAST_SAMPLES

_DAY = 86_400.0
_UNITS = (("years", 365 * _DAY), ("days", _DAY), ("hours", 3600.0), ("minutes", 60.0))
# A forecast may be off by a factor of ten, so giving up takes this much more than is allowed.
_FAR_MORE = 100.0
_FIRST_ROUNDS, _EARLY_DOUBT = 2, 10.0
_LONG_ROUND = 2e7
# Sobol points on the base level need about this power of the growth that random ones would.
_SOBOL_POWER = 0.6
_MOST_LEVELS = 60
# β in log₂ per level. The usual one counts as much as one measured step.
_USUAL_DECAY, _DECAYS = 1.5, (0.5, 2.0)
# With several levels, the bias and the last round's overshoot take half of the squared error.
_NOISE_SHARE = 0.5


class Reach:
    """Giving up takes a wide margin, so that a run which could succeed goes on."""

    def __init__(self, model: Model, ledger: Ledger) -> None:
        self._model, self._ledger = model, ledger
        self._has_trees = model.has_trees and model.max_level != 0
        self._rounds = 0
        self._last: tuple[Telescope, float, int] | None = None

    def see(self, errors: Telescope, rmse: float, calls: int) -> None:
        """After a round: the sum's error must fall to `rmse`, and a sample takes `calls` calls."""
        self._rounds += 1
        if 0 < errors.noise < math.inf and rmse < errors.rmse:
            self._last = errors, rmse, calls

    @property
    def is_out(self) -> bool:
        """Under a cap only trees give up: other models gain enough from spending it."""
        ledger = self._ledger
        is_capped = min(ledger.cap, ledger.seconds_left) < math.inf
        is_early = self._rounds <= _FIRST_ROUNDS
        if not self._has_trees and (is_capped or is_early):
            return False
        if self._needs_wider_trees:
            return True
        if self._rounds < _FIRST_ROUNDS and ledger.spent < _LONG_ROUND:
            return False  # Its threshold was a guess, and its fine levels have few samples.
        work, seconds = self._forecast()
        doubt = _EARLY_DOUBT if is_early else 1
        if not is_capped:
            is_far = self._has_trees or work > _FAR_MORE**2 * ledger.spent
            return is_far and seconds > doubt * _DAY
        spent = ledger.spent * ledger.seconds(0) / ledger.price(0)
        margin = doubt * _FAR_MORE
        return work > margin * ledger.cap or seconds > margin * (spent + ledger.seconds_left)

    @property
    def _needs_wider_trees(self) -> bool:
        """Whether the widest tree allowed leaves too much bias, even if that falls quickly."""
        if self._last is None or not self._has_trees:
            return False
        errors, rmse, _ = self._last
        left = self._model.deepest_level - (len(errors.counts) - 1)
        return bool(errors.clear_bias / 4.0 ** max(left, 0) > rmse)

    def note(self, status: str) -> str:
        """A sentence to follow the message of a run that stopped short."""
        work, seconds = self._forecast() if status in ("budget", "out_of_reach") else (0.0, 0.0)
        note = ""
        if work > self._ledger.spent:
            # Under a cap on work the whole result is reproducible, so it holds no measured time.
            time = f" ({_duration(seconds)} of one CPU)" if math.isinf(self._ledger.cap) else ""
            note = f" The predicted cost of that is about work={work:.1e}{time}."
        if work and self._needs_wider_trees:
            level = self._model.deepest_level
            note += f" It needs trees wider than those of level {level}, the widest allowed."
        return note

    def _forecast(self) -> tuple[float, float]:
        """Work and seconds, from the optimal counts on the levels that the bias calls for."""
        if self._last is None:
            return 0.0, 0.0
        (errors, rmse, calls), ledger, model = self._last, self._ledger, self._model
        top = len(errors.counts) - 1
        further = np.arange(1, self._levels_short(errors, rmse) + 1)
        sampled = range(errors.base, top + 1)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            dearer = (ledger.price(top) / ledger.price(max(top - 1, 0))) ** further
            slower = dearer**model.time_power
            prices = _continued([ledger.price(level) for level in sampled], dearer)
            seconds = _continued([ledger.seconds(level) for level in sampled], slower)
            variances = errors.seen_variances
            variances = _continued(variances.tolist(), np.exp2(-_decay(variances[1:]) * further))
            counts = np.sqrt(variances / prices) * np.sqrt(variances * prices).sum() / rmse / rmse
            counts /= _NOISE_SHARE if len(counts) > 1 else 1
            if model.sampling != "random" and not self._has_trees:
                have = errors.counts[errors.base]
                counts[0] = have * (counts[0] / have) ** _SOBOL_POWER
            counts = calls * np.fmax(counts, LEAST_SAMPLES)
            return float(counts @ prices), float(counts @ seconds)

    def _levels_short(self, errors: Telescope, rmse: float) -> int:
        """A correction that is lost in its noise is taken to be of that size, not to be zero."""
        model, top = self._model, len(errors.counts) - 1
        rate = cautious_rate(errors.rate, model.bias_rate or 1.0)
        bias = errors.bias
        if top > errors.base:
            bias = max(bias, math.sqrt(errors.seen_variances[-1] / errors.counts[-1]) / 2)
        left = _MOST_LEVELS if model.max_level is None else model.max_level - top
        return round(min(math.log2(max(2 * bias / rmse, 1)) / rate, left))


def _continued(known: list[float], factors: ArrayLike) -> Floats:
    return np.append(known, np.multiply(known[-1], factors))


def _decay(variances: Floats) -> float:
    """β, from the variances of the corrections. A few samples say little about it."""
    if len(variances) < 2 or not variances.all():
        return _USUAL_DECAY
    fall = math.log2(variances[0] / variances[-1])
    return min(max((fall + _USUAL_DECAY) / len(variances), _DECAYS[0]), _DECAYS[1])


def _duration(seconds: float) -> str:
    name, length = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1.0))
    return f"{float(f'{seconds / length:.2g}'):,g} {name}"
