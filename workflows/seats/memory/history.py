"""The tools that search and read conversations. A method's docstring is what the model reads."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.schema.diagnostics import Rule, fault
from mj.schema.seats import access_of
from mj.schema.values import Table
from mj.workflows.seats.memory import index, indexing
from mj.workflows.seats.memory.caller import Caller
from mj.workflows.seats.memory.pages import (
    EXCERPT,
    PAGE,
    Limit,
    Offset,
    Position,
    excerpt,
    fitting,
    page,
    size,
    when,
)

Query = Annotated[str, Field(max_length=1000, description="Plain words, with no operators.")]
Id = Annotated[str, Field(max_length=500, description="An `id` that another tool returned.")]

_HITS = """
select conversation, e.id as entry, rank from words join entries e on e.id = words.rowid
where words match :words and conversation in (select id from visible where {})
"""
_NEAR = "exists (select 1 from json_each(:folders) where instr(folder || '/', value) = 1)"


class History:
    """Every query goes through `visible`, which holds only what the caller may read."""

    def __init__(self, caller: Caller, database: sqlite3.Connection) -> None:
        self.caller, self.select = caller, database.execute
        self.select(
            "create temp table visible as"
            " select id, session || '/' || name as label, profile, kind, folder from conversations"
            " where profile in (select value from json_each(?))",
            [json.dumps(caller.readable)],
        )

    def search_sessions(
        self, query: Query = "", this_project: bool = False, limit: Limit = 10, offset: Offset = 0
    ) -> Table:
        """Find past conversations by words that were said in them, the best match first.

        With no query, list the latest. `this_project` keeps to those held in this repository.
        """
        where = _NEAR if this_project else "true"
        folders = self.caller.checkouts if this_project else []
        values = {"folders": json.dumps([os.path.join(f, "") for f in folders]), "offset": offset}
        if not query.strip():
            latest = self.select(
                f"select id from visible v where {where}"
                " and exists (select 1 from entries where conversation = v.id)"
                " order by (select at from entries where conversation = v.id"
                " order by number desc limit 1) desc, id limit -1 offset :offset",
                values,
            )
            return page("sessions", (self.heading(row["id"]) for row in latest), offset, limit)
        matched = self._match(query, where, values)
        hits = self.select(
            f"select conversation, entry, min(rank) as best, count(*) as matches"
            f" from ({_HITS.format(where)}) group by conversation"
            " order by best, conversation limit -1 offset :offset",
            values,
        )
        found = (
            self.heading(hit["conversation"])
            | {"matches": hit["matches"], "best": self._hit(hit["entry"], query)}
            for hit in hits
        )
        return {"matched": matched} | page("sessions", found, offset, limit)

    def search_session(self, id: Id, query: Query, limit: Limit = 10, offset: Offset = 0) -> Table:
        """Find the entries of one conversation that hold these words, in order."""
        where, values = "id = :id", {"id": self.find(id), "offset": offset}
        matched = self._match(query, where, values)
        hits = self.select(f"{_HITS.format(where)} order by e.id limit -1 offset :offset", values)
        found = (self._hit(hit["entry"], query) for hit in hits)
        return {"matched": matched} | page("entries", found, offset, limit)

    def get_session_brief(self, id: Id) -> Table:
        """Outline a conversation: what was asked first and last, its last reply, its edits."""
        conversation = self.find(id)
        files = self.files(conversation, 0)
        return self.heading(conversation) | {
            "first_request": self._said(conversation, "user", "asc", 1500),
            "last_request": self._said(conversation, "user", "desc", 1000),
            "last_reply": self._said(conversation, "assistant", "desc", 2000),
            "files_edited": len(files),
            "first_files": [self.shown(row["path"]) for row in files[:10]],
        }

    def read_session(
        self, id: Id, start: Position = 1, offset: Offset = 0, limit: Limit = 50
    ) -> Table:
        """Read a conversation from the entry numbered `start`, tool calls and results included."""
        query = "select * from entries where conversation = ? and number >= ? order by number"
        entries: list[Table] = []
        room = PAGE
        for row in self.select(query, (self.find(id), start)):
            if len(entries) == limit or room < EXCERPT:
                return {"entries": entries, "next": {"start": row["number"], "offset": 0}}
            rest = self.caller.mask(row["text"])[offset:]
            entries.append(_entry(row, text := fitting(rest, room)))
            if text != rest:
                following = {"start": row["number"], "offset": offset + len(text)}
                return {"entries": entries, "next": following}
            room, offset = room - size(entries[-1]), 0
        return {"entries": entries, "next": None}

    def session_files(self, id: Id, limit: Limit = 50, offset: Offset = 0) -> Table:
        """List the files that a conversation changed with its editing tools, but not by shell."""
        found = (
            {"path": self.shown(row["path"]), "edits": row["edits"], "first_entry": row["first"]}
            for row in self.files(self.find(id), offset)
        )
        return page("files", found, offset, limit)

    def find(self, label: str) -> int:
        query = "select max(id) from visible where label = ?"
        conversation: int | None = self.select(query, [index.storable(label)]).fetchone()[0]
        if conversation is None:
            cause = "no conversation that this profile may read has this id"
            raise fault(Rule.UNKNOWN_NAME, cause, "Take an `id` from search_sessions.")
        return conversation

    def files(self, conversation: int, offset: int) -> list[sqlite3.Row]:
        return self.select(
            "select path, count(*) as edits, min(number) as first from edits"
            " where conversation = ? and done group by path order by first, path limit -1 offset ?",
            (conversation, offset),
        ).fetchall()

    def shown(self, text: str) -> str:
        return excerpt(self.caller.mask(text))

    def heading(self, conversation: int) -> Table:
        row = self.select(
            "select v.*, min(at) as started, max(at) as ended, count(number) as entries"
            " from visible v left join entries on conversation = v.id where v.id = ?",
            [conversation],
        ).fetchone()
        opening = self._said(conversation, "user", "asc", 120)
        return {
            "id": row["label"],
            "profile": row["profile"],
            "harness": row["kind"],
            "folder": self.shown(row["folder"]),
            "started": when(row["started"]),
            "ended": when(row["ended"]),
            "entry_count": row["entries"],
            "title": opening and opening["text"],
        }

    def _said(self, conversation: int, role: str, order: str, length: int) -> Table | None:
        query = f"select * from entries where (conversation, role) = (?, ?) order by number {order}"
        row = self.select(query, (conversation, role)).fetchone()
        return row and _entry(row, excerpt(self.caller.mask(row["text"]), 0, length))

    def _match(self, query: str, where: str, values: Table) -> str:
        """Sets `words` to ask for all of them or, if no entry has all, for any."""
        words = index.storable(query).replace('"', " ").split()
        phrases = [f'"{index.spaced(word)}"' for word in words if any(map(str.isalnum, word))]
        values["words"] = " AND ".join(phrases) or '""'
        if (
            len(phrases) < 2
            or self.select(f"select exists ({_HITS.format(where)})", values).fetchone()[0]
        ):
            return "all words"
        values["words"] = " OR ".join(phrases)
        return "some words"

    def _hit(self, entry: int, query: str) -> Table:
        """FTS5's own snippets are cut before they could be masked."""
        row = self.select("select * from entries where id = ?", [entry]).fetchone()
        text = self.caller.mask(row["text"])
        words = sorted(re.findall(r"\w+", query), key=len, reverse=True)
        # The entry may have another form of a word.
        forms = (re.escape(word[:length]) for length in (None, 4) for word in words)
        found = next(filter(None, (re.search(form, text, re.I) for form in forms)), None)
        return _entry(row, excerpt(text, max(found.start() - EXCERPT // 3, 0) if found else 0))


def _entry(row: sqlite3.Row, text: str) -> Table:
    return {"entry": row["number"], "role": row["role"], "at": when(row["at"]), "text": text}


def _own_work(project: Project) -> list[Recorded]:
    """Without the children that worked for another profile, whose task and code they hold."""
    rows, parents = project.local_homes(), project.state.parents()
    held = {(row.id.session, row.profile) for row in rows}
    return [
        row
        for row in rows
        if row.declared
        or not access_of(row.id.session)
        or (parents.get(row.id.session), row.profile) in held
    ]


@contextmanager
def opened(caller: Caller) -> Iterator[tuple[History, list[str]]]:
    """Up to date, or else with warnings of what is missing."""
    project = caller.project
    with index.opened(project) as database:
        rows = _own_work(project)
        # A typo in a profile is no reason to read its whole history again.
        kept = {*caller.remembering, *(name for _, name in project.config.broken)}
        index.keep_only(database, {(*row.id, row.profile) for row in rows if row.profile in kept})
        coverage = indexing.update(
            database, project, (r for r in rows if r.profile in caller.readable)
        )
        warnings = []
        if coverage.waiting:
            warnings.append(
                f"{coverage.waiting:,} older conversations are not indexed yet: ask again."
            )
        if coverage.unreadable:
            sessions = excerpt(", ".join(sorted(coverage.unreadable)))
            warnings.append(f"Some records cannot be read, in the sessions: {sessions}")
        yield History(caller, database), warnings
