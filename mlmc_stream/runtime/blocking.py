"""Run a coroutine for a blocking caller, who may be inside an event loop or press Ctrl-C."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

import anyio

from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.results import Estimate, Interrupted, Plan

Result = TypeVar("Result", Estimate, Plan, Diagnosis)
Result_co = TypeVar("Result_co", covariant=True)

_WIND_UP_SECONDS = 3.0
_CANCEL_SECONDS = 2.0


class Call(Protocol[Result_co]):
    """A verb in progress."""

    def __call__(self) -> Awaitable[Result_co]: ...

    def interrupt(self) -> bool:
        """On the event loop: wind up soon. False if there is nothing to wind up."""
        ...

    def best_so_far(self) -> Result_co | None:
        """On any thread: the newest result, marked as interrupted."""
        ...


def block_on(call: Call[Result]) -> Result:
    """The result of the call, from an event loop on a thread of its own."""
    loop = _Loop(call)
    try:
        loop.thread.start()
        return loop.future.result()
    except KeyboardInterrupt:
        with suppress(KeyboardInterrupt):
            loop.soon(loop.interrupt)
            wait([loop.future], _WIND_UP_SECONDS)
        done = loop.future.done() and not loop.future.exception()
        raise Interrupted(loop.future.result() if done else call.best_so_far()) from None
    finally:
        loop.soon(loop.cancel)
        loop.thread.join(_CANCEL_SECONDS)


class _Loop(Generic[Result]):
    def __init__(self, call: Call[Result]) -> None:
        self.future: Future[Result] = Future()
        self.thread = threading.Thread(target=self._run, name="mlmc-stream", daemon=True)
        self._call: Call[Result] = call
        self._running: Future[tuple[asyncio.AbstractEventLoop, anyio.CancelScope]] = Future()

    def soon(self, action: Callable[[], None]) -> None:
        if not self.future.done():
            with suppress(RuntimeError, TimeoutError):  # The loop has closed, or never started.
                self._running.result(_CANCEL_SECONDS)[0].call_soon_threadsafe(action)

    def interrupt(self) -> None:
        if not self._call.interrupt():
            self.cancel()

    def cancel(self) -> None:
        self._running.result()[1].cancel()

    def _run(self) -> None:
        try:
            self.future.set_result(anyio.run(self._main))
        except BaseException as error:
            self.future.set_exception(error)

    async def _main(self) -> Result:
        with anyio.CancelScope() as scope:
            self._running.set_result((asyncio.get_running_loop(), scope))
            return await self._call()
        raise Interrupted(None)
