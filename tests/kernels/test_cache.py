import importlib
import json
import os
import pkgutil
import subprocess
import sys
import time

import numba
import pytest

import mlmc_stream
from mlmc_stream.kernels import cache
from mlmc_stream.kernels.fingerprint import fingerprint

SOURCES = {
    "constants": "FACTOR = 2.0",
    "callee": """
import constants
from mlmc_stream.kernels.jit import inline

@inline
def scale(x):
    return x * constants.FACTOR
""",
    "caller": """
from callee import scale
from mlmc_stream.kernels.jit import kernel

@kernel
def answer(x):
    return scale(x) + 1
""",
}
SCRIPT = """
import json
from caller import answer
{}
print(json.dumps([answer(10.0), sum(answer.stats.cache_misses.values())]))
"""


class Project:
    """Three small modules, run in fresh processes. A run gives [answer, kernels compiled]."""

    def __init__(self, folder):
        self.source, self.cache = folder / "source", folder / "cache"
        self.source.mkdir()
        for name, text in SOURCES.items():
            (self.source / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        (self.source / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def run_together(self, count, after_import="", **environment):
        command = [sys.executable, "-B", "-c", SCRIPT.format(after_import)]
        environment = os.environ | {"MLMC_STREAM_CACHE": str(self.cache)} | environment
        processes = [
            subprocess.Popen(command, cwd=self.source, env=environment, stdout=subprocess.PIPE)
            for _ in range(count)
        ]
        return [json.loads(process.communicate(timeout=100)[0]) for process in processes]

    def run(self, after_import="", **environment):
        return self.run_together(1, after_import, **environment)[0]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def generated(source):
    """The kernel `f` of a source that has no file."""
    namespace = {"__name__": __name__}
    exec(PRELUDE + source, namespace)
    return namespace["f"]


PRELUDE = """
import math, numpy as np
from collections import namedtuple
from enum import IntEnum
from numba.extending import intrinsic, overload
from mlmc_stream.kernels.jit import inline, kernel, reduction
"""


def test_processes_that_start_together_compile_once_and_later_ones_never(project):
    assert sorted(project.run_together(3)) == [[21, 0], [21, 0], [21, 1]]
    project.edit("callee", "@inline", "# A comment changes no code.\n@inline")
    assert project.run() == [21, 0]


def test_edits_in_other_files_take_effect(project):
    assert project.run() == [21, 1]
    project.edit("callee", "x *", "x +")
    assert project.run() == [13, 1]
    project.edit("constants", "2.0", "5.0")
    assert project.run() == [16, 1]


def test_an_edit_between_import_and_first_call_does_not_spoil_the_entry(project):
    assert project.run("open('constants.py', 'w').write('FACTOR = 3.0')") == [21, 1]
    assert project.run() == [31, 1]


def test_another_processor_or_a_damaged_entry_compiles_again(project):
    assert project.run() == [21, 1]
    (entry,) = project.cache.glob("kernels/*.kernel")
    assert project.run(NUMBA_CPU_NAME="generic") == [21, 1]
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert project.run() == [21, 1]
    assert project.run() == [21, 0]


def test_a_read_only_cache_is_read_and_a_scripts_named_tuple_works(project):
    script = """
from collections import namedtuple
from mlmc_stream.kernels.jit import kernel
Point = namedtuple("Point", "x y")
@kernel
def first(point): return point.x
assert first(Point(1, 2)) == 1
"""
    assert project.run(script) == [21, 1]
    (project.cache / "kernels").chmod(0o555)
    assert project.run(script + "assert kernel(first.py_func)(Point(1.5, 2)) == 1.5") == [21, 0]
    (project.cache / "kernels").chmod(0o755)


def test_nothing_is_written_to_the_install_and_the_cache_is_optional(project):
    project.cache.write_text("A file stands where the folder should be.")
    project.source.chmod(0o555)
    untouched = "import numba; assert numba.config.CACHE_DIR == ''"
    assert project.run(untouched, NUMBA_CACHE_DIR="") == [21, 1]
    assert sorted(path.stem for path in project.source.iterdir()) == sorted(SOURCES)
    project.source.chmod(0o755)


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("@{}\ndef f(x): return x", "kernel", "reduction"),
        ("@kernel\ndef f(x): return math.{}(x)", "sin", "cos"),
        ("from math import {} as g\n@kernel\ndef f(x): return g(x)", "sin", "cos"),
        ("C = {}\n@kernel\ndef f(x): return C", "1", "1.0"),
        ("C = np.{}(1)\n@kernel\ndef f(x): return C", "int64", "uint64"),
        ("C = np.ones(5000); C[2500] = {}\n@kernel\ndef f(x): return C[x]", "2", "3"),
        ("C = (1, (2, {}))\n@kernel\ndef f(x): return C", "3", "4"),
        ("C = IntEnum('C', '{}')\n@kernel\ndef f(x): return C.a", "a b", "b a"),
        ("C = namedtuple('C', '{}')\n@kernel\ndef f(x): return C(1, 2).a", "a b", "b a"),
        ("@inline\ndef g(x={}): return x\n@kernel\ndef f(x): return g()", "1", "2"),
        ("C = {}\n@kernel\ndef f(x): return [C for _ in x]", "1", "2"),
        ("C = {}\n@kernel\ndef f(x): return f(x - 1) if x else C", "1", "2"),
        ("@intrinsic\ndef g(context): return {}\n@kernel\ndef f(x): return g()", "1", "2"),
        ("def g(): 0\noverload(g)(lambda: lambda: {})\n@kernel\ndef f(x): return g()", "1", "2"),
    ],
)
def test_the_fingerprint_follows_whatever_the_code_uses(template, one, other):
    first, again, changed = (fingerprint(generated(template.format(v))) for v in (one, one, other))
    assert first == again != changed


