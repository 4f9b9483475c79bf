"""How many processors this process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus() -> int:
    """The processors in this process's affinity mask, cut to its control group's quota."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([visible or 1, *quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def quotas(membership: Path, mount: Path) -> Iterator[int]:
    """The quota, rounded up to whole processors, of each listed group and of those above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, names = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            # A group without a quota has no such file, or "max" or -1 in it.
            with suppress(OSError, ValueError):
                text = " ".join((root / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
