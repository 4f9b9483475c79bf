"""Finds the files of a folder in the RTS-GMLC layout."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from mlmc_stream.apps.tables import Table, read_table
from mlmc_stream.core.arrays import Ints
from mlmc_stream.core.errors import InputError


class Folder:
    """Names are relative to `SourceData`, and their letter case does not count."""

    def __init__(self, path: Path) -> None:
        self.root = path.parent if path.name.casefold() == "sourcedata" else path
        if not self.has("."):
            problem = "has no SourceData folder" if self.root.exists() else "does not exist"
            raise InputError(
                f"The grid {path} {problem}: give a folder in the RTS-GMLC layout, "
                "a MATPOWER .m file or 'rts-gmlc', or leave the grid out for the demo."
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
        return read_table(self.find(name), columns, max_rows)


def bus_indices(table: Table, column: str, buses: dict[str, int]) -> Ints:
    return table.places(column, buses, "be a 'Bus ID' of bus.csv")


def _parts(name: str) -> list[str]:
    return posixpath.normpath(posixpath.join("SourceData", name.replace("\\", "/"))).split("/")
