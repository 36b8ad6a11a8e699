"""mj.sqlite3: the sessions, what mj last wrote to each, and the history. It holds no values."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

lazy from sqlite_utils import Database

from mj.schema.diagnostics import Place, Rule, fault
lazy from mj.reconciler.migrations import migrations

FORMAT = 2
_START_AFRESH = "Move the file away and run `mj apply`: the staged homes are kept."


class HomeId(NamedTuple):
    """A session that changes harness gets a new home, and its old one is retired."""

    session: str
    kind: str


@dataclass(frozen=True)
class Applied:
    """What mj owns in a home, as keyed digests."""

    files: dict[str, str]
    # By settings file, then by key.
    keys: dict[str, dict[str, str]]
    # The source texts of settings files.
    texts: dict[str, str]
    environment: dict[str, str]
    had_home: bool


@dataclass(frozen=True)
class Recorded:
    id: HomeId
    profile: str
    target: str
    # False for a session made by `mj new`.
    declared: bool
    status: Literal["active", "closed", "retired"]
    # One record once an apply has settled. Until then, every state that the home may be in.
    applied: tuple[Applied, ...]
    settled: bool


@dataclass(frozen=True)
class Event:
    at: str
    command: str
    git_commit: str | None
    sessions: list[dict[str, Any]]


@dataclass(frozen=True)
class QuotaSample:
    identity: str
    profile_id: str
    harness: str
    sampled_at_epoch_seconds: int
    body: dict[str, Any]


class State:
    def __init__(self, path: Path) -> None:
        self.path = path
        # A record's id is the hash of its body, so it has to be parsed only once.
        self._parsed: dict[str, Any] = {}

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                yield database
        except sqlite3.Error as error:
            remedy = "Check the free space and the permissions."
            if not isinstance(error, sqlite3.OperationalError):
                remedy = _START_AFRESH
            cause = f"mj's database failed: {error}"
            raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(self.path)) from None

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """SQLite keeps no checksums, so damage inside a row shows only here."""
        try:
            yield
        except ValueError, TypeError, LookupError, RecursionError:
            cause = "mj's database holds a damaged row"
            raise fault(Rule.STATE_UNREADABLE, cause, _START_AFRESH, Place(self.path)) from None

    def _format(self, database: sqlite3.Connection) -> int:
        found: int = database.execute("pragma user_version").fetchone()[0]
        if found > FORMAT:
            cause = f"the state has format {found}, and this mj knows formats up to {FORMAT}"
            raise fault(Rule.STATE_UNREADABLE, cause, "Upgrade mj.", Place(self.path))
        return found

    def _exists(self) -> bool:
        """`Path.exists` would take a database that is out of reach for none at all."""
        try:
            self.path.stat()
        except FileNotFoundError, NotADirectoryError:
            return False
        except OSError as error:
            cause = f"mj's database cannot be reached: {error.strerror}"
            remedy = "Check the permissions and the links on the way to it."
            raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(self.path)) from None
        return True

    def _select(self, *queries: str, since_format: int = 1) -> list[list[Any]]:
        if self._exists():
            with self._open() as database:
                database.execute("begin")
                if self._format(database) >= since_format:
                    return [database.execute(query).fetchall() for query in queries]
        return [[] for _ in queries]

    def is_current(self) -> bool:
        return any(self._select("select 1", since_format=FORMAT))

    def migrate(self) -> None:
        if not self._exists():
            self.path.touch(0o600)
        with self._open() as database:
            if self._format(database) < FORMAT:
                migrations.apply(Database(database, execute_plugins=False))

    def config_path(self) -> str | None:
        (rows,) = self._select("select value from meta where key = 'config_path'")
        with self._decoding():
            return json.loads(rows[0][0]) if rows else None

    def set_config_path(self, path: str) -> None:
        if path != self.config_path():
            with self._open() as database:
                database.execute("replace into meta values ('config_path', ?)", [json.dumps(path)])

    def sessions(self) -> dict[HomeId, Recorded]:
        rows, stored = self._select(
            "select id, kind, profile, target, declared, status, records, settled from sessions",
            "select id, body from records",
        )
        known = self._parsed
        with self._decoding():
            parts = {name: known.get(name) or json.loads(body) for name, body in stored}
        self._parsed = parts

        @cache
        def applied(records: str) -> tuple[Applied, ...]:
            with self._decoding():
                first, *more = (
                    Applied(parts[files], **parts[rest]) for files, rest in json.loads(records)
                )
            return first, *more

        found = {}
        for session, kind, profile, target, declared, status, records, settled in rows:
            home = HomeId(session, kind)
            found[home] = Recorded(
                home, profile, target, bool(declared), status, applied(records), bool(settled)
            )
        return found

    def save(self, sessions: Iterable[Recorded], event: Event | None = None) -> None:
        """In one transaction. Sessions of one profile share their records."""
        bodies: dict[str, str] = {}
        file_lists: dict[int, str] = {}

        def store(part: object) -> str:
            body = json.dumps(part, separators=(",", ":"))
            bodies[name := hashlib.sha256(body.encode()).hexdigest()[:24]] = body
            return name

        def references(applied: Applied) -> list[str]:
            if id(applied.files) not in file_lists:
                file_lists[id(applied.files)] = store(applied.files)
            rest = {name: part for name, part in vars(applied).items() if name != "files"}
            return [file_lists[id(applied.files)], store(rest)]

        rows = [
            (*s.id, s.profile, s.target, s.declared, s.status, records, s.settled)
            for s in list(sessions)
            for records in [json.dumps([references(applied) for applied in s.applied])]
        ]
        if not rows and not event:
            return
        with self._open() as database:
            database.executemany("insert or ignore into records values (?, ?)", bodies.items())
            database.executemany("replace into sessions values (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            _drop_unused_records(database)
            if event:
                database.execute(
                    "insert into history (at, command, git_commit, sessions) values (?, ?, ?, ?)",
                    (event.at, event.command, event.git_commit, json.dumps(event.sessions)),
                )

    def forget(self, homes: Iterable[HomeId]) -> None:
        with self._open() as database:
            database.executemany("delete from sessions where id = ? and kind = ?", homes)
            _drop_unused_records(database)

    def add_child(self, child: str, parent: str) -> None:
        with self._open() as database:
            database.execute("replace into children values (?, ?)", (child, parent))

    def parents(self) -> dict[str, str]:
        """By child. It outlasts the child's home, as the child's usage does."""
        return dict(self._select("select id, parent from children", since_format=2)[0])

    def history(self) -> Iterator[Event]:
        """Newest first, and in batches: most readers want only the last few."""
        older = ""
        while rows := self._select(
            "select id, at, command, git_commit, sessions from history"
            f" {older} order by id desc limit 200"
        )[0]:
            older = f"where id < {rows[-1][0]:d}"
            for _, at, command, commit, body in rows:
                with self._decoding():
                    sessions = json.loads(body)
                yield Event(at, command, commit, sessions)

    def add_quota(self, samples: Iterable[QuotaSample]) -> None:
        rows = [vars(sample) | {"body": json.dumps(sample.body)} for sample in samples]
        with self._open() as database:
            database.executemany(
                "insert into quota_history values"
                " (null, :identity, :profile_id, :harness, :sampled_at_epoch_seconds, :body)",
                rows,
            )

    def quota_since(self, seconds: int) -> Iterator[QuotaSample]:
        """In the order of writing, and in batches: a year of them is large."""
        last = 0
        while rows := self._select(
            "select id, identity, profile_id, harness, sampled_at_epoch_seconds as at, body"
            f" from quota_history where id > {last:d} and at >= {seconds:d} order by id limit 2000",
            since_format=2,
        )[0]:
            last = rows[-1][0]
            for _, identity, profile, harness, at, body in rows:
                yield QuotaSample(identity, profile, harness, at, json.loads(body))


def _drop_unused_records(database: sqlite3.Connection) -> None:
    database.execute(
        "delete from records where id not in"
        " (select atom from sessions, json_tree(sessions.records) where atom is not null)"
    )
