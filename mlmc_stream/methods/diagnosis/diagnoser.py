"""The stages of a diagnosis, and the result that they add up to."""

import math
from dataclasses import replace

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Term
from mlmc_stream.core.diagnosis import Diagnosis, Finding
from mlmc_stream.core.forecast import Forecast, cost_rate, is_exact, mean_rate, variance_rate
from mlmc_stream.core.moments import FIRST_OUTPUT, Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.results import Level, Progress
from mlmc_stream.core.telescope import VALUE_COLUMN
from mlmc_stream.methods.diagnosis import findings
from mlmc_stream.methods.diagnosis.allowance import Allowance, Steps
from mlmc_stream.methods.diagnosis.pilot import Pilot
from mlmc_stream.methods.diagnosis.slopes import TINY, Slopes
from mlmc_stream.methods.diagnosis.telescoping import not_telescoping, pursue
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.warm_start import WarmStart

_LOSS_COLUMN = slice(FIRST_OUTPUT, FIRST_OUTPUT + 1)
# Shares of the allowance by which the stages end. Without caps, a suspect level gets extra.
_FIRST, _RATES, _SLOPES, _LEVELS, _EARLY_PURSUIT, _PURSUIT = 0.2, 0.38, 0.45, 0.8, 0.95, 2.5
_DEFAULT_RMSE = 1e-3


