"""One method's run on one version of the data: its queue of batches, and its clock."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Generic, TypeVar

from mlmc_stream.core.batch import Batch, Source
from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.moments import DIMENSION, OUTPUTS, Moments
from mlmc_stream.core.results import Estimate, Plan, Progress
from mlmc_stream.kernels.moments import merge
from mlmc_stream.methods.method import Method
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.runtime.batching import cut
from mlmc_stream.runtime.executor import Outcome

Result = TypeVar("Result", Estimate, Plan, Diagnosis)

WORTH_SHARING_SECONDS = 0.008
"""While this process samples too, a smaller backlog is cheaper to do than to share."""
_SLICE_SECONDS = 0.05
_WIND_UP_SECONDS = 0.3
# Bounds the answers that wait for a slower one before them.
_MOST_PIECES, _MORE_FOR_EACH_WORKER = 4096, 256


@dataclass(slots=True)
class Piece:
    """A batch, the request that it was cut from, and its answer once that is in."""

    batch: Batch
    request: Batch
    outcome: Outcome | None = None

    @property
    def end(self) -> int:
        """How many samples of the request lie in this piece and those before it."""
        return self.batch.stream.offset + self.batch.n - self.request.stream.offset


class Job(Generic[Result]):
    """Tells the method its answers in the order it asked, whichever arrives first.

    `advance` does the computing, on a thread. The rest is cheap enough for the event loop.
    """

    def __init__(
        self,
        method: Method[Result],
        source: Source,
        budget: float | None,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self.method: Method[Result] = method
        self.source = source
        self.is_halted = False
        self.has_news = False
        """Set from outside to end the present slice of `advance`."""
        self._ledger = method.ledger
        self._clock = clock
        self._budget = math.inf if budget is None else budget
        self._started: float | None = None
        self._interrupted_at = math.inf
        self._cutting: Iterator[Piece] = iter(())
        self._untaken: deque[Piece] = deque()
        self._pieces: deque[Piece] = deque()
        self._last_cut: Piece | None = None
        self._last_merged: Piece | None = None
        self._samplers = 1.0
        self._merged: Moments | None = None
        self._shapes: dict[tuple[bool, bool, int], tuple[float, float]] = {}
        self._sampling_seconds = self._capacity_seconds = self._counted_until = 0.0

    @property
    def is_finished(self) -> bool:
        result = self.method.result
        return result is not None and result.status != "running"

    @property
    def seconds(self) -> float:
        """Wall time since the first batch came back, which leaves out compiling."""
        return 0.0 if self._started is None else self._clock() - self._started

    @property
    def seconds_left(self) -> float:
        return min(self._budget, self._interrupted_at + _WIND_UP_SECONDS) - self.seconds

    @property
    def has_work(self) -> bool:
        """Whether `advance` can go on without waiting for a worker."""
        return bool(self._pieces and self._pieces[0].outcome is not None)

    def interrupt(self) -> None:
        """Wind up quickly with the best result so far."""
        self._interrupted_at = min(self._interrupted_at, self.seconds)
        self.has_news = True

    def halt(self) -> None:
        """Stop after the present batch, with no result."""
        self.is_halted = self.has_news = True

    @property
    def backlog_seconds(self) -> float:
        """The expected time of the samples that have been asked for and not yet taken."""
        left = [(request, request.n) for request in self._ledger.outbox]
        left += [(piece.request, piece.batch.n) for piece in self._untaken]
        if last := self._last_cut:
            left.append((last.request, last.request.n - last.end))
        return sum(n * self._pace(request) for request, n in left)

    def take(self, length: float) -> tuple[list[Piece], float]:
        """The next task of about that length, if there is one, and its expected time."""
        task: list[Piece] = []
        seconds = each = 0.0
        while seconds < length and (piece := self._next_piece()):
            if not task or piece.request is not task[-1].request:
                # Until the time of a sample is known, each batch goes alone.
                each = self._pace(piece.request) or length
            if task and seconds + piece.batch.n * each / 2 > length:
                self._untaken.appendleft(piece)
                break
            task.append(piece)
            seconds += piece.batch.n * each
        return task, seconds

    def put_back(self, task: list[Piece]) -> None:
        self._untaken.extendleft(reversed(task))

    def can_take(self) -> bool:
        piece = self._next_piece()
        if piece:
            self._untaken.appendleft(piece)
        return piece is not None

    def advance(self, samples_here: bool, samplers: float) -> None:
        """Tell the answers that are in and, if `samples_here`, evaluate batches for a short while.

        `samplers` counts the processes that are sampling for this job, this one included.
        """
        until = self._clock() + _SLICE_SECONDS
        result = self.method.result
        self._samplers = samplers
        self._update_ledger(samplers)
        while not self.is_halted and self.method.result is result:
            if self._pieces and (outcome := self._pieces[0].outcome) is not None:
                self._accept(self._pieces.popleft(), outcome)
                if samples_here and samplers > 1 and not (self._pieces or self._merged):
                    self.has_news |= self.backlog_seconds > WORTH_SHARING_SECONDS
            elif samples_here and not self.has_news and (piece := self._next_piece()):
                try:
                    piece.outcome = evaluate(piece.batch)
                except ModelError as error:
                    piece.outcome = error
                if self._clock() > until:
                    self.has_news = True
                self._update_ledger(samplers)
            else:
                break
        # Methods wind up by themselves as time runs out; this is for a batch that overstays.
        if not self.is_finished and self.seconds_left < -max(0.1 * self.seconds, 0.25):
            self.method.finish("budget")
        result = self.method.result
        if self._interrupted_at < math.inf and result and result.status == "budget":
            self.method.finish("interrupted")

    def progress(self) -> Progress:
        capacity = self._capacity_seconds
        utilisation = self._sampling_seconds / capacity if capacity else math.nan
        return replace(self.method.progress(), seconds=self.seconds, utilisation=utilisation)

    def _update_ledger(self, samplers: float) -> None:
        seconds = self.seconds
        self._capacity_seconds += (seconds - self._counted_until) * samplers
        self._counted_until = seconds
        if self._interrupted_at < math.inf or self._budget < math.inf:
            # The margin covers overhead; a shorter round follows if time is left.
            self._ledger.seconds_left = 0.8 * samplers * max(self.seconds_left, 0.0)
            self._ledger.time_used = max(seconds / self._budget, self._interrupted_at < math.inf)

    def _pace(self, request: Batch) -> float:
        """Seconds for each sample: of the answers to this request so far, or of earlier ones."""
        if self._merged and (last := self._last_merged) and last.request is request:
            return self._merged.seconds / last.end
        return request.calls * self._ledger.seconds(request.stream.level)

    def _next_piece(self) -> Piece | None:
        if self._untaken:
            return self._untaken.popleft()
        if len(self._pieces) >= _MOST_PIECES + _MORE_FOR_EACH_WORKER * self._samplers:
            return None
        piece = next(self._cutting, None)
        if piece is None and self._ledger.outbox:
            request = self._ledger.outbox.popleft()
            batches = cut(request, self._ledger, self._samplers)
            self._cutting = (Piece(batch, request) for batch in batches)
            piece = next(self._cutting)
        if piece:
            self._pieces.append(piece)
            self._last_cut = piece
        return piece

    def _accept(self, piece: Piece, outcome: Outcome) -> None:
        if isinstance(outcome, ModelError):
            raise outcome
        batch, request = piece.batch, piece.request
        if self._started is None:
            self._started = self._clock()
        else:
            self._sampling_seconds += outcome.seconds
        shape = outcome.tally[OUTPUTS], outcome.tally[DIMENSION]
        kind = batch.gradient, batch.probes is None, batch.last_output
        if self._shapes.setdefault(kind, shape) != shape:
            raise batch.error("changed its number of outputs, or whether it gives gradients,")
        self._merged, self._last_merged = merge(self._merged, outcome), piece
        if piece.end == request.n:
            moments, self._merged = self._merged, None
            self._ledger.record(request, moments)
            self.method.tell(request, moments)
