"""The service as a real process on loopback."""

import itertools
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from mlmc_stream.core.errors import Error
from mlmc_stream.service.client import Client
from tests.runtime.pools import alive
from tests.runtime.scraping import parse

KIND, MULTILEVEL = "tests.service.plants:valve", "tests.service.plants:cascade"
PATIENCE = 90
GRID = {"kind": "dispatch", "parameters": {"hours": 12}, "solve": {"work": 4000, "seed": 1}}


def document(solve=None, **parameters):
    return {"kind": KIND, "parameters": parameters, "solve": solve or {"work": 2e4, "seed": 1}}


def multilevel(solve=None, **parameters):
    solve = solve or {"work": 2e4, "seed": 1, "method": "descent"}
    return document(solve, **parameters) | {"kind": MULTILEVEL}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


class Service:
    """Its state, data and log lie in `folder`. It can be started again after it has ended."""

    def __init__(self, folder, *flags, workers=1):
        self.state, self.data, self.log = folder / "state", folder / "data", folder / "log"
        self.data.mkdir(exist_ok=True)
        self.command = [sys.executable, "-m", "mlmc_stream", "serve", "--port", "0"]
        self.command += ["--state", self.state, "--data-dir", self.data, "--allow", KIND]
        self.command += ["--allow", MULTILEVEL, *flags]
        self.command += [] if workers is None else ["--workers", str(workers)]
        environment = {key: os.environ[key] for key in os.environ.keys() - {"MLMC_STREAM_TOKEN"}}
        self.place = {"cwd": Path(__file__).parents[2], "env": environment}

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.place)
        try:
            self.url = eventually(self._address)[1]
        except BaseException:
            self.kill()
            raise
        self.token = (self.state / "token").read_text().strip()
        self.client = Client(self.url, self.token, timeout=PATIENCE)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False
        )
        return self

    def __exit__(self, *exception):
        self.kill()
        self.client.close()
        self.http.close()

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"Serving at (\S+)\n", self.log.read_text())

    def family(self):
        """Its workers, and the process that watches over each."""
        return psutil.Process(self.process.pid).children(recursive=True)

    def metrics(self):
        return parse(self.http.get("/metrics", headers={"Authorization": ""}).content)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def solved(self, name):
        """The last plan for the newest data."""
        eventually(lambda: self.client.job(name)["state"] in ("idle", "failed"))
        return self.client.plan(name, self.client.job(name)["version"])


class Kills:
    """Kills a service during updates, each of which holds its own version as a note."""

    names = ("a", "b", "c")

    def __init__(self, service):
        self.service = service
        self.acknowledged = dict.fromkeys(self.names, 0)
        self.published = dict.fromkeys(self.names, 0.0)

    def round(self, seconds):
        """Start, check that nothing was lost, and kill after this long."""
        with self.service as service, ThreadPoolExecutor() as threads:
            self.check()
            feeds = [threads.submit(self._feed, name) for name in self.names]
            time.sleep(seconds)
            family = service.family()
            service.kill()
            for feed in feeds:
                feed.result()
        eventually(lambda: not any(alive(member.pid) for member in family))

    def check(self):
        client = self.service.client
        for name in self.names:
            job = client.submit(name, document({"work": 2e4, "deadline": 0.05}))
            # The one update in flight may have been stored without its answer getting out.
            assert 0 <= job["version"] - self.acknowledged[name] <= 1
            assert client.data(name)["note"] == str(job["version"] or "")
            self.acknowledged[name] = job["version"]
            if self.published[name]:
                assert client.plan(name, wait=0)["published"] >= self.published[name]

    def _feed(self, name):
        client = self.service.client
        with suppress(Error):
            for version in itertools.count(self.acknowledged[name] + 1):
                assert client.update(name, note=str(version), target=version % 5) == version
                self.acknowledged[name] = version
                if version % 10 == 0:
                    self.published[name] = client.plan(name)["published"]
