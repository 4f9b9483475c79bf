"""One solve: its job is set up on a thread, resumed if it can be, run, and saved as it goes."""

from collections.abc import Callable
from functools import partial
from typing import Generic

from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Plan
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.runtime.identity import identity
from mlmc_stream.runtime.job import Job, Result
from mlmc_stream.runtime.journal import Journal
from mlmc_stream.runtime.placement import has_proved_long, is_remote
from mlmc_stream.runtime.reports import Observer, Reports
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.session import Publish, Session
from mlmc_stream.runtime.state import State, pack_state
from mlmc_stream.runtime.turns import Share


class Solve(Generic[Result]):
    """`make_job` takes the state to resume from, if the journal's fits.

    `subject` is whatever else, besides the problem and options, that state must be for.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        make_job: Callable[[WarmStart | None], Job[Result]],
        journal: Journal,
        subject: object = None,
    ) -> None:
        self.job: Job[Result] | None = None
        self.session: Session[Result] | None = None
        self._problem, self.options, self._subject = problem, options, subject
        self._make_job: Callable[[WarmStart | None], Job[Result]] = make_job
        self._journal = journal
        self._identity = ""
        self._is_halted = self._saves_on_halt = False

    @property
    def is_remote(self) -> bool:
        return is_remote(self.options.workers, self._problem.model)

    def interrupt(self) -> bool:
        """On any thread: wind up with the best result so far. False if no sample has come back."""
        if self.job:
            self.job.interrupt()
        return self.job is not None and self.job.seconds > 0

    def halt(self, *, save: bool = False) -> None:
        self._is_halted, self._saves_on_halt = True, save
        if self.session:
            self.session.halt()

    def run_alone(self, on_progress: Observer, is_cancelled: Callable[[], bool]) -> None:
        """Go on on this thread for as long as that needs no scheduler. `run` does what is left."""
        if self._journal.keeps_state or self.is_remote:
            return
        self.job = job = self._set_up()
        reports = Reports(job, on_progress)
        while not is_cancelled():
            job.has_news = False
            job.advance(samples_here=True, samplers=1)
            reports.make_if_due()
            if job.is_finished or (self.options.workers is None and has_proved_long(job)):
                return

    async def run(
        self,
        scheduler: Scheduler,
        share: Share,
        publish: Publish[Result],
        on_progress: Observer,
    ) -> None:
        self.job = job = self.job or await scheduler.compute(share, self._set_up)
        if self._is_halted:
            return

        async def save() -> None:
            if state := await scheduler.compute(share, partial(self._state, job)):
                await self._journal.record_state(state)

        keeps_state = self._journal.keeps_state
        self.session = Session(scheduler, share, job, on_progress)
        await self.session.run(publish, save if keeps_state else None)
        if keeps_state and self._saves_on_halt:
            await save()

    def _set_up(self) -> Job[Result]:
        if not self._journal.keeps_state:
            return self._make_job(None)
        # Taken before the model runs, which may leave its marks on what it holds.
        self._identity = identity(self._problem, self.options, self._subject)
        state = self._journal.past.state
        return self._make_job(state.resumed(self._identity) if state else None)

    def _state(self, job: Job[Result]) -> bytes | None:
        if (result := job.method.result) is None or result.status == "diverged":
            return None
        start = job.method.warm_start._replace(anchor=None)
        x = result.x if isinstance(result, Plan) else start.x
        return pack_state(State(self._identity, self.options.seed, x, start))
