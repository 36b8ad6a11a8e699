"""The tools that lead from a file to the conversations that changed it."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from mj.providers import git
from mj.schema.diagnostics import Rule, fault
from mj.schema.values import Table
from mj.workflows.seats.memory.history import History
from mj.workflows.seats.memory.index import storable
from mj.workflows.seats.memory.pages import Limit, Offset, Position, page, when

File = Annotated[str, Field(min_length=1, max_length=4096, description="Absolute, or from here.")]

_EDITS = """
from edits join visible v on v.id = conversation
where done and path in (select value from json_each(?))
"""
_BLAMED = re.compile(
    r"^(\w{40,64}) \d+ (\d+).*?^committer-time (-?\d+)$.*?^summary ([^\n]*).*?^\t([^\n]*)",
    re.M | re.S,
)
# Shorter lines, and shorter parts of a line, turn up in any edit.
_LEAST_LINE, _LEAST_PART = 4, 12


class _Line(NamedTuple):
    commit: str
    number: int
    committed: int
    summary: str
    text: str


class Provenance:
    def __init__(self, history: History) -> None:
        self.history, self.caller = history, history.caller

    def trace_file(self, path: File, limit: Limit = 10, offset: Offset = 0) -> Table:
        """Find the conversations that changed a file with their editing tools, the latest first."""
        rows = self.history.select(
            f"select conversation, count(*) as edits, max(number) as entry, max(at) as at {_EDITS}"
            " group by conversation order by at desc, conversation limit -1 offset ?",
            (self._spellings(path), offset),
        )
        found = (
            self.history.heading(row["conversation"])
            | {"edits": row["edits"], "last_edit": {"entry": row["entry"], "at": when(row["at"])}}
            for row in rows
        )
        return page("sessions", found, offset, limit)

    def blame_file(
        self,
        path: File,
        start_line: Position = 1,
        end_line: Position | None = None,
        limit: Limit = 50,
        offset: Offset = 0,
    ) -> Table:
        """For each range of a file's lines, its commit and the conversation that likely wrote it.

        A guess: the last edit before the commit that added the same text. Lines that are not
        committed have no commit and no conversation.
        """
        lines = self._blame(path, start_line, end_line)
        query = f"select label, number, at, lines {_EDITS} order by at desc, number desc"
        edits = [
            (row, {line.strip() for line in row["lines"].split("\n")})
            for row in self.history.select(query, [self._spellings(path)])
        ]
        return page("ranges", islice(self._ranges(lines, edits), offset, None), offset, limit)

    def _ranges(
        self, lines: list[_Line], edits: list[tuple[sqlite3.Row, set[str]]]
    ) -> Iterator[Table]:
        for (commit, edit), group in groupby(
            _attributed(lines, edits), key=lambda found: found[:2]
        ):
            same = [line for _, _, line in group]
            yield {
                "start_line": same[0].number,
                "end_line": same[-1].number,
                "commit": commit[:12] or None,
                "summary": self.history.shown(same[0].summary) if commit else None,
                "id": edit and edit["label"],
                "entry": edit and edit["number"],
            }

    def _locate(self, path: str) -> Path:
        return Path(os.path.normpath(self.caller.folder / storable(path)))

    def _spellings(self, path: str) -> str:
        """The same file in each of the repository's work trees, as JSON."""
        files = {self._locate(path), Path(os.path.realpath(self._locate(path)))}
        trees = self.caller.checkouts
        for file in tuple(files):
            # One work tree may lie inside another.
            if holder := max(filter(file.is_relative_to, trees), default=None):
                files |= {tree / file.relative_to(holder) for tree in trees}
        return json.dumps(list(map(str, files)))

    def _blame(self, path: str, start: int, end: int | None) -> list[_Line]:
        file, root = Path(os.path.realpath(self._locate(path))), self.caller.root
        if not file.is_relative_to(root) or (end or start) < start:
            cause = "the file is outside this project, or the lines end before they start"
            raise fault(Rule.REFUSED, cause, f"Name lines of a file below {root}.")
        options = ("--line-porcelain", "--no-textconv", "-w", f"-L{start},{end or ''}")
        done = git.run(file.parent, self.caller.project.environ, "blame", *options, "--", file.name)
        if not done or done.returncode:
            cause = "git has no history of these lines"
            remedy = "Check that the file is tracked and has them, or use trace_file."
            raise fault(Rule.GIT_FAILED, cause, remedy)
        return [
            _Line(commit if commit.strip("0") else "", int(number), int(at), summary, text.strip())
            for commit, number, at, summary, text in _BLAMED.findall(
                done.stdout.decode(errors="replace")
            )
        ]


def _attributed(
    lines: list[_Line], edits: list[tuple[sqlite3.Row, set[str]]]
) -> Iterator[tuple[str, sqlite3.Row | None, _Line]]:
    for commit, group in groupby(lines, key=lambda line: line.commit):
        edit = None
        for line in group:
            # A blank line or a brace goes with the line above it.
            if commit and len(line.text) >= _LEAST_LINE:
                edit = next((row for row, added in edits if _wrote(row, added, line)), None)
            yield commit, edit, line


def _wrote(edit: sqlite3.Row, added: set[str], line: _Line) -> bool:
    if int(edit["at"] or 0) > line.committed:
        return False
    # A small edit may have replaced a part of the line.
    parts = added if len(added) <= 2 else ()
    return line.text in added or any(
        len(part) >= _LEAST_PART and part in line.text for part in parts
    )
