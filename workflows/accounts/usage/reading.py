"""What is new in one record, as rows for the index. It needs no connection to the index."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mj.reconciler.host import records, safe
from mj.reconciler.host.records import Stamp
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.reconciler.transcripts import Bookmark
from mj.renderers.harnesses.records.base import MALFORMED, Finding, Records, Setup, parse
from mj.schema import documents
from mj.schema.diagnostics import Fault
from mj.schema.values import Table
from mj.workflows.accounts.usage import index

_MALFORMED = "is not a record that mj understands"
_TOO_LONG = f"is longer than {records.MAX_LINE >> 20} MiB"


@dataclass
class Home:
    row: Recorded
    path: str
    layout: Records

    def setup(self, project: Project) -> Setup:
        settings: Table = {}
        if self.layout.settings_file:
            name, syntax = self.layout.settings_file
            with suppress(Fault, OSError):
                raw = safe.read(self.path, name) or b""
                settings = documents.parse(raw, syntax, Path(name)).value
        profile = project.config.profiles.get(self.row.profile)
        return Setup(settings, profile.environment if profile else {})


@dataclass
class Reading:
    home: Home
    setup: Setup
    path: str
    # None if it cannot be looked at.
    stamp: Stamp | None

    # What is kept from one run to the next.
    bookmark: Bookmark = field(default_factory=Bookmark)
    memory: Table = field(default_factory=dict)
    # The first thing that could not be read, and its line.
    problem: str | None = None
    line: int | None = None

    @property
    def is_database(self) -> bool:
        return self.path == self.home.layout.database

    def resume(self, progress: str, problem: str | None, line: int | None) -> None:
        inode, bookmark, memory = json.loads(progress)
        if self.stamp and inode == self.stamp[0]:
            self.bookmark, self.memory = Bookmark(**bookmark), memory
            self.problem, self.line = problem, line

    def batches(self) -> Iterator[index.Batch]:
        """The last one notes how far the file has been read."""
        stamp = self.stamp
        if stamp is None:
            self.problem = "a folder cannot be listed"
        else:
            try:
                with safe.if_there():
                    findings = self._rows() if self.is_database else self._lines()
                    yield from index.batches(self.home.row, findings, stamp[2] / 1e9)
            except OSError as error:
                self._start_again()
                # A database's own error can quote what it holds.
                reason = "" if self.is_database else f" ({error.strerror})"
                self.problem, stamp = f"a file cannot be read{reason}", None
        progress = json.dumps([stamp and stamp[0], vars(self.bookmark), self.memory])
        file = (*self.home.row.id, os.fsencode(self.path))
        yield {index.FILE: [(*file, stamp and str(stamp), progress, self.problem, self.line)]}

    def _start_again(self) -> None:
        self.bookmark, self.memory, self.problem, self.line = Bookmark(), {}, None, None

    def _rows(self) -> Iterator[Finding]:
        layout = self.home.layout
        if self.problem:
            self._start_again()
        for row in records.rows(self.home.path, self.path, layout.usage_queries(self.memory)):
            try:
                yield from layout.usage(row, self.memory, self.setup)
            except MALFORMED:
                self.problem = f"a row {_MALFORMED}"

    def _lines(self) -> Iterator[Finding]:
        layout = self.home.layout
        with records.open_file(self.home.path, self.path) as file:
            if not (self.bookmark.digest and self.bookmark.holds(file)):
                self._start_again()
            for line, ended in self.bookmark.read_on(file, self.path):
                if not layout.usage_words.search(line):
                    continue
                # A bad line must not bear on later ones, and one that has not ended is read again.
                memory = self.memory.copy()
                try:
                    yield from layout.usage(parse(line), memory, self.setup)
                    if ended:
                        self.memory = memory
                except MALFORMED:
                    if ended and not self.problem:
                        why = _MALFORMED if line.endswith(b"\n") else _TOO_LONG
                        self.problem, self.line = f"a line {why}", self.bookmark.line
