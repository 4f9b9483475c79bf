"""Finds the files of a folder in the RTS-GMLC layout."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlmc_stream.apps.tables import Table, read_table
from mlmc_stream.core.arrays import Ints
from mlmc_stream.core.errors import InputError


class Folder:
    """Names are relative to `SourceData`, and their letter case does not count."""

    def __init__(self, path: Path) -> None:
        if path.suffix.casefold() == ".m":
            raise InputError(
                f"{path} is a MATPOWER file, but only folders in the RTS-GMLC layout are read."
            )
        self.root = path.parent if path.name.casefold() == "sourcedata" else path
        if not self.has("."):
            problem = "has no SourceData folder" if self.root.exists() else "does not exist"
            raise InputError(
                f"The grid {path} {problem}: give a folder in the RTS-GMLC layout, "
                "or 'rts-gmlc', or leave the grid out for the demo."
            )

    @staticmethod
    def holds(name: str) -> bool:
        """Whether a name stays inside the folder."""
        return _parts(name)[0] not in ("", "..")

    def find(self, name: str) -> Path:
        path = self.root
        try:
            for part in _parts(name):
                if path.is_dir() and not (path / part).exists():
                    names = sorted(entry.name for entry in path.iterdir())
                    part = next((n for n in names if n.casefold() == part.casefold()), part)
                path /= part
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        return path

    def has(self, name: str) -> bool:
        return self.find(name).exists()

    def table(self, name: str, columns: Iterable[str], max_rows: int) -> Table:
        table = read_table(self.find(name), columns)
        if len(table) > max_rows:
            raise InputError(f"{table.path} has {len(table)} rows, but the limit is {max_rows}.")
        return table


def bus_indices(table: Table, column: str, buses: dict[str, int]) -> Ints:
    indices = np.array([buses.get(label, -1) for label in table.labels(column)], dtype=np.int64)
    table.require(indices >= 0, column, "be a 'Bus ID' of bus.csv")
    return indices


def _parts(name: str) -> list[str]:
    return posixpath.normpath(posixpath.join("SourceData", name.replace("\\", "/"))).split("/")
