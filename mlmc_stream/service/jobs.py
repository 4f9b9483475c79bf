"""The service's jobs by name."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

import anyio

from mlmc_stream.core.options import Workers
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.turns import Share
from mlmc_stream.service import limits
from mlmc_stream.service.catalogue import Catalogue
from mlmc_stream.service.job import ServedJob, Shared
from mlmc_stream.service.store import Store

logger = logging.getLogger(__name__)

_REMOVE_SECONDS, _DRAIN_SECONDS = 0.5, 5.0


class Jobs:
    def __init__(self, shared: Shared, most: int) -> None:
        self.shared = shared
        self._most = most
        self._jobs: dict[str, ServedJob] = {}
        self._changing = anyio.Lock()
        self._building = self._streams = 0
        self._draining: limits.Refusal | None = None

    def __iter__(self) -> Iterator[ServedJob]:
        return iter([self._jobs[name] for name in sorted(self._jobs)])

    def __getitem__(self, name: str) -> ServedJob:
        if name not in self._jobs:
            raise limits.no_such_job(name)
        return self._jobs[name]

    @property
    def is_ready(self) -> bool:
        """Whether every stored job has been loaded, or has failed to."""
        return not self._draining and all(job.run or job.failure for job in self._jobs.values())

    async def restore(self) -> None:
        for record in await self.shared.store.jobs():
            job = self._jobs[record.name] = ServedJob(self.shared, record)
            self.shared.tasks.start_soon(job.restore)
        logger.info("Stored jobs: %d.", len(self._jobs))

    async def create(self, name: str, document: dict[str, Any], replace: bool) -> bool:
        """False if that very job exists. One that it replaces runs until the new one is built."""
        if self._exists(name, document, replace):
            return False
        self._check_room(name, self._building)
        self._building += 1
        try:
            build = partial(self.shared.catalogue.build, document, {})
            task = await self.shared.scheduler.compute(Share(), build)
        finally:
            self._building -= 1
        async with self._changing:
            if self._exists(name, document, replace):
                return False
            self._check_room(name, 0)
            with anyio.CancelScope(shield=True):
                record = await self.shared.store.create(name, document, task.options.seed)
                if old := self._jobs.get(name):
                    await self._end(old, HTTPStatus.CONFLICT, "replaced")
                job = self._jobs[name] = ServedJob(self.shared, record)
                job.start(task)
                logger.info("Job %s was created, of the kind %s.", name, document["kind"])
        return True

    async def remove(self, name: str) -> None:
        async with self._changing:
            job = self[name]
            with anyio.CancelScope(shield=True):
                await self.shared.store.remove(job.record.id)
                del self._jobs[name]
                await self._end(job, HTTPStatus.NOT_FOUND, "removed")

    @contextmanager
    def stream_slot(self) -> Iterator[None]:
        if self._streams >= limits.STREAMS:
            raise limits.too_many("event streams and waiting requests", limits.STREAMS)
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    def drain(self) -> None:
        """Let go of everyone who waits for a plan."""
        self._draining = limits.Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The service is stopping.")
        for job in self:
            job.dismiss_readers(self._draining)

    async def close(self) -> None:
        self.drain()
        async with anyio.create_task_group() as closing:
            for job in self:
                closing.start_soon(job.close, _DRAIN_SECONDS)

    def _exists(self, name: str, document: dict[str, Any], replace: bool) -> bool:
        if name not in self._jobs:
            return False
        is_same = self._jobs[name].record.document == document
        if not (is_same or replace):
            message = f"The job {name!r} exists with another document: replace or remove it."
            raise limits.Refusal(HTTPStatus.CONFLICT, message)
        return is_same

    def _check_room(self, name: str, others: int) -> None:
        if len(self._jobs) + others - (name in self._jobs) >= self._most:
            raise limits.too_many("jobs", self._most)

    async def _end(self, job: ServedJob, status: HTTPStatus, how: str) -> None:
        job.dismiss_readers(limits.Refusal(status, f"The job {job.record.name!r} was {how}."))
        await job.close(_REMOVE_SECONDS)
        logger.info("Job %s was %s.", job.record.name, how)


@asynccontextmanager
async def open_jobs(
    store: Store, catalogue: Catalogue, workers: Workers, most: int = limits.JOBS
) -> AsyncIterator[Jobs]:
    """Run the stored jobs, and new ones, on one scheduler. On leaving, each saves its state."""
    async with Scheduler(workers, is_shared=True) as scheduler, anyio.create_task_group() as tasks:
        jobs = Jobs(Shared(store, catalogue, scheduler, tasks), most)
        await jobs.restore()
        yield jobs
        await jobs.close()
        tasks.cancel_scope.cancel()
