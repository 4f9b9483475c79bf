import os

import pytest

from mlmc_stream.runtime import cpus

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000\n", "a/cpu.max": "5000 100000\n"}, [4, 1]),
        ("2:memory:/\n1:cpu,cpuacct:/host", {**V1, "cpu/cpu.cfs_quota_us": "300000\n"}, [3]),
        ("1:cpu:/", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_quotas_of_both_versions_of_control_groups(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpus.quotas(tmp_path / "membership", tmp_path)) == expected


@pytest.mark.parametrize(("quotas", "expected"), [([], 3), ([8, 2], 2)])
def test_the_tighter_of_affinity_and_quota_counts(monkeypatch, quotas, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 4, 5}, raising=False)
    monkeypatch.setattr(cpus, "quotas", lambda *paths: quotas)
    assert cpus.usable_cpus() == expected
