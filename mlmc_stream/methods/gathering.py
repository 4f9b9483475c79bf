"""Samples of every level at one point: asks for them within the caps, and merges the answers."""

import math
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import numpy as np

from mlmc_stream.core.allocation import affordable_extra
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES, Batch, Handling
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.moments import Moments
from mlmc_stream.methods.controls import ControlFit
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.step_pilot import pilot_steps

# With `sampling="auto"`, a level goes on with random points if Sobol's have gained this little
# by this many points a scramble. They take longer to make.
_LEAST_GAIN, _TRIAL_POINTS = 2.0, 64
# A round needs only so many pieces to share among workers. Their size, in samples of level 0, is
# bounded for the sake of the model's memory.
_ROUND_PIECES, _LARGE_PIECE = 32, 32_768
# Replicates in between are left to the redraws of batches with failing samples.
_REPLICATES = 1 << 20
# Of a cap that counts repeats, kept for the call that learns the shape of a failed first answer.
_SLACK = 0.004


class Gathering:
    """`template` is any of its batches; the level, the size and the controls are filled in.

    `work` caps it more tightly than the ledger does.
    """

    def __init__(
        self,
        requests: Requests,
        template: Batch,
        controls: ControlFit | None = None,
        work: float = math.inf,
    ) -> None:
        self.template = template
        self.ladder = Ladder(requests.problem.model)
        self.drawn: Counter[int] = Counter()
        self.spent = 0.0
        self.waiting = 0
        self.is_scrambled = False
        """Whether samples come as SCRAMBLES independent sets of Sobol points."""
        self._requests, self._ledger = requests, requests.ledger
        self.spare_work = requests.spare_work
        self._controls, self._work = controls, work
        self._round: Generator[list[Batch], list[Moments], None] | None = None
        self._answers: list[Moments] = []

    def scramble_if_affordable(self, top: int) -> None:
        """Use Sobol points if the model has them and every level can have all the scrambles."""
        sampling = self._requests.problem.model.sampling
        self.is_scrambled = sampling != "random" and self.affords(np.full(top + 1, 4.0 * SCRAMBLES))

    def tell(self, batch: Batch, moments: Moments) -> bool:
        """Merge an answer. True once all are in."""
        if batch.handling.metered:
            moments = self._requests.settle(batch, moments)
        self.waiting -= 1
        if self._round:
            self._answers.append(moments)
            if not self.waiting:
                self._go_on(self._answers)
        elif batch.handling.grouped:
            self.ladder.add_grouped(batch.stream.level, moments)
        else:
            self.ladder.add(batch.stream.level, moments)
        return not self.waiting

    def restart(self) -> None:
        """Discard the samples so far. Sobol points start over, under other scrambles."""
        self.ladder.clear()
        self.drawn.clear()
        stream = self.template.stream
        self.template = self.template._replace(
            stream=stream._replace(replicate=stream.replicate + _REPLICATES)
        )

    def extra_for(self, wanted: Floats, reserve: float = 1.0, fresh: bool = False) -> Floats:
        """The samples that reach `wanted`, or what is affordable `reserve` times over."""
        have = np.zeros(len(wanted)) if fresh else self.ladder.counts(len(wanted))
        if not self.is_scrambled:
            return affordable_extra(wanted, have, lambda extra: self.affords(reserve * extra))
        points = np.exp2(np.ceil(np.log2(np.maximum(wanted / SCRAMBLES, 1))))
        # Random points need not come in powers of two.
        points = np.where(self.sobol_levels(len(wanted)), points, np.ceil(wanted / SCRAMBLES))
        points = np.where(wanted > have, points, 0.0)
        return SCRAMBLES * affordable_extra(
            points, have / SCRAMBLES, lambda extra: self.affords(reserve * SCRAMBLES * extra)
        )

    def spare_within_caps(self, times: float) -> float:
        """`spare_work`, or as much of it as is affordable so many times over."""
        spare, price = self.spare_work, self._ledger.price(0)
        while spare > price and not self.affords(np.array([times * spare / price])):
            spare /= 2
        return spare

    def sobol_levels(self, size: int) -> list[bool]:
        """Which of the first `size` levels would draw Sobol points next."""
        return [self._sobol_pays(level) for level in range(size)]

    def with_least(self, extra: Floats, least: Floats) -> Floats:
        """Raise each level to its least count, whatever the time, for as long as `work` lasts."""
        have = self.ladder.counts(len(extra))
        if self.is_scrambled:
            least = SCRAMBLES * np.ceil(least / SCRAMBLES)
        for level in range(len(extra)):
            raised = extra.copy()
            raised[level] = max(extra[level], least[level] - have[level])
            if self._ledger.spent + self.work_of(raised) > self._ledger.cap:
                return np.where(np.arange(len(extra)) < level, extra, 0.0)
            extra = raised
        return extra

    def work_of(self, extra: Floats) -> float:
        return self._ledger.work_of(self._calls(extra))

    def affords(self, extra: Floats) -> bool:
        ledger = self._ledger
        if ledger.cap == ledger.seconds_left == self._work == math.inf:
            return True
        calls = self._calls(extra)
        work = ledger.work_of(calls)
        if self._requests.counts_repeats and not self._covers_repeats(work):
            return False
        return self.spent + work <= self._work and ledger.affords(calls)

    def ask(self, extra: Floats) -> None:
        work = self.work_of(extra)
        if not work or self._ledger.spent + work > self._ledger.cap:
            raise InputError(f"work={self._ledger.cap:g} is too little for even a first sample.")
        self.spent += work
        if self.template.gradient and self._requests.needs_steps:
            self._round = self._after_step_pilot(extra)
            self._go_on(None)
        else:
            self._ask_levels(extra)

    def _after_step_pilot(self, extra: Floats) -> Generator[list[Batch], list[Moments], None]:
        stream = self.template.stream
        stream = stream._replace(
            level=self.ladder.base, replicate=stream.replicate + _REPLICATES // 2
        )
        spare = self._ledger.cap - self._ledger.spent - self.work_of(extra)
        yield from pilot_steps(self._requests, self.template._replace(stream=stream), spare)
        self._round = None
        self._ask_levels(extra)

    def _go_on(self, answers: Any) -> None:
        assert self._round is not None
        self._answers = []
        with suppress(StopIteration):
            for batch in self._round.send(answers):
                self._requests.ask(batch)
                self.waiting += 1

    def _ask_levels(self, extra: Floats) -> None:
        work, template = self.work_of(extra), self.template
        is_metered = self._requests.counts_repeats and self._covers_repeats(work)
        for level, n in enumerate(extra.astype(int).tolist()):
            if not n:
                continue
            stream = template.stream._replace(
                level=level, offset=self.drawn[level], sobol=self._sobol_pays(level)
            )
            controls = self._controls.at(level, template.terms[0].x) if self._controls else None
            least = self._least_piece(level, work)
            handling = Handling(self.is_scrambled, is_metered, least_piece=least)
            self._requests.ask(
                template._replace(stream=stream, n=n, controls=controls, handling=handling)
            )
            self.drawn[level] += n
            self.waiting += 1

    def _least_piece(self, level: int, round_work: float) -> float:
        """Samples for a call to be worth its overhead."""
        price = self._ledger.price
        work = min(max(round_work / _ROUND_PIECES, self.spare_work), _LARGE_PIECE * price(0))
        return work / (price(level) * self._calls_a_sample)

    def _covers_repeats(self, work: float) -> bool:
        return self._ledger.spent + 2 * work <= (1 - _SLACK) * self._ledger.cap

    def _sobol_pays(self, level: int) -> bool:
        if not self.is_scrambled:
            return False
        drawn = self.drawn[level]
        is_tried = drawn >= max(
            SCRAMBLES * _TRIAL_POINTS, self.spare_work / self._ledger.price(level)
        )
        if self._requests.problem.model.sampling == "sobol" or not is_tried:
            return True
        return self.ladder.sobol_gain(level) > _LEAST_GAIN

    @property
    def _calls_a_sample(self) -> int:
        calls = self._requests.gradient_calls if self.template.gradient else 1
        return len(self.template.terms) * calls

    def _calls(self, extra: Floats) -> dict[int, float]:
        calls = self._calls_a_sample
        return {level: n * calls for level, n in enumerate(extra.tolist()) if n}
