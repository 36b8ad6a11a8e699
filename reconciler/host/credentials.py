"""Reads and writes logins: files, and the rows of OpenCode's `credential` table.

A session's database exists only once OpenCode has made it. Until then its rows wait beside it in
a file that `opencode auth import` reads.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Optional

from . import safe
from .locks import harness_lock

if TYPE_CHECKING:
    import sqlite3

Row = dict[str, Any]
# A harness's locks, as (path, seconds until stale).
Locks = list[tuple[str, Optional[float]]]
# A login for a new home, as (path, row, content).
Seed = tuple[str, Optional[str], bytes]
_RESERVED_BYTES = 1 << 16
_QUERY_SECONDS = 10
_WAITING = "mjolnir-credentials.json"


def read(root: str, path: str, row: str | None) -> bytes | None:
    if row is None:
        return safe.read(root, path)
    found = rows(root, path).get(row)
    try:
        return None if found is None else json.dumps(found).encode()
    except RecursionError:
        return b""


def write(root: str, path: str, row: str | None, data: bytes | None, *, durable: bool) -> None:
    """With no `data`, remove the login."""
    if row is not None:
        _write_row(root, path, row, None if data is None else json.loads(data))
    elif data is None:
        safe.unlink(root, path)
    else:
        safe.replace(root, path, data, durable=durable)


def inspect(home: str, path: str, row: str | None) -> tuple[bytes | None, float, int] | None:
    """A copy's content, its age by this host's clock, and its mode. None if the home is gone."""
    info, raw = safe.lstat(home, path), read(home, path, row)
    if info is None:
        return (raw, time.time(), 0) if os.path.isdir(home) else None
    return raw, time.time() - info.st_mtime, info.st_mode


def read_account(home: str, path: str, login: str) -> tuple[bytes | None, bool]:
    """The file that names a login's account, and whether the login was written after it."""
    raw, naming, info = safe.read(home, path), safe.lstat(home, path), safe.lstat(home, login)
    return raw, not naming or bool(info and naming.st_mtime < info.st_mtime)


def update(
    home: str,
    path: str,
    row: str | None,
    change: tuple[bytes | None, bytes | None] | None,
    locks: Locks,
    wait: float,
) -> bool:
    """Make the `change`, (from, to), to a copy. False if it holds something else by now."""
    if change:
        with locked(home, locks, wait):
            if read(home, path, row) != change[0]:
                return False
            write_copy(home, path, row, change[1])
    # What a killed write left holds a login too.
    folder, name = os.path.split(path)
    safe.unlink(home, os.path.join(folder, safe.temporary_name(name)))
    return True


def write_copy(home: str, path: str, row: str | None, data: bytes | None) -> None:
    # A copy that a power cut damages is repaired from the home, so it needs no flush.
    write(home, path, row, data, durable=False)


@contextmanager
def locked(home: str, locks: Locks, wait: float) -> Iterator[None]:
    with ExitStack() as held:
        for path, stale_after in locks:
            held.enter_context(harness_lock(home, path, stale_after, wait))
        yield


@contextmanager
def all_locked(homes: list[tuple[str, Locks]], wait: float) -> Iterator[None]:
    _allow_many_open_files()
    with ExitStack() as held:
        for home, locks in homes:
            try:
                held.enter_context(locked(home, locks, wait))
            except OSError as error:
                # One session whose lock is unusable must not let the login lapse for all.
                if error.errno in (errno.EBUSY, errno.EMFILE, errno.ENFILE):
                    raise
        yield


def _allow_many_open_files() -> None:
    """A session's locks take up to four descriptors, and the usual limit is 256 or 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Some versions of macOS refuse the larger one, whatever the hard limit says.
    for wanted in (10_240, 65_536):
        if 0 <= soft < (allowed := wanted if hard < 0 else min(wanted, hard)):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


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
            "select cast(id as text), cast(integration_id as text), cast(label as text), value,"
            " row_number() over"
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
    except (TypeError, ValueError, RecursionError):
        return None


def _waiting_rows(root: str, path: str) -> dict[str, Row]:
    listed = _loads(safe.read(root, _beside(path)))
    return {
        str(row.get("id")): {"label": None, "active": True, "value": None, **row}
        for row in (listed if isinstance(listed, list) else ())
        if isinstance(row, dict) and isinstance(row.get("integrationID"), str)
    }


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
    main, log, journal = (safe.lstat(root, path + suffix) for suffix in ("", "-wal", "-journal"))
    if main is None:
        yield None
        return
    import sqlite3
    from urllib.parse import quote

    file = f"{root}/{path}"
    if not all(stat.S_ISREG(info.st_mode) for info in (main, log, journal) if info):
        raise OSError(errno.EINVAL, "it is not a regular file", file)
    # With no log, nothing has the database open, and a plain reader would leave files beside it.
    idle = log is None and journal is None
    mode = "rw" if writing else "ro&immutable=1" if idle else "ro"
    try:
        address = f"file:{quote(os.fsencode(file))}?mode={mode}"
        with closing(sqlite3.connect(address, uri=True, timeout=5)) as database, database:
            # An agent can write the database, and give it a view or a trigger that never ends.
            deadline = time.monotonic() + _QUERY_SECONDS
            database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            database.text_factory = _decoded
            yield database if _has_table(database, "credential") else None
    except (sqlite3.Error, UnicodeError, OverflowError) as error:
        # SQLite's own text can quote a value.
        why = getattr(error, "sqlite_errorname", type(error).__name__)
        raise OSError(errno.EIO, f"the login database failed ({why})", file) from None


def _decoded(raw: bytes) -> str:
    """Nothing for text that is not UTF-8, so that one damaged row does not hide the others."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return ""
