"""Brings the index up to date, reading only what is new in each record."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic_core import from_json

from mj.reconciler import transcripts
from mj.reconciler.host import records, safe
from mj.reconciler.host.records import Stamp
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId, Recorded
from mj.reconciler.transcripts import Bookmark
from mj.renderers.harnesses.records import records_for
from mj.renderers.harnesses.records.base import MALFORMED, Finding, Records, Setup
from mj.schema import documents
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule
from mj.schema.values import Table
from mj.workflows.accounts.usage import index
from mj.workflows.accounts.usage.settling import settle

_COMMIT_SECONDS = 2
_MALFORMED = "is not a record that mj understands"
_TOO_LONG = f"is longer than {records.MAX_LINE >> 20} MiB"


@dataclass
class _Home:
    project: Project
    row: Recorded
    layout: Records

    @property
    def path(self) -> str:
        return self.project.home(self.row.id)

    @cached_property
    def setup(self) -> Setup:
        settings: Table = {}
        if self.layout.settings_file:
            name, syntax = self.layout.settings_file
            with suppress(Fault, OSError):
                raw = safe.read(self.path, name) or b""
                settings = documents.parse(raw, syntax, Path(name)).value
        profile = self.project.config.profiles.get(self.row.profile)
        return Setup(settings, profile.environment if profile else {})


@dataclass
class _Reading:
    """One file, and what is kept of it from one run to the next."""

    home: _Home
    path: str
    bookmark: Bookmark = field(default_factory=Bookmark)
    memory: Table = field(default_factory=dict)
    # The first thing that could not be read, and its line.
    problem: str | None = None
    line: int | None = None

    def findings(self) -> Iterator[Finding]:
        return self._rows() if self.path == self.home.layout.database else self._lines()

    def _rows(self) -> Iterator[Finding]:
        home = self.home
        if self.problem:
            self.memory, self.problem = {}, None
        for row in records.rows(home.path, self.path, home.layout.usage_queries(self.memory)):
            try:
                yield from home.layout.usage(row, self.memory, home.setup)
            except MALFORMED:
                self.problem = f"a row {_MALFORMED}"

    def _lines(self) -> Iterator[Finding]:
        layout, setup = self.home.layout, self.home.setup
        with records.open_file(self.home.path, self.path) as file:
            if not self.bookmark.holds(file):
                self.bookmark, self.memory, self.problem, self.line = Bookmark(), {}, None, None
            for line, ended in self.bookmark.read_on(file, self.path):
                if not any(map(line.__contains__, layout.usage_words)):
                    continue
                # A line that has not ended is read again next time.
                memory = self.memory if ended else dict(self.memory)
                try:
                    yield from layout.usage(_parse(line), memory, setup)
                except MALFORMED:
                    if ended and not self.problem:
                        why = _MALFORMED if line.endswith(b"\n") else _TOO_LONG
                        self.problem, self.line = f"a line {why}", self.bookmark.line


def _parse(line: bytes) -> Table:
    try:
        record: Table = from_json(line, cache_strings="keys")
    except ValueError:  # It is the faster, but takes no byte-order mark or broken character.
        record = json.loads(line.decode("utf-8-sig", errors="replace"))
    return record


def remember(project: Project, rows: Iterable[Recorded]) -> list[Diagnostic]:
    """Index these homes, so that their usage outlives them."""
    if not (wanted := {row.id for row in rows if records_for(row.id.kind)}):
        return []
    # With their like, since one of those may be where a copied conversation was held.
    kinds = {home.kind for home in wanted}
    alike = [row for row in project.local_homes() if row.id.kind in kinds]
    with index.opened(project) as database:
        warnings = update(database, project, alike)
    return [warning for home, warning in warnings.items() if home in wanted]


def update(
    database: sqlite3.Connection,
    project: Project,
    rows: list[Recorded],
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[HomeId, Diagnostic]:
    """Returns a warning for each home in which something could not be read."""
    homes = [_Home(project, row, layout) for row in rows if (layout := records_for(row.id.kind))]
    changed = [(home, *file) for home in homes for file in _changed(database, home)]
    # A copy is younger than its original, so the session that made a request sees it first.
    changed.sort(key=lambda file: file[2][3] if file[2] else 0)
    committed = time.monotonic()
    for done, (home, path, stamp) in enumerate(changed):
        on_progress(done, len(changed))
        _read(database, home, path, stamp)
        if time.monotonic() - committed > _COMMIT_SECONDS:
            database.commit()
            committed = time.monotonic()
    settle(database)
    database.commit()
    return {home.row.id: warning for home in homes if (warning := _warning(database, home))}


def _changed(database: sqlite3.Connection, home: _Home) -> list[tuple[str, Stamp | None]]:
    found = transcripts.find(home.path, home.layout)
    query = "select path, stamp from files where session = ? and kind = ?"
    known = {os.fsdecode(path): stamp for path, stamp in database.execute(query, home.row.id)}
    database.executemany(
        "delete from files where session = ? and kind = ? and path = ?",
        [(*home.row.id, os.fsencode(path)) for path in known.keys() - found.keys()],
    )
    return [(path, stamp) for path, stamp in found.items() if known.get(path) != str(stamp)]


def _read(database: sqlite3.Connection, home: _Home, path: str, stamp: Stamp | None) -> None:
    file, reading = (*home.row.id, os.fsencode(path)), _Reading(home, path)
    query = "select progress, problem, line from files where (session, kind, path) = (?, ?, ?)"
    for progress, problem, line in database.execute(query, file).fetchall():
        inode, bookmark, memory = json.loads(progress)
        if stamp and inode == stamp[0]:
            reading = _Reading(home, path, Bookmark(**bookmark), memory, problem, line)
    if stamp is None:
        reading.problem = "a folder cannot be listed"
    else:
        try:
            with safe.if_there():
                index.store(database, home.row, reading.findings(), stamp[2] / 1e9)
        except OSError as error:
            # A database's own error can quote what it holds.
            reason = "" if path == home.layout.database else f" ({error.strerror})"
            reading, stamp = _Reading(home, path, problem=f"a file cannot be read{reason}"), None
    progress = json.dumps([stamp and stamp[0], vars(reading.bookmark), reading.memory])
    database.execute(
        "replace into files values (?, ?, ?, ?, ?, ?, ?)",
        (*file, stamp and str(stamp), progress, reading.problem, reading.line),
    )


def _warning(database: sqlite3.Connection, home: _Home) -> Diagnostic | None:
    query = (
        "select min(path), problem, line, count(*) from files"
        " where session = ? and kind = ? and problem is not null"
    )
    path, problem, line, count = database.execute(query, home.row.id).fetchone()
    if not count:
        return None
    cause = f"the usage of `{home.row.id.session}` may be too low, because {problem}"
    cause += f"; {count:,} files have such faults" if count > 1 else ""
    remedy = "Everything else is counted. Repair or remove it to end this warning."
    place = Place(Path(home.path, os.fsdecode(path)), line)
    return Diagnostic(Rule.RECORD_SKIPPED, cause, remedy, place, home.row.profile)
