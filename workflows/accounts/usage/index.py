"""usage.sqlite3: every request once, however many records tell of it. It holds no text of theirs.

Nothing leaves it when a record does, so usage outlives `mj gc` and a harness's own clean-up.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mj.reconciler.host import locks
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.renderers.harnesses.records.base import Finding, Mark, Request, Tally
from mj.schema.diagnostics import Place, Rule, fault
from mj.workflows.accounts.usage.prices import without_secrets

FORMAT = 1
TOKENS = "input, cache_read, cache_write, output, cache_write_1h"

# A request stays with the session in which it was first seen.
_REQUEST = f"""
insert into requests values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, false, null, true)
on conflict (key) do update set (at, model, {TOKENS}, rank, partial, echoes, forked_at, pending) = (
  excluded.at, excluded.model, excluded.input, excluded.cache_read, excluded.cache_write,
  excluded.output, excluded.cache_write_1h, excluded.rank, excluded.partial, excluded.echoes,
  excluded.forked_at, true)
where (excluded.rank, excluded.output, partial, at) > (rank, output, excluded.partial, excluded.at)
"""
_MARK = "insert into marks values (?, ?) on conflict (key) do update set at = min(at, excluded.at)"
_TALLY = f"""
insert into tallies values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, true)
on conflict (conversation, model) do update set (at, {TOKENS}, stale) = (
  excluded.at, excluded.input, excluded.cache_read, excluded.cache_write, excluded.output,
  excluded.cache_write_1h, true)
where (excluded.output, excluded.input) > (output, input)
"""


def path_of(project: Project) -> Path:
    return project.folder / "usage.sqlite3"


@contextmanager
def opened(
    project: Project, on_wait: Callable[[], None] | None = None
) -> Iterator[sqlite3.Connection]:
    """Under a lock of its own, so that a long indexing holds up no apply."""
    path = path_of(project)
    with locks.exclusive(f"{project.folder}/usage.lock", on_wait):
        if not path.exists():
            path.touch(0o600)
        try:
            with closing(sqlite3.connect(path, timeout=30)) as database, database:
                _migrate(database, path)
                database.execute("pragma cache_size = -32000")
                yield database
        except sqlite3.Error as error:
            remedy = "Check the free space and the permissions."
            if not isinstance(error, sqlite3.OperationalError):
                remedy = "Move the file away. mj rebuilds it from the homes that still exist."
            cause = f"the index of usage failed: {error}"
            raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(path)) from None


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    (found,) = database.execute("pragma user_version").fetchone()
    if found > FORMAT:
        cause = f"the index of usage has format {found}, and this mj knows formats up to {FORMAT}"
        raise fault(Rule.STATE_UNREADABLE, cause, "Upgrade mj.", Place(path))
    if found < FORMAT:
        from sqlite_utils import Database

        from mj.workflows.accounts.usage.migrations import migrations

        migrations.apply(Database(database, execute_plugins=False))


def store(
    database: sqlite3.Connection, row: Recorded, findings: Iterable[Finding], written: float
) -> None:
    """`written` is the time of the findings that have none. Storing one again changes nothing."""
    conversations = set()
    for found in findings:
        at = found.at or written
        if isinstance(found, Mark):
            database.execute(_MARK, (found.key, at))
        elif any(found.tokens):
            whose = (row.id.session, row.profile, found.model, without_secrets(found.provider))
            spent = (at, *whose, *found.tokens)
            if isinstance(found, Tally):
                database.execute(_TALLY, (found.conversation, found.family, *spent))
            else:
                _store_request(database, found, spent)
                conversations.add(found.conversation)
    database.executemany(
        "update tallies set stale = true where conversation = ?", zip(conversations)
    )


def _store_request(database: sqlite3.Connection, found: Request, spent: tuple[object, ...]) -> None:
    echoes = found.echoes or (None, None)
    database.execute(_REQUEST, (found.key, *spent, found.rank, found.partial, *echoes))
    if found.conversation is not None:
        member = (found.conversation, found.key)
        database.execute("insert or ignore into members values (?, ?)", member)
