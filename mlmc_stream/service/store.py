"""The durable state: jobs, their data, their last plans and their checkpoints, in SQLite."""

import json
import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import anyio
import anyio.to_thread
import numpy as np
from filelock import FileLock, Timeout

from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Data
from mlmc_stream.service import limits

T = TypeVar("T")

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, document TEXT NOT NULL,
    seed INTEGER NOT NULL, version INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE data (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE, key TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (job, key)
);
CREATE TABLE plans (
    id INTEGER PRIMARY KEY, job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    version INTEGER NOT NULL, status TEXT NOT NULL, time REAL NOT NULL, body BLOB NOT NULL
);
CREATE INDEX plans_by_job ON plans (job, id);
CREATE TABLE states (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, state BLOB NOT NULL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PLANS = "SELECT version, status, time, body FROM plans WHERE job = ? ORDER BY id DESC"


class Published(NamedTuple):
    """A plan as JSON, and when it was published, in seconds since 1970."""

    version: int
    status: str
    time: float
    body: bytes

    @property
    def age(self) -> float:
        return max(time.time() - self.time, 0.0)


class Record(NamedTuple):
    """A job as stored."""

    id: int
    name: str
    document: dict[str, Any]
    seed: int
    version: int = 0
    plan: Published | None = None


class Store:
    """Owns a state folder. Each method is one transaction, on a thread."""

    def __init__(self, folder: Path) -> None:
        self._one_thread = anyio.CapacityLimiter(1)
        with ExitStack() as stack:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / "lock", timeout=0))
                self._database = sqlite3.connect(folder / "jobs.sqlite", check_same_thread=False)
                stack.callback(self._database.close)
                self._prepare(folder)
            except Timeout:
                raise InputError(f"Another server is using the state folder {folder}.") from None
            except (OSError, sqlite3.Error) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                raise InputError(f"Cannot use the state folder {folder}: {reason}.") from None
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def _prepare(self, folder: Path) -> None:
        (found,) = self._database.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise InputError(
                f"The state in {folder} has format {found}, but this version reads format {FORMAT}."
            )
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608; "
            "PRAGMA foreign_keys = ON;" + ("" if found else _SCHEMA)
        )

    async def jobs(self) -> list[Record]:
        def read(database: sqlite3.Connection) -> list[Record]:
            records = []
            for id, name, document, seed, version in database.execute("SELECT * FROM jobs"):
                row = database.execute(_PLANS, [id]).fetchone()
                plan = Published(*row) if row else None
                records.append(Record(id, name, json.loads(document), seed, version, plan))
            return records

        return await self._transact(read)

    async def changes_and_state(self, job: int) -> tuple[dict[str, Any], bytes | None]:
        """The newest value of each key that updates have named, and the checkpoint."""

        def read(database: sqlite3.Connection) -> tuple[dict[str, Any], bytes | None]:
            rows = database.execute("SELECT key, value FROM data WHERE job = ?", [job])
            changes = {key: json.loads(value) for key, value in rows}
            row = database.execute("SELECT state FROM states WHERE job = ?", [job]).fetchone()
            return changes, row[0] if row else None

        return await self._transact(read)

    async def plans(self, job: int) -> list[Published]:
        """Newest first."""
        rows = await self._transact(lambda database: database.execute(_PLANS, [job]).fetchall())
        return [Published(*row) for row in rows]

    async def create(self, name: str, document: dict[str, Any], seed: int) -> Record:
        """This replaces any job of that name."""

        def write(database: sqlite3.Connection) -> Record:
            database.execute("DELETE FROM jobs WHERE name = ?", [name])
            (id,) = database.execute(
                "INSERT INTO jobs (name, document, seed) VALUES (?, ?, ?) RETURNING id",
                [name, json.dumps(document), seed],
            ).fetchall()[0]
            return Record(id, name, document, seed)

        return await self._transact(write)

    async def remove(self, job: int) -> None:
        await self._transact(lambda base: base.execute("DELETE FROM jobs WHERE id = ?", [job]))

    async def update(self, job: int, version: int, changes: Data, keys: Collection[str]) -> bool:
        """`keys` are those that the problem has now. False if the job has been removed."""

        def write(database: sqlite3.Connection) -> bool:
            counted = database.execute("UPDATE jobs SET version = ? WHERE id = ?", [version, job])
            if counted.rowcount:
                rows = [(job, key, _as_json(value)) for key, value in changes.items()]
                database.executemany("REPLACE INTO data VALUES (?, ?, ?)", rows)
                stored = database.execute("SELECT job, key FROM data WHERE job = ?", [job])
                dropped = [row for row in stored if row[1] not in keys]
                database.executemany("DELETE FROM data WHERE job = ? AND key = ?", dropped)
            return bool(counted.rowcount)

        return await self._transact(write)

    async def add_plan(self, job: int, plan: Published) -> None:
        def write(database: sqlite3.Connection) -> None:
            database.execute(
                "INSERT INTO plans SELECT NULL, id, ?, ?, ?, ? FROM jobs WHERE id = ?", [*plan, job]
            )
            database.execute(
                "DELETE FROM plans WHERE id IN "
                "(SELECT id FROM plans WHERE job = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                [job, limits.PLANS_KEPT],
            )

        await self._transact(write, syncs=False)

    async def set_state(self, job: int, state: bytes) -> None:
        statement = "REPLACE INTO states SELECT id, ? FROM jobs WHERE id = ?"
        await self._transact(lambda base: base.execute(statement, [state, job]), syncs=False)

    async def _transact(self, action: Callable[[sqlite3.Connection], T], syncs: bool = True) -> T:
        """What is not synced survives the process, but perhaps not a power cut."""

        def transact() -> T:
            self._database.execute(f"PRAGMA synchronous = {'FULL' if syncs else 'NORMAL'}")
            with self._database:
                return action(self._database)

        try:
            return await anyio.to_thread.run_sync(transact, limiter=self._one_thread)
        except sqlite3.DatabaseError as error:
            message = f"The state folder cannot be used ({error}): check its disk for free space."
            raise limits.Refusal(HTTPStatus.INSUFFICIENT_STORAGE, message) from error


def _as_json(value: Any) -> str:
    """A problem's `complete_update` may have added NumPy's arrays and numbers."""

    def plain(item: object) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        raise InputError(f"The service cannot store a {type(item).__name__} among a job's data.")

    return json.dumps(value, default=plain)
