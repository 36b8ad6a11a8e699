"""`[instructions.*]`: appended to the file that the harness reads."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.renderers.library import Book
from mj.schema import documents
from mj.schema.bundles import Entry
from mj.schema.declarations import Instruction
from mj.schema.desired import File
from mj.schema.diagnostics import Place, Rule, fault
from mj.schema.values import layer
lazy from mj.renderers.declared.templates import Templates

MAX_BYTES = 1 << 20
_TEMPLATES = (".j2", ".jinja", ".jinja2")
# No other file is read, so that no path or link can bring in secrets.toml, a login or a key.
_SUFFIXES = (".md", ".markdown", ".mdc", ".txt", *_TEMPLATES)


def append(draft: Draft, harness: Harness, target: str) -> None:
    for book, entry, instruction in draft.declared_as(Instruction):
        with draft.reporting():
            append_text(draft, harness, _text(draft, book, entry, instruction, target), entry.place)


def append_text(
    draft: Draft, harness: Harness, text: str, place: Callable[[], Place | None]
) -> None:
    if not text.strip():
        return
    name = harness.instruction_file(draft)
    parts = (draft.text_of(name) or "").rstrip("\r\n"), text.strip("\n")
    content = "\n\n".join(filter(None, parts)).encode(errors="surrogateescape") + b"\n"
    if len(content) > MAX_BYTES:
        cause = f"the instructions come to {len(content):,} bytes; the limit is 1 MiB"
        raise fault(Rule.LIMIT, cause, "Move some of them into skills.", place())
    draft.files[name] = File(content)


def _text(draft: Draft, book: Book, entry: Entry, instruction: Instruction, target: str) -> str:
    library = draft.around.library

    def read(path: Path) -> str | None:
        path = library.readable(book, path)
        draft.consulted |= {str(path), real := os.path.realpath(path)}
        if not real.lower().endswith(_SUFFIXES) or (book.fence and not book.fence.contains(path)):
            return None
        if (raw := documents.read_bytes(path)) is None:
            return None
        library.note(book.fence, [real])
        # git may convert line endings, and two clones must render the same bytes.
        return documents.decode(raw, path).replace("\r\n", "\n").removesuffix("\n") + "\n"

    path = library.locate(book, entry, instruction.path).path
    if (text := read(path)) is None:
        cause = f"{book.label(entry)} names neither a Markdown file nor a template"
        remedy = f"Name a file that ends in one of: {', '.join(_SUFFIXES)}."
        raise fault(Rule.INVALID_VALUE, cause, remedy, entry.place("path"))
    if path.suffix.lower() not in _TEMPLATES:
        if re.search(r"\{\{ *vars\.", text):
            cause = f"{path.name} uses `vars`, but is no template, so it is staged as it is"
            draft.report(Rule.IGNORED, cause, f"Name it {path.name}.j2.", entry.place("path"))
        return text

    names = {
        "vars": layer(book.bundle.vars, library.own.bundle.vars),
        "profile": draft.name,
        "harness": draft.profile.kind,
        "target": target,
    }
    templates: Templates = library.once(book.bundle.folder, lambda: Templates(book.bundle.folder))
    return templates.render(path, names, read, MAX_BYTES)
