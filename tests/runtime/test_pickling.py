"""A worker runs the code that this process would run."""

import importlib
import os
import sys
import threading
from pathlib import Path

import cloudpickle
import numba
import pytest

from mlmc_stream.core.batch import Binding, Source
from mlmc_stream.core.errors import InputError
from mlmc_stream.runtime.own_modules import own_modules
from mlmc_stream.runtime.pool import ProcessPool
from tests.runtime.pools import bind, value_of


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes modules into a new folder on the import path, and imports the first afresh."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    written = set()
    # Some models take every module of the user along, and the other tests are many and large.
    for name in own_modules().keys() - {__name__, bind.__module__}:
        monkeypatch.delitem(sys.modules, name)

    def forget():
        for name in written:
            sys.modules.pop(name, None)

    def load(**texts):
        for name, text in texts.items():
            path = tmp_path / f"{name.replace('.', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            written.update((name, name.partition(".")[0]))
        forget()
        importlib.invalidate_caches()
        return importlib.import_module(next(iter(texts)))

    yield load
    forget()


async def in_new_pool(value, x=1):
    async with ProcessPool(1) as pool:
        return await value_of(pool, bind(value), x)


# Each model is x times own_settings.SCALE.
MODELS = {
    "attribute": "import own_settings\ndef value(x): return x * own_settings.SCALE",
    "function": "from own_settings import scale\ndef value(x): return x * scale()",
    "method": "from own_settings import Thing\ndef value(x): return x * Thing().scale()",
    "cached": "from own_settings import cached\ndef value(x): return x * cached()",
    "compiled": "from own_settings import compiled\ndef value(x): return x * compiled(2)",
    "ufunc": "from own_settings import ufunc\ndef value(x): return ufunc(x)",
    "jitable": "from own_settings import uses_jitable\ndef value(x): return x * uses_jitable()",
    "jitclass": "from own_settings import Box\ndef value(x): return Box(x).scaled()",
    "late": "def value(x):\n from own_settings import SCALE\n return x * SCALE",
    "by name": "import importlib\n"
    "def value(x): return x * importlib.import_module('own_' + 'settings').SCALE",
    "through a file": "def value(x):\n import own_unloaded\n return x * own_unloaded.SCALE",
}
SETTINGS = """
import dataclasses, functools, threading
import numba, numba.extending

SCALE = 2
unused_lock = threading.Lock()

def scale():
    return SCALE

@functools.cache
def cached(depth=2):
    return cached(depth - 1) if depth else SCALE

@numba.njit
def compiled(depth):
    if depth == 0:
        return SCALE
    return compiled(depth - 1)

@numba.vectorize
def ufunc(x):
    return x * SCALE

@numba.extending.register_jitable
def jitable():
    return SCALE

@numba.njit
def uses_jitable():
    return jitable()

@numba.experimental.jitclass([("x", numba.float64)])
class Box:
    def __init__(self, x):
        self.x = x

    def scaled(self):
        return self.x * SCALE

@dataclasses.dataclass
class Thing:
    one: int = 1

    def scale(self):
        return self.one * SCALE
"""


@pytest.mark.parametrize("way", MODELS)
async def test_a_changed_global_is_seen(load, way):
    model = load(
        own_model=MODELS[way], own_settings=SETTINGS, own_unloaded="from own_settings import SCALE"
    )
    settings = importlib.import_module("own_settings")
    assert await in_new_pool(model.value) == 2
    async with ProcessPool(1) as pool:
        bindings = []
        for scale in (3, 4, 3):
            settings.SCALE = scale
            bindings.append(bind(model.value))
            assert await value_of(pool, bindings[-1], 1) == scale
        assert [await value_of(pool, binding, 1) for binding in bindings] == [3, 4, 3]
    assert not cloudpickle.list_registry_pickle_by_value()


async def test_edited_files_and_modules_of_one_name(load):
    old = load(own_model="SCALE = 2\ndef value(x): return SCALE")
    assert await in_new_pool(old.value) == 2
    new = load(own_model="SCALE = 3\ndef value(x): return SCALE")
    Path(new.__file__).write_text("def value(x): return 40")
    assert await in_new_pool(lambda x: 10 * old.value(x) + new.value(x)) == 23
    assert await in_new_pool(importlib.reload(new).value) == 40


async def test_a_file_that_only_the_worker_imports_is_read_again(load):
    text = "def value(x):\n import own_unloaded\n return own_unloaded.SCALE"
    for scale in (2, 30):
        model = load(own_model=text, own_unloaded=f"SCALE = {scale}")
        assert await in_new_pool(model.value) == scale


async def test_a_package_with_relative_imports_and_shared_state(load):
    model = load(
        **{
            "own_package.model": "from . import state\n"
            "def value(x):\n from .state import read\n state.level = x\n return read()",
            "own_package.state": "import own_package\nlevel = 0\ndef read(): return level",
        }
    )
    assert await in_new_pool(model.value, 7) == 7


async def test_environment_and_folder_follow_each_source(tmp_path, monkeypatch):
    def value(x):
        return int(os.environ["OWN_TENS"]) * 10 + int(Path("units").read_text())

    async with ProcessPool(1) as pool:
        for digit in "12":
            (tmp_path / digit).mkdir()
            (tmp_path / digit / "units").write_text(digit)
            monkeypatch.chdir(tmp_path / digit)
            monkeypatch.setenv("OWN_TENS", digit)
            assert await value_of(pool, bind(value)) == int(digit * 2)


async def test_compiled_code_is_kept_for_new_data_and_new_pools():
    @numba.njit
    def double(x):
        return 2 * x

    def compiled_before(x, **data):
        before = len(double.signatures)
        double(x)
        return before

    model = bind(compiled_before).source.model
    async with ProcessPool(1) as pool:
        sources = [Source(model, {"version": version}) for version in range(3)]
        assert [await value_of(pool, Binding(source, {})) for source in sources] == [0, 1, 1]
    assert await in_new_pool(compiled_before) == 1


class FailsWhenUnpickled:
    def __reduce__(self):
        return int, ("seven",)


async def test_what_cannot_be_sent_is_named(load):
    lock, broken, settings = threading.Lock(), FailsWhenUnpickled(), load(own_settings=SETTINGS)
    model = load(own_model="import own_settings\ndef value(x): return own_settings.unused_lock")
    async with ProcessPool(1) as pool:
        for value, cause in [
            (lambda x: lock, "_thread.lock"),
            (model.value, "_thread.lock"),
            (lambda x: broken, "'seven'"),
        ]:
            binding = bind(value)
            with pytest.raises(InputError, match=f"{cause}.*workers=0"):
                await pool.prepare(binding.source)
            with pytest.raises(InputError, match=f"{cause}.*workers=0"):
                await value_of(pool, binding)
        assert await value_of(pool, bind(lambda x: settings.SCALE)) == 2
        assert pool.restarts == 0
