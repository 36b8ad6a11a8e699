"""Notes on a project: Markdown files that all of a profile's sessions there read and write."""

import hashlib
import os
import re
from itertools import islice
from typing import Annotated

from pydantic import Field

from mj.reconciler.host import locks, records, safe
from mj.schema.diagnostics import Rule, fault
from mj.schema.values import Table
from mj.workflows.seats.memory.caller import Caller
from mj.workflows.seats.memory.index import storable
from mj.workflows.seats.memory.pages import PAGE, Limit, Offset, excerpt, fitting, page

MAX_NOTES, MAX_NOTE = 1000, 64_000
# In lower case, since macOS does not tell the cases apart.
_NAME = r"[a-z0-9][a-z0-9._-]{0,63}"

Name = Annotated[str, Field(pattern=f"^{_NAME}$", description="Such as `build-and-test`.")]
Revision = Annotated[str, Field(description="From read_note. A new note has none.")]


def _revision(raw: bytes | None) -> str:
    return "" if raw is None else hashlib.sha256(raw).hexdigest()[:12]


class Notes:
    def __init__(self, caller: Caller) -> None:
        self.caller, self.root = caller, str(caller.project.folder)
        main = caller.checkouts[0]
        digest = hashlib.sha256(os.fsencode(main)).hexdigest()[:12]
        self.project = f"{re.sub('[^A-Za-z0-9_-]', '', main.name)[:40]}-{digest}"

    def list_notes(self, limit: Limit = 50, offset: Offset = 0) -> Table:
        """List the notes that sessions have kept on this project, each with its first words."""
        names = ((owner, name) for owner in self.caller.readable for name in self._names(owner))
        found = (
            {"name": name, "profile": owner, "text": excerpt(self._text(self._raw(owner, name)))}
            for owner, name in islice(names, offset, None)
        )
        return page("notes", found, offset, limit)

    def read_note(self, name: Name, owner: str = "", offset: Offset = 0) -> Table:
        """Read a note. `owner` is the `profile` of one that another profile shares."""
        owner = owner or self.caller.profile
        raw = self._raw(owner, name) if owner in self.caller.readable else None
        if raw is None:
            raise fault(Rule.UNKNOWN_NAME, "there is no such note", "Take one from list_notes.")
        rest = self._text(raw)[offset:]
        text = fitting(rest, PAGE)
        following = None if text == rest else {"offset": offset + len(text)}
        return {"text": text, "revision": _revision(raw), "next": following}

    def write_note(
        self, name: Name, text: Annotated[str, Field(max_length=MAX_NOTE)], revision: Revision = ""
    ) -> Table:
        """Keep a lasting fact about this project for later sessions. Never a secret.

        It replaces the whole note. Empty text deletes it.
        """
        owner, raw = self.caller.profile, storable(text).encode()
        path = f"{self._folder(owner)}/{name}.md"
        with locks.exclusive(f"{self.root}/notes/.lock"):
            if _revision(before := self._raw(owner, name)) != revision:
                cause = f"the note `{name}` is at another revision"
                remedy = "Read it, merge your text in, and pass its `revision`."
                raise fault(Rule.STALE_PLAN, cause, remedy)
            if not text.strip():
                safe.unlink(self.root, path)
                return {"name": name, "revision": None}
            if before is None and len(self._names(owner)) >= MAX_NOTES:
                cause = f"the project has {MAX_NOTES:,} notes, which is the limit"
                raise fault(Rule.LIMIT, cause, "Merge or delete some.")
            safe.replace(self.root, path, raw)
        return {"name": name, "revision": _revision(raw)}

    def _folder(self, owner: str) -> str:
        return f"notes/{owner}/{self.project}"

    def _names(self, owner: str) -> list[str]:
        folder = self._folder(owner)
        named = re.compile(rf"{re.escape(folder)}/({_NAME})\.md")
        paths = (path for path, _ in records.files_in(self.root, folder))
        return sorted(found[1] for found in map(named.fullmatch, paths) if found)

    def _raw(self, owner: str, name: str) -> bytes | None:
        return safe.read(self.root, f"{self._folder(owner)}/{name}.md")

    def _text(self, raw: bytes | None) -> str:
        return self.caller.mask((raw or b"").decode("utf-8-sig", errors="replace"))
