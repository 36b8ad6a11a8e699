"""Adds to a profile what the config declares for many: instructions, skills and MCP servers."""

from mj.renderers.declared import instructions, memory, servers, skills
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.schema.bundles import reaches
from mj.schema.config import Placement
from mj.schema.declarations import Include
from mj.schema.locations import LOCK_FILE
lazy from mj.renderers.declared import seats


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


def place(draft: Draft, harness: Harness, placement: Placement) -> None:
    """Add what differs from one of a profile's sessions to another."""
    config = draft.around.config
    target = config.targets.get(placement.target)
    if is_local := bool(target and target.is_local):
        draft.files |= skills.managed()
        memory.add(draft, harness)
    instructions.append(draft, harness, placement.target)
    if config.seats or placement.access or placement.delegation or draft.profile.delegation:
        # Last, so that a child's confinement covers all that was added.
        with draft.reporting():
            seats.stage(draft, harness, placement, is_local=is_local)
