"""What a tolerance would cost at the rates seen so far, and whether that is out of reach."""

import math

import numpy as np

from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.telescope import Telescope

_DAY = 86_400.0
_UNITS = (("years", 365 * _DAY), ("days", _DAY), ("hours", 3600.0), ("minutes", 60.0))
# A forecast may be off by a factor of ten, so giving up takes this much more than is allowed.
_FAR_MORE = 100.0
_FIRST_ROUNDS, _EARLY_DOUBT = 2, 10.0
# Sobol points on the base level need about this power of the growth that random ones would.
_SOBOL_POWER = 0.6
_MOST_LEVELS = 60


class Reach:
    """Forecasts lean to the cheap side, so that a run which could succeed is not given up."""

    def __init__(self, model: Model, ledger: Ledger) -> None:
        self._model, self._ledger = model, ledger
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
        if not self._model.has_trees and (is_capped or is_early):
            return False
        work, seconds = self._forecast()
        margin = _FAR_MORE * (_EARLY_DOUBT if is_early else 1)
        if not is_capped:
            return seconds > _DAY and work > margin * _FAR_MORE * ledger.spent
        spent = seconds * ledger.spent / work if work else 0.0
        return work > margin * ledger.cap or seconds > margin * (spent + ledger.seconds_left)

    def note(self, status: str) -> str:
        """A sentence to follow the message of a run that stopped short."""
        work, seconds = self._forecast() if status in ("budget", "out_of_reach") else (0.0, 0.0)
        if work <= self._ledger.spent:
            return ""
        # Under a cap on work the whole result is reproducible, so it holds no measured time.
        time = f" ({_duration(seconds)} of one CPU)" if math.isinf(self._ledger.cap) else ""
        return f" The predicted cost of that is work={work:.1e}{time} or more."

    def _forecast(self) -> tuple[float, float]:
        """Work and seconds, from the optimal counts on the levels that the bias calls for."""
        if self._last is None:
            return 0.0, 0.0
        (errors, rmse, calls), ledger, model = self._last, self._ledger, self._model
        top = len(errors.counts) - 1
        prices = np.array([ledger.price(level) for level in range(errors.base, top + 1)])
        variances = errors.seen_variances.copy()
        cost_ratio = ledger.price(top) / ledger.price(max(top - 1, 0))
        rate = np.fmax(errors.rate.value, 1.0)
        needed = math.log2(max(2 * errors.bias / rmse, 1)) / rate
        left = _MOST_LEVELS if model.max_level is None else model.max_level - top
        further = np.arange(1, round(min(needed, left)) + 1)
        decay = 0.5
        if len(variances) > 2 and variances[1] > 0:
            decay = min((variances[-1] / variances[1]) ** (1 / (len(variances) - 2)), 0.7)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            prices = np.append(prices, prices[-1] * cost_ratio**further)
            variances = np.append(variances, variances[-1] * decay**further)
            counts = np.sqrt(variances / prices) * np.sqrt(variances * prices).sum() / rmse / rmse
            if model.sampling != "random" and not model.has_trees:
                have = errors.counts[errors.base]
                counts[0] = have * (counts[0] / have) ** _SOBOL_POWER
            work = calls * float(np.fmax(counts, 1) @ prices)
        return work, work * ledger.seconds(top) / ledger.price(top)


def _duration(seconds: float) -> str:
    name, length = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1.0))
    return f"{float(f'{seconds / length:.2g}'):,g} {name}"
