"""Small JSON files that may be lost at any time."""

import json
from contextlib import suppress

from mj.reconciler.host import locks, safe
from mj.reconciler.project import Project
from mj.schema.values import Table

# A catalog at its limit, with every character escaped.
_MAX_BYTES = 6 * safe.MAX_READ


def read(project: Project, name: str) -> Table:
    try:
        entry = json.loads(safe.read(f"{project.folder}/cache", name, _MAX_BYTES) or b"")
    except OSError, ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}


def write(project: Project, name: str, entry: Table) -> None:
    folder = f"{project.folder}/cache"
    with suppress(OSError), locks.exclusive(f"{folder}/lock"):
        safe.replace(folder, name, json.dumps(entry).encode(), durable=False)