class Diagnoser:
    """`call_seconds` is the library's own time for one call of a model."""

    def __init__(
        self, requests: Requests, x: Floats, options: Options, call_seconds: float
    ) -> None:
        self.ledger = requests.ledger
        self.result: Diagnosis | None = None
        self._requests, self._rmse, self._call_seconds = requests, options.rmse, call_seconds
        self._model, self._term = requests.problem.model, Term(x, requests.bind(x))
        self._allowance = Allowance(self.ledger, options.is_capped)
        self._pilot = Pilot(requests, self._allowance, (self._term,))
        self._slope_pilot: Pilot | None = None
        self._can_move = bool((requests.problem.lower < requests.problem.upper).any())
        self._slope_findings: list[Finding] | None = None if self._can_move else []
        self._progress = Progress(math.nan, math.nan, math.nan, (), steps=0, work=0.0)
        self._answers: list[Moments] = []
        self._stages = self._run()
        self._ask(next(self._stages))

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self._term.x)

    def tell(self, batch: Batch, moments: Moments) -> None:
        self._answers.append(moments)
        if len(self._answers) == self._asked:
            answers, self._answers = self._answers, []
            try:
                self._ask(self._stages.send(answers))
            except StopIteration:
                assert self.result is not None
                is_cut_short = self.result.unchecked or self.ledger.time_used >= 1
                self.finish("budget" if is_cut_short else "complete")

    def finish(self, status: str) -> bool:
        if self.result is None:
            return False
        self.result = replace(self.result, status=status, work=self.ledger.spent)
        return True

    def progress(self) -> Progress:
        return replace(self._progress, work=self.ledger.spent)

    def _ask(self, batches: list[Batch]) -> None:
        self._asked = len(batches)
        for batch in batches:
            self._allowance.charge(batch)
            self.ledger.ask(batch)

    def _run(self) -> Steps[None]:
        pilot, allowance = self._pilot, self._allowance
        allowance.share = 1.0
        yield from pilot.start()
        self._record()
        yield from self._fill(_FIRST)
        if self._can_move:
            yield from self._check_slopes()
            self._record()
        # Under a cap, a suspect has first call on what is left.
        if allowance.is_capped:
            yield from self._pursue(_EARLY_PURSUIT)
        yield from self._fill(_LEVELS)
        yield from self._pursue(_PURSUIT)
        if allowance.is_capped:
            yield from self._fill(1.0)

    def _pursue(self, share: float) -> Steps[None]:
        self._allowance.share = share
        while (yield from pursue(self._pilot, self._allowance)):
            self._record()

    def _fill(self, share: float) -> Steps[None]:
        self._allowance.share, has_room = share, True
        while has_room:
            has_room = yield from self._pilot.grow()
            self._record()

    def _check_slopes(self) -> Steps[None]:
        pilot, allowance = self._pilot, self._allowance
        slopes, loss = Slopes(self._requests, allowance, self._term), pilot.levels(_LOSS_COLUMN)
        if self._has_gradient:
            allowance.share = _SLOPES
            self._slope_findings = yield from slopes.check_gradient(loss)
            return
        # Differences in one direction show the gradient's rates at a fraction of its cost.
        allowance.share, shape = _RATES, pilot.shape(len(loss))
        counts = np.floor(allowance.most(2 * shape) * shape)
        if len(loss) > 1 and counts.min() >= findings.FEWEST_SAMPLES:
            terms = slopes.difference(slopes.random[0], TINY)
            slope_pilot = Pilot(self._requests, allowance, terms, step=1)
            slope_pilot.tail = pilot.tail
            yield from slope_pilot.draw(counts)
            self._slope_pilot = slope_pilot
        allowance.share = _SLOPES
        self._slope_findings = yield from slopes.check_differences(loss)

    @property
    def _has_gradient(self) -> bool:
        return self._pilot.ladder.levels[0].has_gradient

    def _gradient_levels(self) -> tuple[Level, ...]:
        if self._has_gradient:
            return self._pilot.levels(self._pilot.ladder.levels[0].gradient_columns)
        return self._slope_pilot.levels(VALUE_COLUMN) if self._slope_pilot else ()

    def _record(self) -> None:
        pilot, model = self._pilot, self._model
        levels, gradient = pilot.levels(VALUE_COLUMN), self._gradient_levels()
        scale = math.sqrt(levels[-1].fine_variance) or abs(levels[-1].fine_mean) or 1.0
        rmse = self._rmse or float(f"{_DEFAULT_RMSE * scale:.1g}")
        forecast = Forecast(levels, model)
        samples, cost, plain_cost, speedup = forecast.at(rmse)
        targets = np.append(np.ceil(samples), np.zeros(len(levels)))[: len(levels)]
        unchecked = self._unchecked()
        found = [
            finding
            for finding in self._findings(levels, gradient, rmse, forecast)
            if finding and finding.code not in unchecked
        ]
        if any(finding.code == "bias_not_decaying" for finding in found) and not model.max_level:
            cost = plain_cost = math.inf
            speedup = forecast.at(rmse, len(levels) - 1).speedup
        base = int(np.argmax(samples > 0))
        self.result = Diagnosis(
            alpha=mean_rate(levels).value,
            beta=variance_rate(levels).value,
            gamma=cost_rate(levels),
            gradient_alpha=mean_rate(gradient).value,
            gradient_beta=variance_rate(gradient).value,
            regime="single level" if model.max_level == 0 else _regime(levels),
            rmse=rmse,
            cost=cost,
            plain_cost=plain_cost,
            speedup=speedup,
            seconds=cost * float(pilot.seconds.sum() / forecast.costs[: len(levels)].sum()),
            findings=tuple(found),
            unchecked=unchecked,
            levels=tuple(
                replace(level, target=target, is_base=level.level == base)
                for level, target in zip(levels, targets.tolist(), strict=True)
            ),
            gradient_levels=gradient,
            status="running",
            message=_message(len(found), unchecked),
            work=self.ledger.spent,
            seed=self._requests.seed,
        )
        reading = Reading(pilot.ladder, pilot.tail, "value")
        figures = reading.value, reading.value_error, reading.rmse
        self._progress = Progress(*figures, self.result.levels, steps=0, work=self.ledger.spent)

    def _findings(
        self,
        levels: tuple[Level, ...],
        gradient: tuple[Level, ...],
        rmse: float,
        forecast: Forecast,
    ) -> list[Finding | None]:
        # CVaR makes any loss look heavy-tailed, so some checks read the loss itself.
        pilot, model, loss = self._pilot, self._model, self._pilot.levels(_LOSS_COLUMN)
        found = [
            not_telescoping(pilot),
            findings.uncoupled(loss),
            *(self._slope_findings or ()),
            findings.heavy_tails(loss),
        ]
        if findings.has_rates(model):
            given = gradient if self._has_gradient else ()
            found.append(findings.bias_not_decaying(levels))
            found.append(findings.slow_variance_decay(levels, given, model.cost(0) is None))
        samples = forecast.at(rmse, len(levels) - 1).samples
        found.append(findings.no_gain(levels, model, rmse))
        found.append(findings.overhead(model, samples, pilot.seconds, self._call_seconds))
        return found

    def _unchecked(self) -> tuple[str, ...]:
        counts, model = self._pilot.counts, self._model
        depth = int((counts >= findings.FEWEST_SAMPLES).sum())
        codes = []
        if model.max_level != 0 and depth < 2:
            codes += ["not_telescoping", "uncoupled", "no_gain"]
        if self._slope_findings is None:
            codes.append("wrong_gradient" if self._has_gradient else "noisy_differences")
        if counts.max() < findings.FEWEST_FOR_TAILS:
            codes.append("heavy_tails")
        if findings.has_rates(model) and depth < findings.FEWEST_LEVELS_FOR_RATES:
            codes += ["bias_not_decaying", "slow_variance_decay"]
        return tuple(codes)


def _regime(levels: tuple[Level, ...]) -> str:
    if is_exact(levels):
        return "exact"
    beta, gamma = variance_rate(levels), cost_rate(levels)
    if not beta.error < 0.5:
        return "unknown"
    if abs(beta.value - gamma) <= max(findings.RATE_MARGIN, 2 * beta.error):
        return "beta = gamma"
    return "beta > gamma" if beta.value > gamma else "beta < gamma"


def _message(count: int, unchecked: tuple[str, ...]) -> str:
    message = {0: "No faults found.", 1: "One fault found."}.get(count, f"{count} faults found.")
    if unchecked:
        message += (
            f" The pilot was too small to look for {', '.join(unchecked)}: "
            "give it more budget or work."
        )
    return message
