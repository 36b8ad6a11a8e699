"""`mj lock`: pins what the config fetches, and moves the pins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mj.reconciler.checkouts import contents
from mj.reconciler.project import Project
from mj.renderers.library import Book, Library
from mj.schema import lockfile
from mj.schema.bundles import Entry
from mj.schema.declarations import Fetched, Include, Pin, Skills
from mj.schema.desired import Verb
from mj.schema.diagnostics import Fault, Rule, fault, suggest
from mj.schema.validation import validate
from mj.schema.values import Key, Table, table_at
from mj.workflows.accounts import runtimes
from mj.workflows.authoring.appending import rewrite


@dataclass(frozen=True)
class Moved:
    section: str
    name: str
    before: Table | None
    after: Table | None
    # None if the earlier content cannot be had.
    files: dict[str, Verb] | None = None


def lock(project: Project, names: Sequence[str], *, update: bool) -> list[Moved]:
    """Writes nothing unless every pin could be made."""
    config, old = project.config, project.config.lock
    if found := [one for entry in config.bundle.entries for one in entry.faults]:
        raise Fault(*found)

    def is_to_move(name: str) -> bool:
        return update and (not names or name in names or name.partition("/")[0] in names)

    pinner = _Pinner(project, is_to_move)
    sections = pinner.pins()
    sections["runtimes"] = runtimes.pins(project, table_at(old.value, "runtimes"), is_to_move)
    known = {name for pins in sections.values() for name in pins if "@" not in name}
    for name in set(names) - known - {name.partition("/")[0] for name in known}:
        raise fault(Rule.UNKNOWN_NAME, f"nothing is pinned as `{name}`", suggest(name, known))
    moved = [
        Moved(section, name, before.get(name), pins.get(name), pinner.files.get((section, name)))
        for section, pins in sections.items()
        for before in [table_at(old.value, section)]
        for name in sorted(before.keys() | pins.keys())
        if before.get(name) != pins.get(name)
    ]
    if moved:
        rewrite(old.path, lockfile.dump(sections))
    # The tables of packages are a part of the pins that name them.
    return [pin for pin in moved if "@" not in pin.name]


class _Pinner:
    def __init__(self, project: Project, is_to_move: Callable[[str], bool]) -> None:
        project.prepare_data()
        self._is_to_move, self._checkouts = is_to_move, project.checkouts(online=True)
        self._library = Library(project.config, None, self._checkouts.open)
        self._library.pin_of = lambda key, _: self._pins.get(key)
        self._pins: dict[Key, Pin] = {}
        self.files: dict[Key, dict[str, Verb]] = {}

    def pins(self) -> dict[str, Table]:
        books = [own := self._library.own]
        for entry, include in own.bundle.of_type(Include):
            self._pin(own, entry, include)
            books.append(self._library.included(entry, include))
        for book in books:
            for entry, skills in book.bundle.of_type(Skills):
                if not (book.entry and skills.git and book.bundle.pin(entry.key, skills)):
                    self._pin(book, entry, skills)
        return {
            section: {
                key[1]: pin.model_dump() for key, pin in self._pins.items() if key[0] == section
            }
            for section in ("include", "skills")
        }

    def _pin(self, book: Book, entry: Entry, source: Fetched) -> None:
        if not source.git:
            return
        key, url = book.lock_key(entry), self._library.url(book, entry, source)
        try:
            old = validate(Pin, table_at(self._library.own.bundle.lock.value, *key), key, [])
        except Fault:
            old = None  # There is none, or it was damaged by hand.
        if old and source.wanted.items() <= vars(old).items() and not self._is_to_move(key[1]):
            self._pins[key] = old
            return
        try:
            commit, digest = self._checkouts.take(url, source.rev, source.wanted["path"])
        except Fault as failure:
            found = (replace(one, place=entry.place("git")) for one in failure.diagnostics)
            raise Fault(*map(self._library.anchored, found)) from None
        new = self._pins[key] = Pin(**source.wanted, commit=commit, hash=digest)
        try:
            before = contents(self._checkouts.open(url, old)) if old else {}
        except Fault:
            return
        after = contents(self._checkouts.open(url, new))
        self.files[key] = {
            path: "create" if path not in before else "update" if path in after else "delete"
            for path in sorted({path for path, _ in before.items() ^ after.items()})
        }