def test_the_fingerprint_follows_versions_and_the_fields_of_arguments(monkeypatch):
    f = generated("@kernel\ndef f(x): return x.a")
    arguments = [generated(f"f = namedtuple('C', '{fields}')(1, 2)") for fields in ("a b", "b a")]
    names = {fingerprint(f, numba.typeof(argument)) for argument in arguments} | {fingerprint(f)}
    monkeypatch.setattr(numba, "__version__", "0.0")
    assert len(names | {fingerprint(f)}) == 4


def test_generated_code_is_cached_but_closures_and_reassigned_constants_are_not(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MLMC_STREAM_CACHE", str(tmp_path))
    assert generated("def make(n): return kernel(lambda x: x + n)\nf = make(2)")(1) == 3
    assert not list(tmp_path.iterdir())
    source = "C = 1\n@kernel\ndef f(x): return x + C"
    first, second = generated(source), generated(source)
    assert first(1) == second(1) == 2
    assert second.stats.cache_hits
    first.py_func.__globals__["C"] = 2
    assert first(0.5) == 2.5
    assert len(list(tmp_path.glob("kernels/*.kernel"))) == 1


def test_a_file_system_without_locks_still_caches(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError("FileSystem does not appear to support flock")

    monkeypatch.setenv("MLMC_STREAM_CACHE", str(tmp_path))
    monkeypatch.setattr("filelock.FileLock", refuse)
    assert generated("@kernel\ndef f(x): return x + 4")(1) == 5
    assert len(list(tmp_path.glob("kernels/*.kernel"))) == 1


def test_every_kernel_of_the_package_can_be_cached():
    kernels = [
        value
        for module in pkgutil.walk_packages(mlmc_stream.__path__, "mlmc_stream.")
        if not module.name.endswith("__main__")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, cache.CachedDispatcher)
    ]
    assert len({fingerprint(kernel) for kernel in kernels}) == len(set(kernels)) > 0


def test_pruning_drops_idle_and_surplus_entries_and_nothing_else(tmp_path):
    days_idle = {f"{days:032x}.kernel": days for days in (0, 1, 2, 40)} | {"notes.txt": 99}
    for name, days in days_idle.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
    cache.prune(tmp_path)
    assert sorted(days_idle[path.name] for path in tmp_path.iterdir()) == [0, 1, 2, 99]
    cache.prune(tmp_path, max_bytes=250)
    assert sorted(days_idle[path.name] for path in tmp_path.iterdir()) == [0, 1, 99]
