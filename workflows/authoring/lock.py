"""`mj lock`: pins what the config fetches, and moves the pins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mj.reconciler.project import Project
from mj.schema import lockfile
from mj.schema.values import Table, table_at
from mj.workflows.authoring.appending import rewrite

# Gets a section's present pins, and a test of whether a name's pin is to move. Returns the new.
Pinner = Callable[[Project, Table, Callable[[str], bool]], Table]
_PINNERS: dict[str, Pinner] = {}


@dataclass(frozen=True)
class Moved:
    section: str
    name: str
    before: Table | None
    after: Table | None


def lock(project: Project, names: Sequence[str], *, update: bool) -> list[Moved]:
    old = project.config.lock
    sections = {
        section: pin(
            project, table_at(old.value, section), lambda n: update and (not names or n in names)
        )
        for section, pin in _PINNERS.items()
    }
    moved = [
        Moved(section, name, before.get(name), pins.get(name))
        for section, pins in sections.items()
        for before in [table_at(old.value, section)]
        for name in sorted(before.keys() | pins.keys())
        if before.get(name) != pins.get(name)
    ]
    if moved:
        rewrite(old.path, lockfile.dump(sections))
    return moved
