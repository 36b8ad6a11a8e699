"""usage.sqlite3: every request once, however many records tell of it. It holds no text of theirs.

Nothing leaves it when a record does, so usage outlives `mj gc` and a harness's own clean-up.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

lazy from sqlite_utils import Database

from mj.reconciler.host import locks
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.renderers.harnesses.records.base import Finding, Mark, Request, Tally
from mj.schema.diagnostics import Place, Rule, fault
from mj.workflows.accounts.usage.prices import without_secrets
lazy from mj.workflows.accounts.usage.migrations import migrations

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
_MEMBER = "insert or ignore into members values (?, ?)"
_STALE = "update tallies set stale = true where conversation = ?"
FILE = "replace into files values (?, ?, ?, ?, ?, ?, ?)"
_BATCH = 5000

type Values = tuple[object, ...]
# Statements, each with the rows for it.
type Batch = dict[str, list[Values]]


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
        migrations.apply(Database(database, execute_plugins=False))


def batches(row: Recorded, findings: Iterable[Finding], written: float) -> Iterator[Batch]:
    """`written` is the time of the findings that have none. Storing one again changes nothing."""
    session, profile, batch = row.id.session, row.profile, _Rows()
    try:
        for number, found in enumerate(findings, 1):
            at = found.at or written
            if isinstance(found, Mark):
                batch.marks.append((found.key, at))
            elif any(found.tokens):
                provider = without_secrets(found.provider)
                batch.add(found, (at, session, profile, found.model, provider, *found.tokens))
            if number % _BATCH == 0:
                yield batch.by_statement()
                batch = _Rows()
    except OSError:
        # What stands before the damage counts.
        yield batch.by_statement()
        raise
    yield batch.by_statement()


class _Rows:
    def __init__(self) -> None:
        self.marks: list[Values] = []
        self.tallies: list[Values] = []
        self.requests: list[Values] = []
        self.members: set[Values] = set()

    def add(self, found: Request | Tally, spent: Values) -> None:
        if isinstance(found, Tally):
            self.tallies.append((found.conversation, found.family, *spent))
            return
        echoes = found.echoes or (None, None)
        # sqlite3 is slow to bind a bool.
        self.requests.append((found.key, *spent, int(found.rank), int(found.partial), *echoes))
        if found.conversation is not None:
            self.members.add((found.conversation, found.key))

    def by_statement(self) -> Batch:
        batch = {
            _MARK: self.marks,
            _TALLY: self.tallies,
            _REQUEST: self.requests,
            _MEMBER: list(self.members),
            _STALE: list({member[:1] for member in self.members}),
        }
        return {statement: rows for statement, rows in batch.items() if rows}
