"""Reads and writes logins: files, and the rows of OpenCode's `credential` table.

A session's database exists only once OpenCode has made it. Until then its rows wait beside it in
a file that `opencode auth import` reads.
"""

from __future__ import annotations

import errno
import json
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

from . import safe

Row = dict[str, Any]
_RESERVED_BYTES = 1 << 16
_WAITING = "mjolnir-credentials.json"


def read(root: str, path: str, row: str | None) -> bytes | None:
    if row is None:
        return safe.read(root, path)
    found = rows(root, path).get(row)
    return None if found is None else json.dumps(found).encode()


def write(root: str, path: str, row: str | None, data: bytes | None, *, durable: bool) -> None:
    """With no `data`, remove the login."""
    if row is not None:
        _write_row(root, path, row, None if data is None else json.loads(data))
    elif data is None:
        safe.unlink(root, path)
    else:
        safe.replace(root, path, data, durable=durable)


@contextmanager
def reserved(path: str) -> Iterator[Callable[[bytes], None]]:
    """Set disk space aside for a new login, so that storing it cannot fail for lack of room."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, safe.temporary_name(name))
    safe.unlink(folder, safe.temporary_name(name))
    stored = False

    def store(data: bytes) -> None:
        nonlocal stored
        os.lseek(descriptor, 0, os.SEEK_SET)
        safe.write_all(descriptor, data)
        stored = True
        os.ftruncate(descriptor, len(data))
        os.fsync(descriptor)
        os.rename(temporary, path)

    with safe.closing(os.open(temporary, safe.CREATE, 0o600)) as descriptor:
        try:
            safe.write_all(descriptor, b" " * _RESERVED_BYTES)
            os.fsync(descriptor)
            yield store
        finally:
            if not stored:
                os.unlink(temporary)


def rows(root: str, path: str) -> dict[str, Row]:
    """By id, oldest first, with exactly one of each integration active."""
    found = _waiting_rows(root, path)
    with _database(root, path, writing=False) as database:
        query = (
            "select id, integration_id, label, value, row_number() over"
            " (partition by integration_id order by coalesce(active, -1) desc, time_created desc,"
            " id desc) = 1"
            " from credential where integration_id is not null order by time_created, id"
        )
        for name, integration, label, value, active in database.execute(query) if database else ():
            row = {"id": name, "integrationID": integration, "label": label, "active": bool(active)}
            found[name] = {**row, "value": _loads(value)}
    return found


def migrations(root: str, path: str) -> list[str]:
    with _database(root, path, writing=False) as database:
        if database and _has_table(database, "migration"):
            return [name for (name,) in database.execute("select id from migration")]
    return []


def waiting_file(root: str, path: str) -> str | None:
    """The file of rows that are still to be imported, if there is one."""
    return f"{root}/{_beside(path)}" if _waiting_rows(root, path) else None


def absorb_waiting_rows(root: str, path: str) -> None:
    """Move the waiting rows into the database, if there is one by now."""
    current = rows(root, path)
    for name in _waiting_rows(root, path):
        _write_row(root, path, name, current[name])


def _beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), _WAITING)


def _loads(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return None


def _waiting_rows(root: str, path: str) -> dict[str, Row]:
    listed = _loads(safe.read(root, _beside(path)))
    usable = (row for row in listed if isinstance(row, dict)) if isinstance(listed, list) else ()
    return {str(row.get("id")): row for row in usable}


def _write_row(root: str, path: str, name: str, row: Row | None) -> None:
    before = _waiting_rows(root, path)
    waiting = {other: kept for other, kept in before.items() if other != name}
    with _database(root, path, writing=True) as database:
        if database:
            _store(database, name, row)
        elif row:
            waiting = {**before, name: row}
    if not waiting:
        safe.unlink(root, _beside(path))
    elif waiting != before:
        safe.replace(root, _beside(path), json.dumps(list(waiting.values()), indent=2).encode())


def _store(database: sqlite3.Connection, name: str, row: Row | None) -> None:
    if row is None:
        database.execute("delete from credential where id = ?", (name,))
        return
    values = {**row, "id": name, "value": json.dumps(row["value"]), "now": int(time.time() * 1000)}
    if row["active"]:
        others = "integration_id = :integrationID and id != :id and active"
        database.execute(f"update credential set active = 0 where {others}", values)
    database.execute(
        "insert into credential"
        " (id, integration_id, label, value, active, time_created, time_updated)"
        " values (:id, :integrationID, :label, :value, :active, :now, :now)"
        " on conflict (id) do update"
        " set label = :label, value = :value, active = :active, time_updated = :now",
        values,
    )


def _has_table(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("select 1 from sqlite_master where name = ?", (name,)).fetchone())


@contextmanager
def _database(root: str, path: str, *, writing: bool) -> Iterator[sqlite3.Connection | None]:
    """None if there is no database with a table of logins."""
    main, log = safe.lstat(root, path), safe.lstat(root, f"{path}-wal")
    if main is None:
        yield None
        return
    file = f"{root}/{path}"
    if not all(stat.S_ISREG(info.st_mode) for info in (main, log) if info):
        raise OSError(errno.EINVAL, "it is not a regular file", file)
    # With no log, nothing has the database open, and a plain reader would leave files beside it.
    idle = log is None and safe.lstat(root, f"{path}-journal") is None
    mode = "rw" if writing else "ro&immutable=1" if idle else "ro"
    try:
        address = f"file:{quote(os.fsencode(file))}?mode={mode}"
        with closing(sqlite3.connect(address, uri=True, timeout=5)) as database, database:
            yield database if _has_table(database, "credential") else None
    except sqlite3.Error as error:
        raise OSError(errno.EIO, f"the login database failed ({error})", file) from None
