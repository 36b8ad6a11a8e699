"""memory.sqlite3: the text of conversations. It is a cache, and may hold secrets."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from mj.reconciler.host import locks
from mj.reconciler.project import Project
from mj.schema.diagnostics import Fault, Place, Rule, fault

FORMAT = 1
_SCHEMA = f"""
begin;
create table conversations (
  id integer primary key, session, kind, path, name, profile, stamp, progress,
  folder default '', unique (session, kind, path, name));
create table entries (
  id integer primary key, conversation integer references conversations on delete cascade,
  number integer, role, at, text, unique (conversation, number));
create table edits (
  conversation integer references conversations on delete cascade,
  call, done, number integer, at, path, lines);
create index edits_by_call on edits (conversation, call);
create index edits_by_path on edits (path);
create virtual table words using fts5 (
  text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');
create trigger entry_gone after delete on entries begin
  insert into words (words, rowid, text) values ('delete', old.id, spaced(old.text));
end;
pragma user_version = {FORMAT};
commit;
"""
# Thai, kana and Han have no spaces, so each character counts as a word.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


def spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def storable(text: str) -> str:
    """JSON and file names can hold half a character, which SQLite refuses."""
    return text.encode(errors="replace").decode().replace("\0", " ")


def path_of(project: Project) -> Path:
    return project.folder / "memory.sqlite3"


@contextmanager
def opened(project: Project) -> Iterator[sqlite3.Connection]:
    """Under a lock of its own. An index that is damaged or of another format is started again."""
    path = path_of(project)
    with locks.exclusive(f"{project.folder}/memory.lock"):
        if not _is_current(path):
            _remove(path)
            path.touch(0o600)
        try:
            with closing(sqlite3.connect(path)) as database, database:
                database.row_factory = sqlite3.Row
                database.create_function("spaced", 1, spaced, deterministic=True)
                database.executescript("pragma foreign_keys = on; pragma secure_delete = on")
                if not path.stat().st_size:
                    database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            _remove(path)
            cause = f"the index of conversations failed ({error.sqlite_errorname}), and was dropped"
            remedy = "Check the free space, then try again: mj rebuilds it."
            raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(path)) from None


def _is_current(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as database:
            return bool(database.execute("pragma user_version").fetchone() == (FORMAT,))
    except sqlite3.Error:
        return False


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    Path(f"{path}-journal").unlink(missing_ok=True)


def keep_only(database: sqlite3.Connection, homes: set[tuple[str, str, str]]) -> None:
    """Erase the others. A home is its session, kind and profile."""
    held = database.execute("select distinct session, kind, profile from conversations")
    if gone := set(map(tuple, held)) - homes:
        delete = "delete from conversations where (session, kind, profile) = (?, ?, ?)"
        database.executemany(delete, gone)
        # Until its segments are merged, FTS5 keeps the words that were deleted.
        database.execute("insert into words (words) values ('optimize')")


def forget_deleted(project: Project) -> None:
    """For `mj gc`: erase what was read from homes that are gone."""
    # An index that fails is dropped whole.
    with suppress(Fault):
        if path_of(project).exists():
            with opened(project) as database:
                rows = project.local_homes()
                keep_only(database, {(*row.id, row.profile) for row in rows})
