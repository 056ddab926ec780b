"""Finished points on disk, so that the same call resumes where it was cut off."""

import dataclasses
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpubench.model.errors import GpubenchError
from gpubench.model.labels import to_json
from gpubench.model.readings import Readings
from gpubench.model.record import Point, Record
from gpubench.model.statistics import Estimate
from gpubench.model.status import Status

APPLICATION_ID = int.from_bytes(b"gpub")
# 1: `points` holds each Record as JSON, with its samples as little-endian float64.
# 2: a Record may have `readings`. A journal of version 1 needs only the new stamp.
FORMAT_VERSION = 2
SCHEMA = f"""
    BEGIN;
    CREATE TABLE points (key TEXT PRIMARY KEY, point TEXT, record TEXT, samples BLOB);
    CREATE TABLE sources (hash TEXT PRIMARY KEY, text TEXT);
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
SQLITE_SIGNATURE = b"SQLite format 3\0"
ESTIMATES = ("time", "span_time", "wall_time")
ADVICE = {
    sqlite3.SQLITE_BUSY: "Another run is using it: wait for that one, or use another file.",
    sqlite3.SQLITE_FULL: "Free some space and repeat the call; what it holds is kept.",
    sqlite3.SQLITE_NOTADB: "Give the path of a journal, or of a new file.",
    sqlite3.SQLITE_CORRUPT: "It is damaged: move it aside and start a new one.",
}


class Journal:
    """Held by one job at a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._sources: set[str] = set()
        with _reporting(self._path):
            self._db = sqlite3.connect(self._path, timeout=0.2, check_same_thread=False)
        try:
            with _reporting(self._path):
                self._claim()
        except GpubenchError:
            self._db.close()
            raise

    def _claim(self) -> None:
        db = self._db
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.executescript(SCHEMA)
        _check_format(db, self._path)
        # A commit then survives a killed process without waiting for the disk.
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        db.executescript(f"BEGIN EXCLUSIVE; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")

    def get(self, key: str) -> Record | None:
        with _reporting(self._path):
            query = "SELECT record, samples FROM points WHERE key = ?"
            row = self._db.execute(query, (key,)).fetchone()
        try:
            return _decoded(*row) if row else None
        except (ValueError, TypeError, KeyError):
            return None  # a torn record is measured again

    def put(self, key: str, point: Point, record: Record) -> None:
        where = {**point.config, **point.labels, "repeat": point.repeat}
        fields = {n: v for n, v in vars(record).items() if n not in ("samples", "source")}
        fields["readings"] = dataclasses.asdict(record.readings)
        if own := [m for m in point.workload.app.metrics if m.name in record.readings.values]:
            fields["readings"]["units"] = {metric.name: metric.units for metric in own}
        samples = np.asarray(record.samples, "<f8").tobytes()
        with _reporting(self._path), self._db:
            self._db.execute(
                "INSERT OR REPLACE INTO points VALUES (?, ?, ?, ?)",
                (key, to_json(where), json.dumps(fields), samples),
            )
            if record.source_hash not in self._sources:
                source = (record.source_hash, record.source)
                self._db.execute("INSERT OR IGNORE INTO sources VALUES (?, ?)", source)
        self._sources.add(record.source_hash)

    def close(self) -> None:
        self._db.close()


def is_journal(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE
    return False


def read_journal(path: str | os.PathLike[str]) -> list[tuple[dict[str, Any], Record]]:
    """Each point's parameters and labels with its record."""
    path = Path(path).expanduser()
    with _reporting(path), closing(sqlite3.connect(path, timeout=0.2)) as db:
        _check_format(db, path)
        rows = db.execute("SELECT point, record, samples FROM points").fetchall()
        sources = dict(db.execute("SELECT hash, text FROM sources"))
    try:
        entries = [(json.loads(point), _decoded(*stored)) for point, *stored in rows]
    except (ValueError, TypeError, KeyError) as error:
        raise GpubenchError(f"The journal {path} has a damaged record ({error!r}).") from error
    for _, record in entries:
        record.source = sources.get(record.source_hash, "")
    return sorted(entries, key=lambda entry: entry[1].measured_at)


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise GpubenchError(f"{path} is another program's database. Use a new file.")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise GpubenchError(
            f"{path} has journal format {version}, and this gpubench reads up to "
            f"{FORMAT_VERSION}. Upgrade gpubench."
        )


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        advice = ADVICE.get(
            error.sqlite_errorcode & 0xFF,
            "Check that its folder exists, can be written to and has room.",
        )
        raise GpubenchError(f"Cannot use the journal {path}: {error}. {advice}") from error


def _decoded(text: str, samples: bytes) -> Record:
    fields = json.loads(text)
    fields |= {name: Estimate(*fields[name]) for name in ESTIMATES}
    fields |= {"status": Status(fields["status"]), "samples": np.frombuffer(samples, "<f8")}
    return Record(**fields | {"readings": Readings(**fields.get("readings", {}))})
