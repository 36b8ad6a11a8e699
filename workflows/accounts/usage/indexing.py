"""Brings the index up to date, reading only what is new in each record."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mj.reconciler import transcripts
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId, Recorded
from mj.renderers.harnesses.records import records_for
from mj.schema.diagnostics import Diagnostic, Place, Rule
from mj.workflows.accounts.usage import index
from mj.workflows.accounts.usage.reading import Home, Reading
from mj.workflows.accounts.usage.settling import settle
lazy from mj.workflows.accounts.usage.workers import in_order

_COMMIT_SECONDS = 2
# Opening a file takes as long as reading so many bytes.
_OPENING = 20_000
_WORTH_WORKERS = 8_000_000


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
    homes = [
        Home(row, project.home(row.id), layout)
        for row in rows
        if (layout := records_for(row.id.kind))
    ]
    changed = [reading for home in homes for reading in _changed(database, project, home)]
    # A copy is younger than its original, so the session that made a request sees it first.
    changed.sort(key=lambda reading: reading.stamp[3] if reading.stamp else 0)
    committed = time.monotonic()
    for done, batches in enumerate(_read(changed)):
        on_progress(done, len(changed))
        for batch in batches:
            for statement, values in batch.items():
                database.executemany(statement, values)
        if time.monotonic() - committed > _COMMIT_SECONDS:
            database.commit()
            committed = time.monotonic()
    settle(database)
    database.commit()
    return {home.row.id: warning for home in homes if (warning := _warning(database, home))}


def _changed(database: sqlite3.Connection, project: Project, home: Home) -> list[Reading]:
    found = transcripts.find(home.path, home.layout)
    query = "select path, stamp from files where session = ? and kind = ?"
    known = {os.fsdecode(path): stamp for path, stamp in database.execute(query, home.row.id)}
    file = "(session, kind, path) = (?, ?, ?)"
    database.executemany(
        f"delete from files where {file}",
        [(*home.row.id, os.fsencode(path)) for path in known.keys() - found.keys()],
    )
    if not (paths := [path for path, stamp in found.items() if known.get(path) != str(stamp)]):
        return []
    setup = home.setup(project)
    readings = {path: Reading(home, setup, path, found[path]) for path in paths}
    query = f"select progress, problem, line from files where {file}"
    for path in readings.keys() & known.keys():
        kept = database.execute(query, (*home.row.id, os.fsencode(path)))
        readings[path].resume(*kept.fetchone())
    return list(readings.values())


def _read(readings: list[Reading]) -> Iterator[Iterator[index.Batch]]:
    files = [one for one in readings if not one.is_database]
    if (
        sum(one.stamp[1] - one.bookmark.offset + _OPENING for one in files if one.stamp)
        > _WORTH_WORKERS
    ):
        yield from in_order(Reading.batches, files)
    else:
        yield from map(Reading.batches, files)
    # SQLite must not be used across a fork.
    yield from (one.batches() for one in readings if one.is_database)


def _warning(database: sqlite3.Connection, home: Home) -> Diagnostic | None:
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
