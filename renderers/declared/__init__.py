"""Adds to a profile what the config declares for many: instructions, skills and MCP servers."""

from mj.renderers.declared import instructions, servers, skills
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.schema.bundles import reaches
from mj.schema.declarations import Include
from mj.schema.desired import File
from mj.schema.locations import LOCK_FILE
from mj.schema.profiles import LOCALHOST


def collect(draft: Draft) -> None:
    library = draft.around.library
    books = [library.own]
    for entry, include in library.own.bundle.of_type(Include):
        if reaches(entry.table, draft.name, draft.profile.kind):
            with draft.reporting():
                books.insert(-1, library.included(entry, include))
    for book in books:
        draft.consulted |= {str(book.bundle.layers[0].path), str(book.bundle.folder / LOCK_FILE)}
        for entry in book.bundle.entries:
            if reaches(entry.table, draft.name, draft.profile.kind):
                draft.declarations.append((book, entry))
                draft.diagnostics += entry.faults


def add(draft: Draft, harness: Harness) -> None:
    skills.add(draft)
    servers.add(draft, harness)
    draft.own_instructions = draft.text_of(harness.instruction_file(draft)) or ""
    with draft.reporting():
        draft.by_target = for_target(draft, harness, LOCALHOST)
    draft.files |= draft.by_target


def for_target(draft: Draft, harness: Harness, target: str) -> dict[str, File]:
    """The files that differ from one target to another."""
    place = draft.around.config.targets.get(target)
    managed = skills.managed() if place and place.is_local else {}
    return managed | instructions.appended(draft, harness, target)
