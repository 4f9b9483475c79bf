"""One job of the service: a `Run`, whose journal is the store."""

import json
import logging
import time
from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

import anyio
import anyio.abc
import anyio.to_thread
import numpy as np

from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Data
from mlmc_stream.core.results import Plan
from mlmc_stream.report.text import printable
from mlmc_stream.runtime.deadline import DEGRADED
from mlmc_stream.runtime.identity import identity
from mlmc_stream.runtime.journal import Journal, Past
from mlmc_stream.runtime.run import UNFINISHED, Run
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.state import unpack_state
from mlmc_stream.runtime.turns import Share
from mlmc_stream.runtime.watch import Watch
from mlmc_stream.service import limits
from mlmc_stream.service.catalogue import Catalogue, Task, admitted
from mlmc_stream.service.published import gauges_of, progress_of, published
from mlmc_stream.service.schemas import JobState, JobView
from mlmc_stream.service.store import Published, Record, Store
from mlmc_stream.service.timeliness import Timeliness

logger = logging.getLogger(__name__)


class Shared(NamedTuple):
    """What all the jobs have in common."""

    store: Store
    catalogue: Catalogue
    scheduler: Scheduler
    tasks: anyio.abc.TaskGroup


class ServedJob(Journal):
    keeps_state = True

    def __init__(self, shared: Shared, record: Record) -> None:
        self.record = record
        self.plan = record.plan
        self.gauges = gauges_of(json.loads(record.plan.body)["details"]) if record.plan else []
        self.run: Run | None = None
        self.failure: str | None = None
        """Why the newest data have no finished plan coming."""
        self.watch, self.timeliness = Watch(), Timeliness()
        self._shared = shared
        self._is_ready = False
        self._warning: str | None = None
        self._ending: limits.Refusal | None = None
        self._updates = 0
        self._loading = anyio.Lock()
        self._news = anyio.Event()
        if record.plan and record.plan.status != DEGRADED:
            self.watch.progress = progress_of(record.plan)
            if record.plan.version == record.version:
                self._count(record.plan)

    @property
    def version(self) -> int:
        return self.run.version if self.run else self.record.version

    @property
    def state(self) -> JobState:
        if self.failure is not None:
            return "failed"
        if not self._is_ready:
            return "starting"
        return "idle" if self._is_solved else "running"

    @property
    def _is_solved(self) -> bool:
        plan = self.plan
        return bool(plan and plan.version == self.version and plan.status not in UNFINISHED)

    def view(self) -> JobView:
        plan = self.plan
        return JobView(
            name=self.record.name,
            kind=self.record.document["kind"],
            state=self.state,
            ready=self._is_ready,
            version=self.version,
            plan_version=plan.version if plan else None,
            plan_status=plan.status if plan else None,
            plan_age=plan.age if plan else None,
            seed=self.record.seed,
            error=self.failure,
            warning=self._warning,
        )

    def start(self, task: Task) -> None:
        problem, options, deadline = task
        self.failure, self.watch.problem, self.timeliness.deadline = None, problem, deadline
        scheduler = self._shared.scheduler
        self.run = Run(scheduler, problem, options, self, self.watch.record, deadline=deadline)
        self._shared.tasks.start_soon(self._serve, self.run)

    async def restore(self) -> None:
        """Build a stored job's problem and go on where it was, unless that has been done."""
        async with self._loading:
            if self.run is None:
                try:
                    saved = await self._shared.store.changes_and_state(self.record.id)
                    rebuild = partial(self._rebuilt, *saved)
                    task, self.past = await self._shared.scheduler.compute(Share(), rebuild)
                except Exception as error:
                    self.record_failure(error)
                else:
                    if self._ending is None:
                        self.start(task)

    def _rebuilt(self, changes: Data, packed: bytes | None) -> tuple[Task, Past]:
        record = self.record
        task = self._shared.catalogue.build(record.document, changes, record.seed)
        self.watch.problem = task.problem
        self.watch.read_levels()
        state = unpack_state(packed) if packed else None
        if state and not state.is_for(identity(task.problem, task.options)):
            state = None
        if self.plan is None or self.plan.status == "diverged":
            return task, Past(record.version, state=state)
        plan, is_solved = json.loads(self.plan.body), self._is_solved and state is not None
        x = np.array(plan["x"], dtype=float)
        return task, Past(record.version, x, len(plan["outputs"]), is_solved, state)

    async def _serve(self, run: Run) -> None:
        try:
            await run.serve()
        except Exception as error:
            self.record_failure(error)

    async def loaded(self) -> Run:
        await self.restore()
        if self.run is None:
            message = f"The job cannot be loaded, so mend or replace it. {self.failure}"
            raise self._ending or limits.Refusal(HTTPStatus.CONFLICT, message)
        return self.run

    async def update(self, changes: Data) -> int:
        if self._updates >= limits.WAITING_UPDATES:
            raise limits.too_many("waiting updates of one job", limits.WAITING_UPDATES)
        self._updates += 1
        received = time.monotonic()
        try:
            version = await (await self.loaded()).update(**changes)
            self.timeliness.expect(version, received)
            return version
        except Error:
            if self._ending:
                raise self._ending from None
            raise
        except Exception as error:
            logger.exception("Job %s: an update raised an exception.", self.record.name)
            raise InputError(f"The update was refused: {_sentence(error)}") from error
        finally:
            self._updates -= 1

    def has_plan_for(self, version: int) -> bool:
        return self.plan is not None and self.plan.version >= version

    async def wait_for_plan(self, version: int, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while not (self.has_plan_for(version) or self._ending or self._is_hopeless(version)):
                await self._news.wait()

    def plan_for(self, version: int) -> Published:
        """The newest plan, if it is for this version of the data or a later one."""
        if self.plan and self.has_plan_for(version):
            return self.plan
        if self.failure is not None and version <= self.version:
            raise limits.Refusal(HTTPStatus.CONFLICT, f"The job has failed. {self.failure}")
        message = f"There is no plan for version {version} of the data yet."
        raise self._ending or limits.Refusal(HTTPStatus.REQUEST_TIMEOUT, message)

    def _is_hopeless(self, version: int) -> bool:
        will_carry_over = self.timeliness.deadline and self.version > self.past.version
        return self.failure is not None and version <= self.version and not will_carry_over

    async def events(self) -> AsyncIterator[Published | str]:
        """The newest plan and each failure, until the job ends. Nothing queues for a reader."""
        plan = failure = None
        while self._ending is None:
            if self.plan is not plan and self.plan:
                yield (plan := self.plan)
            elif self.failure is not failure:
                if (failure := self.failure) is not None:
                    yield failure
            else:
                await self._news.wait()

    def dismiss_readers(self, ending: limits.Refusal) -> None:
        self._ending = ending
        self._announce()

    async def close(self, seconds: float) -> None:
        if self.run:
            await self.run.close(seconds)

    async def record_update(self, version: int, changes: Data, problem: Problem) -> None:
        keys = admitted(problem).data.keys()
        if not await self._shared.store.update(self.record.id, version, changes, keys):
            raise limits.no_such_job(self.record.name)
        self.failure, self.watch.problem = None, problem

    async def record_plan(self, plan: Plan) -> None:
        newest = await anyio.to_thread.run_sync(self._prepared, plan)
        try:
            await self._shared.store.add_plan(self.record.id, newest)
            self._warning = None
        except limits.Refusal as error:
            self._warn(error)  # A plan that a restart would have to find again is still of use.
        self.plan = newest
        self._count(newest)
        self._is_ready |= plan.status != DEGRADED
        self._announce()

    async def record_state(self, state: bytes) -> None:
        try:
            await self._shared.store.set_state(self.record.id, state)
        except limits.Refusal as error:
            self._warn(error)

    def record_failure(self, error: Exception) -> None:
        self.failure = _sentence(error)
        trace = None if isinstance(error, Error) else error
        logger.error("Job %s failed: %s", self.record.name, printable(self.failure), exc_info=trace)
        self._announce()

    def record_ready(self) -> None:
        self._is_ready = True

    def _prepared(self, plan: Plan) -> Published:
        if plan.status not in UNFINISHED:
            self.watch.read_levels()  # No report will follow.
        self.gauges = gauges_of(plan.details)
        return published(plan)

    def _count(self, plan: Published) -> None:
        is_degraded = plan.status == DEGRADED
        self.timeliness.answer(plan.version, is_degraded)
        if not is_degraded:
            self.watch.record_status(plan.status)

    def _warn(self, error: Error) -> None:
        if self._warning is None:
            logger.warning("Job %s: %s", self.record.name, error)
        self._warning = f"The newest plan or checkpoint is not saved. {error}"

    def _announce(self) -> None:
        self._news.set()
        self._news = anyio.Event()


def _sentence(error: Exception) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return text.encode(errors="replace").decode()
