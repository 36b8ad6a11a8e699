"""Opens what a config declares: its own tables, its includes, and the folders that they name."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mj.renderers.repository import NOWHERE, Repository
from mj.schema import documents
from mj.schema.bundles import Bundle, Entry
from mj.schema.config import Config
from mj.schema.declarations import Fetched, Include, Pin
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, not_checked
from mj.schema.locations import CONFIG_FILE, LOCK_FILE
from mj.schema.values import Key, dotted, table_at

# From a URL and its pin to a folder that holds the pinned files.
type Fetch = Callable[[str, Pin], Path]


class Spot(NamedTuple):
    """A file or folder to read. Nothing outside the fence may be reached from it."""

    path: Path
    fence: Repository | None = None


class Book(NamedTuple):
    """One config's declarations. The person's own has no `entry`."""

    bundle: Bundle
    # The table that includes it.
    entry: Entry | None = None
    include: Include | None = None
    fence: Repository | None = None

    def label(self, entry: Entry) -> str:
        return f"`{dotted(entry.key)}`" + (f" of `{dotted(self.entry.key)}`" if self.entry else "")

    def lock_key(self, entry: Entry) -> Key:
        section, name = entry.key
        return section, f"{self.entry.key[1]}/{name}" if self.entry else name


class Library:
    """Serves one run, so that what many profiles share is opened once."""

    def __init__(self, config: Config, repository: Repository | None, fetch: Fetch | None) -> None:
        self.own = Book(config.bundle)
        # `mj lock` puts the pins that it is making in this one's place.
        self.pin_of: Callable[[Key, Fetched], Pin | None] = config.bundle.pin
        self._config, self._repository, self._fetch = config, repository, fetch
        # Every file of this machine that a declaration has drawn on.
        self.local_files: set[str] = set()
        self._remembered: dict[object, Any] = {}
        # The table that brought each fetched folder in.
        self._fetched: dict[Path, tuple[Book, Entry]] = {}

    def once(self, key: object, work: Callable[[], Any]) -> Any:
        if key not in self._remembered:
            try:
                self._remembered[key] = work()
            except Fault as failure:
                self._remembered[key] = failure
        if isinstance(found := self._remembered[key], Fault):
            raise found
        return found

    def included(self, entry: Entry, include: Include) -> Book:
        try:
            book: Book = self.once(entry.key, lambda: self._include(entry, include))
        except Fault as failure:
            raise Fault(*map(self.anchored, failure.diagnostics)) from None
        return book

    def _include(self, entry: Entry, include: Include) -> Book:
        spot = self.source(self.own, entry, include)
        path = spot.path / CONFIG_FILE if os.path.isdir(spot.path) else spot.path
        fence = spot.fence or Repository(Path(os.path.realpath(path.parent)))
        source = documents.read(path, "toml") if fence.holds(path) else None
        if source is None:
            cause = f"`{dotted(entry.key)}` names a folder that has no {CONFIG_FILE} of its own"
            raise fault(Rule.FILE_MISSING, cause, "Correct `path`.", entry.place("path"))
        if not fence.holds(path.with_name(LOCK_FILE)):
            cause = f"the {LOCK_FILE} of `{dotted(entry.key)}` is a link that leads out of it"
            raise fault(Rule.INVALID_VALUE, cause, "Make it a file.", entry.place())
        self.note(fence, [str(path), *map(str, path.parent.glob(LOCK_FILE))])
        return Book(Bundle.included(source), entry, include, fence)

    def source(self, book: Book, entry: Entry, source: Fetched) -> Spot:
        """The folder or file that a table names, here or in git."""
        if not source.git:
            return self.locate(book, entry, source.path or "")
        root: Path = self.once(
            ("fetched", book.lock_key(entry)), lambda: self._open(book, entry, source)
        )
        return Spot(Path(os.path.normpath(root / (source.path or ""))), Repository(root))

    def pin(self, book: Book, entry: Entry, source: Fetched) -> Pin:
        """An included config's own pins come first, since its team has reviewed those."""
        key = book.lock_key(entry)
        theirs = book.bundle.pin(entry.key, source) if book.entry else None
        if pin := theirs or self.pin_of(key, source):
            return pin
        is_stale = table_at(self._config.lock.value, *key)
        problem = (
            f"has changed since {LOCK_FILE} pinned it" if is_stale else f"has no pin in {LOCK_FILE}"
        )
        cause = f"{book.label(entry)} {problem}"
        raise fault(Rule.NOT_PINNED, cause, "Run `mj lock`.", entry.place("git"))

    def _open(self, book: Book, entry: Entry, source: Fetched) -> Path:
        url, pin = self.url(book, entry, source), self.pin(book, entry, source)
        if not self._fetch:
            raise Fault(not_checked(f"{book.label(entry)}, without --fetch", entry.place()))
        try:
            root = self._fetch(url, pin)
        except Fault as failure:
            raise Fault(
                *(replace(d, place=entry.place("git")) for d in failure.diagnostics)
            ) from None
        self._fetched[root] = book, entry
        return root

    def url(self, book: Book, entry: Entry, source: Fetched) -> str:
        written = source.git or ""
        if not _is_local(written):
            return written
        if book.include and book.include.git and not _is_local(book.include.git):
            cause = f"{book.label(entry)} names a repository on this machine"
            raise fault(Rule.INVALID_VALUE, cause, "Use a URL.", entry.place("git"))
        is_path = not written.startswith(("file:", "~/"))
        path = str(book.bundle.folder / written) if is_path else written
        if self._repository and self._repository.original and is_path:
            here = os.path.relpath(path, self._repository.root)
            path = path if os.path.isabs(written) else str(self._repository.original / here)
        return path if path.startswith("file:") else str(self._config.expand(path))

    def locate(self, book: Book, entry: Entry, written: str) -> Spot:
        """Raises Fault unless it exists, and may be read."""
        path = self._config.expand(
            written if written.startswith("~") else str(book.bundle.folder / written)
        )
        if book.fence and not book.fence.contains(path):
            cause = f"{book.label(entry)} leads out of the included config"
            raise fault(Rule.INVALID_VALUE, cause, "Name a path inside it.", entry.place("path"))
        if (path := self.readable(book, path)).is_relative_to(NOWHERE):
            what = f"{book.label(entry)}, which the repository does not hold"
            raise Fault(not_checked(what, entry.place("path")))
        if not os.path.exists(path):
            cause = f"{book.label(entry)} names {written}, which does not exist"
            remedy = "Create it, or correct the path. It starts at the config's folder."
            raise fault(Rule.FILE_MISSING, cause, remedy, entry.place("path"))
        return Spot(path, book.fence)

    def readable(self, book: Book, path: Path) -> Path:
        """Below NOWHERE, if a hermetic compile may not read it."""
        if self._repository and not self.is_fetched(book.fence):
            return self._repository.locate(path)
        return path

    def note(self, fence: Repository | None, files: Iterable[str]) -> None:
        self.local_files.update(() if self.is_fetched(fence) else files)

    def is_fetched(self, fence: Repository | None) -> bool:
        return fence is not None and fence.root in self._fetched

    def anchored(self, found: Diagnostic) -> Diagnostic:
        """A fault in a fetched file points at the table that fetches it: that is what is in git."""
        for root, (book, entry) in self._fetched.items():
            if found.place and found.place.file.is_relative_to(root):
                inside = replace(found.place, file=found.place.file.relative_to(root), column=None)
                cause = f"{inside} in {book.label(entry)}: {found.cause.replace(f'{root}/', '')}"
                return self.anchored(replace(found, cause=cause, place=entry.place()))
        return found


def _is_local(url: str) -> bool:
    """As git tells a path from a URL, and from `host:path`."""
    return url.startswith("file:") or not re.match(r"[^/]+:", url)
