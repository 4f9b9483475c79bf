"""Run a solve for a blocking caller, who may be inside an event loop or press Ctrl-C."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Generic

import anyio

from mlmc_stream.core.errors import InputError
from mlmc_stream.core.results import Interrupted
from mlmc_stream.runtime.guard import guarded
from mlmc_stream.runtime.job import Result
from mlmc_stream.runtime.reports import Observer
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.solve import Solve
from mlmc_stream.runtime.turns import Share

_WIND_UP_SECONDS = 3.0
_CANCEL_SECONDS = 1.5


def block_on(
    solve: Solve[Result], on_progress: Observer, conclude: Callable[[Result], Result] | None = None
) -> Result:
    """The last result, from a thread of its own. `conclude` puts it in the caller's terms."""
    if getattr(solve.options.workers, "asynchronous", False):
        raise InputError(
            "A blocking verb would stop the event loop of this asynchronous Dask client: "
            "use ms.stream, asyncio.to_thread or a synchronous client."
        )
    call = _Call(solve, on_progress, conclude)
    try:
        call.thread.start()
        return call.future.result()
    except KeyboardInterrupt:
        with suppress(KeyboardInterrupt):
            if solve.interrupt():
                wait([call.future], _WIND_UP_SECONDS)
        done = call.future.done() and not call.future.exception()
        raise Interrupted(call.future.result() if done else call.best_so_far()) from None
    finally:
        if not call.future.done():
            call.cancel()
            wait([call.future], _CANCEL_SECONDS)


class _Call(Generic[Result]):
    """An event loop takes longer to start than a small job to run, so it is started at need."""

    def __init__(
        self,
        solve: Solve[Result],
        on_progress: Observer,
        conclude: Callable[[Result], Result] | None,
    ) -> None:
        self.future: Future[Result] = Future()
        self.thread = threading.Thread(target=self._run, name="mlmc-stream", daemon=True)
        self._solve: Solve[Result] = solve
        self._on_progress = on_progress
        self._conclude: Callable[[Result], Result] | None = conclude
        self._is_cancelled = False
        self._cancel_loop: Callable[[], object] | None = None

    def cancel(self) -> None:
        self._is_cancelled = True
        if job := self._solve.job:
            job.halt()
        if self._cancel_loop:
            with suppress(RuntimeError):  # The loop has closed.
                self._cancel_loop()

    def best_so_far(self) -> Result | None:
        if (job := self._solve.job) is None or (result := job.method.result) is None:
            return None
        message = "Interrupted: this is the last full result."
        return self._concluded(replace(result, status="interrupted", message=message))

    def _concluded(self, result: Result) -> Result:
        return self._conclude(result) if self._conclude else result

    def _run(self) -> None:
        try:
            self._answer(guarded(self._run_alone))
            if not (self.future.done() or self._is_cancelled):
                self._answer(anyio.run(self._run_on_scheduler))
            if not self.future.done():
                raise Interrupted(None)
        except BaseException as error:
            if not self.future.done():
                self.future.set_exception(error)

    def _answer(self, result: Result | None) -> None:
        if result is not None and not self.future.done():
            self.future.set_result(result)

    def _run_alone(self) -> Result | None:
        self._solve.run_alone(self._on_progress, lambda: self._is_cancelled)
        return self._last_result()

    def _last_result(self) -> Result | None:
        job = self._solve.job
        if self._is_cancelled or not (job and job.is_finished and job.method.result):
            return None
        return self._concluded(job.method.result)

    async def _run_on_scheduler(self) -> Result | None:
        result = None
        with anyio.CancelScope() as scope:
            loop = asyncio.get_running_loop()
            self._cancel_loop = partial(loop.call_soon_threadsafe, scope.cancel)
            if not self._is_cancelled:
                async with Scheduler(self._solve.options.workers, takes_updates=False) as scheduler:
                    await self._solve.run(scheduler, Share(), None, self._on_progress)
                    result = await scheduler.compute(Share(), self._last_result)
                    if not self._solve.is_remote:
                        self._answer(result)  # Recruits may still be loading the model.
        return result
