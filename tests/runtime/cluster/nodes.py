"""A real Dask cluster on loopback, with a process for each node."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from distributed import Client

_NODE = Path(__file__).with_name("node.py")


class Nodes(ExitStack):
    def __enter__(self):
        self.scheduler = self._start()
        self.address = self.scheduler.stdout.readline().strip()
        assert self.address.startswith("tcp://127.0.0.1:")
        self.client = self.enter_context(Client(self.address, set_as_default=False))
        return self

    def add_workers(self, count=1, threads=1, **environment):
        """Processes of workers, once these have joined."""
        workers = [self._start(self.address, str(threads), **environment) for _ in range(count)]
        for worker in workers:
            worker.address = worker.stdout.readline().strip()
            assert worker.address.startswith("tcp://127.0.0.1:")
        return workers

    def _start(self, *arguments, **environment):
        process = subprocess.Popen(
            [sys.executable, "-P", _NODE, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"DASK_LOGGING__DISTRIBUTED": "warning"} | environment,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process
