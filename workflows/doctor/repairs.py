"""`mj doctor --fix`: the repairs that cannot change what a config means."""

import codecs
import os
from pathlib import Path

from mj.schema.diagnostics import Rule
from mj.workflows.authoring.appending import ignore, rewrite
from mj.workflows.doctor.report import Report

_ABOUT_GIT = (Rule.NOT_IGNORED, Rule.TRACKED_PRIVATE_FILE)


def repair(report: Report) -> list[str]:
    """Returns a line for each repair. No content changes outside the config's repository."""
    made = []
    for found in dict.fromkeys(f.diagnostic for f in report.findings):
        if not found or not found.place:
            continue
        file, name = found.place.file, report.path(found.place.file)
        # Ignoring does nothing for a file that git already tracks.
        exposed = found.rule in _ABOUT_GIT and not report.listed.get(name)
        if found.rule is Rule.LOOSE_MODE:
            file.chmod(0o600)
            made.append(f"set the mode of {name} to 600")
        elif found.rule is Rule.BYTE_ORDER_MARK and not os.path.isabs(name) and _remove_mark(file):
            made.append(f"removed the byte order mark from {name}")
        elif exposed and ignore(
            folder := _ignoring_folder(report.root, name),
            [os.path.relpath(report.root / name, folder)],
        ):
            made.append(f"added {name} to .gitignore")
    return made


def _ignoring_folder(root: Path, name: str) -> Path:
    """The one with the nearest .gitignore, which overrules those above it."""
    folders = (root / parent for parent in Path(name).parents)
    return next((folder for folder in folders if (folder / ".gitignore").is_file()), root)


def _remove_mark(file: Path) -> bool:
    if not (content := file.read_bytes()).startswith(codecs.BOM_UTF8):
        return False
    rewrite(file, content.removeprefix(codecs.BOM_UTF8))
    return True
