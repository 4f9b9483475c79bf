import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder, with `models/plant.toml` and its module below it."""
    models = tmp_path / "models"
    models.mkdir()
    shutil.copy(Path(__file__).with_name("plant.py"), models)
    (models / "plant.toml").write_text('kind = "plant:build"\n[solve]\nseed = 1\nworkers = 0\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("plant", None)
