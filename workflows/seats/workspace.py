"""What a child may touch in the workspace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mj.providers.acp_options import text_at
from mj.reconciler.host import locks
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.project import Project
from mj.renderers.harnesses.seating.limits import Limits
from mj.schema.values import Table, tables


@contextmanager
def holding_places(project: Project, cwd: Path, limits: Limits) -> Iterator[None]:
    """A sandbox shuts a missing path with an empty file, and leaves that there if it is killed."""
    lease = f"{project.folder}/workspaces/{digest(b'', ascii(str(cwd)))[:24]}"
    # Noted on disk, since the child that ends last may not be the one that started first.
    notes = {entry: Path(lease, f"missing-{digest(b'', entry)}") for entry in limits.unwritable}
    try:
        with locks.leased(lease):
            for entry, note in notes.items():
                if not os.path.lexists(cwd / entry):
                    note.touch()
                if entry.endswith("/"):
                    with suppress(OSError):
                        os.mkdir(cwd / entry)
            yield
    finally:
        # To remove one would open it to a child that is still at work.
        for entry in () if locks.is_running(lease) else notes:
            with suppress(OSError):
                notes[entry].unlink()
                if entry.endswith("/"):
                    os.rmdir(cwd / entry)
                elif not os.lstat(cwd / entry).st_size:
                    os.unlink(cwd / entry)


def _paths_inside(cwd: Path, tool_call: Table) -> list[str]:
    """Those that a call names, from `cwd`. Empty unless all lie in it."""
    named = [text_at(location, "path") or "/" for location in tables(tool_call, "locations")]
    try:
        return [str(Path(os.path.realpath(cwd / name)).relative_to(cwd)) for name in named]
    except ValueError:
        return []


def is_edit_inside(cwd: Path, tool_call: Table) -> bool:
    """Hidden folders are left out: git and the harnesses run what they find in theirs."""
    paths = _paths_inside(cwd, tool_call) if tool_call.get("kind") == "edit" else []
    return bool(paths) and not any("/." in f"/{path}" for path in paths)


def is_read_inside(cwd: Path, limits: Limits, tool_call: Table) -> bool:
    paths = _paths_inside(cwd, tool_call)
    return bool(paths) and not any(map(limits.matcher(cwd).match, paths))
