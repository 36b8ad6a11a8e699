"""Small JSON files that may be lost at any time."""

import json
from contextlib import suppress

from mj.reconciler.host import locks, safe
from mj.reconciler.project import Project
from mj.schema.values import Table


def read(project: Project, name: str) -> Table:
    try:
        entry = json.loads((project.folder / "cache" / name).read_bytes())
    except (OSError, ValueError):
        return {}
    return entry if isinstance(entry, dict) else {}


def write(project: Project, name: str, entry: Table) -> None:
    folder = f"{project.folder}/cache"
    with suppress(OSError), locks.exclusive(f"{folder}/lock"):
        safe.replace(folder, name, json.dumps(entry).encode(), durable=False)
