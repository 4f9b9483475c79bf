"""The calls to one Dask client. Each runs on that client's event loop, wherever that is."""

import asyncio
import itertools
import operator
import pkgutil
import secrets
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task
from distributed import Client, Future

from mlmc_stream.core.errors import InputError
from mlmc_stream.runtime.cluster.order import RELAY
from mlmc_stream.runtime.cluster.versions import own_versions

T = TypeVar("T")

_CONNECT_SECONDS = 5
_SCHEMES = ("", "tcp", "tls", "ws", "wss")


class Line:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop
        self._name = f"mlmc-{secrets.token_hex(16)}"
        self._numbers = itertools.count()
        self._unsent: list[tuple[Task, asyncio.Future[Future]]] = []

    @classmethod
    async def dial(cls, address: str) -> Self:
        """A line on a new client, which belongs to the running event loop."""
        refusal = f"Cannot reach the Dask scheduler at {address!r}"
        if not address or address.rpartition("://")[0] not in _SCHEMES:
            raise InputError(f"{refusal}: an address looks like tcp://HOST:8786.")
        client = Client(address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS)
        try:
            await client
        except (OSError, ValueError, TypeError, ImportError) as error:
            await client.close()
            # Dask puts the `repr` of its connector before the cause.
            reason = " ".join(str(error.__cause__ or error).rpartition(">: ")[2].split())
            raise InputError(f"{refusal}: {reason or 'it did not answer'}.") from None
        return cls(client)

    async def threads(self) -> dict[str, int]:
        """How many each worker has, by its address."""

        async def ask() -> dict[str, int]:
            return dict(await self.client.nthreads())

        return await self._there(ask())

    async def scatter(self, frame: bytes) -> Future:
        """Put a frame on one worker, from which the others can fetch it."""

        async def scatter() -> Future:
            return await self.client.scatter(frame, hash=False)

        return await self._there(scatter())

    async def relay(self, order: bytes) -> Any:
        """The answer of whichever worker has room first."""
        return await self._there(self._relay(order))

    async def relay_to(self, worker: str, order: bytes, frames: list[Future]) -> Any:
        """The answer of this worker, before its other tasks; or of another, if it has left."""

        async def relay() -> Any:
            task = self._task(f"load-{self._name}", order, *frames)
            where = {"workers": [worker], "allow_other_workers": True, "priority": 1}
            return await _result(self.client.get({task.key: task}, task.key, sync=False, **where))

        return await self._there(relay())

    async def _there(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._loop is asyncio.get_running_loop():
            return await coroutine
        try:
            running = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        except RuntimeError:
            coroutine.close()
            raise ConnectionError("The client has closed.") from None
        return await asyncio.wrap_future(running)

    def _task(self, group: str, order: bytes, *frames: Future) -> Task:
        # Looked up when it runs, so that a worker without the library fails the task and lives.
        function = Task(None, pkgutil.resolve_name, RELAY)
        arguments = function, DataNode(None, own_versions()), order, *frames
        # Dask holds such tasks back until a worker has room. It would pile others onto one worker.
        return Task((group, next(self._numbers)), operator.call, *arguments, _data_producer=True)

    async def _relay(self, order: bytes) -> Any:
        if not self._unsent:
            self._loop.call_soon(self._submit)
        submitted: asyncio.Future[Future] = self._loop.create_future()
        self._unsent.append((self._task(self._name, order), submitted))
        return await _result(await submitted)

    def _submit(self) -> None:
        """One graph for all that came in one turn of the loop: each graph is dear."""
        unsent, self._unsent = [entry for entry in self._unsent if not entry[1].done()], []
        if not unsent:
            return
        tasks = {task.key: task for task, _ in unsent}
        try:
            # A plain dictionary would be hashed, which takes longer than sending it.
            graph = HighLevelGraph.from_collections(self._name, tasks)
            futures = self.client.get(graph, list(tasks), sync=False, fifo_timeout=0)
        except Exception as error:
            for _, submitted in unsent:
                submitted.set_exception(error)
        else:
            for future, (_, submitted) in zip(futures, unsent, strict=True):
                submitted.set_result(future)


async def _result(future: Future) -> Any:
    try:
        return await future
    finally:
        future.release()
