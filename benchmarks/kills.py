"""Kill the service at random moments during updates: `python -m benchmarks.kills`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.output import progress, table
from tests.service.running import Kills, Service


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        kills = Kills(Service(Path(folder), workers=2))
        # Some kills find the workers still starting, and others find them sampling.
        for seconds in np.random.default_rng(arguments.seed).uniform(0, 3, arguments.kills):
            progress(f"a kill after {seconds:.1f} s")
            kills.round(seconds)
        with kills.service:
            kills.check()
    updates = sum(kills.acknowledged.values())
    # A round fails the run if it loses an update or leaves a worker.
    header = ["Kills", "Updates acknowledged", "Updates lost", "Workers left behind"]
    table(header, [(arguments.kills, f"{updates:,}", 0, 0)])


if __name__ == "__main__":
    main()
