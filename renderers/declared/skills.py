"""`[skills.*]`, and the skill that teaches an agent to use mj."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mj.renderers.draft import Draft
from mj.renderers.library import Book, Spot
from mj.schema.bundles import Entry
from mj.schema.declarations import Skills
from mj.schema.desired import File
from mj.schema.diagnostics import Place, Rule, fault, suggest
from mj.schema.documents import unreadable

TREE = "skills"
MANAGED = "mj"
_FILE = "SKILL.md"
# How many folders may lie between a source and a skill, as in skills/office/pdf.
_DEPTH = 3


@cache
def managed() -> dict[str, File]:
    return {f"{TREE}/{MANAGED}/{_FILE}": File(Path(__file__).with_name("skill.md").read_bytes())}


def add(draft: Draft) -> None:
    # By name in lower case, since macOS does not tell the folders' cases apart.
    sources: dict[str, str] = {}
    for path, file in list(draft.files.items()):
        tree, _, below = path.partition("/")
        name, _, inner = below.partition("/")
        if tree != TREE or name.lower() in sources:
            continue
        if name.lower() == MANAGED:
            del draft.files[path]
            if inner == _FILE and isinstance(file.content, str):
                cause = f"the skill in {TREE}/{name} is not staged, as mj's own has that name"
                draft.report(Rule.ENTRY_SKIPPED, cause, "Rename it.", Place(Path(file.content)))
        elif isinstance(file.content, str):
            sources[name.lower()] = file.content.removesuffix(path) + f"{TREE}/{name}"
    sources[MANAGED] = "mj itself"

    library = draft.around.library
    for book, entry, declared in draft.declared_as(Skills):
        with draft.reporting():
            spot = library.source(book, entry, declared)
            with draft.walker.fenced(spot.fence, is_fetched=library.is_fetched(spot.fence)):
                for name, folder in _chosen(draft, book, entry, declared, spot):
                    label = f"{book.label(entry)} ({os.path.relpath(folder, spot.path.parent)})"
                    label = book.label(entry) if folder == spot.path else label
                    if f"{TREE}/{name}" in draft.withheld:
                        sources[name.lower()] = "the harness itself"
                    if other := sources.get(name.lower()):
                        cause = f"the skill `{name}` comes from both {other} and {label}"
                        remedy = "Remove one, or list the others in `only`."
                        draft.report(Rule.DECLARED_TWICE, cause, remedy, entry.place())
                        continue
                    sources[name.lower()] = label
                    found = list(draft.walker.walk(folder.parent, folder.name, f"{TREE}/{name}"))
                    library.note(spot.fence, (source for _, source, _ in found))
                    draft.files |= {path: File(source, mode) for path, source, mode in found}


def _chosen(
    draft: Draft, book: Book, entry: Entry, declared: Skills, spot: Spot
) -> list[tuple[str, Path]]:
    root = spot.path.parent if spot.path.name == _FILE else spot.path
    if not spot.fence:
        draft.walker.check_overlap(root, entry.place)
    found = [(folder.name, folder) for folder in _find(draft, root, _DEPTH)]
    if spot.fence and found == [(root.name, spot.fence.root)]:
        found = [(entry.key[1], root)]  # A whole repository has no name of its own.
    for _, folder in found:
        if draft.around.config.folder.is_relative_to(os.path.realpath(folder)):
            cause = f"{book.label(entry)} holds the config's own folder, with secrets.toml"
            raise fault(
                Rule.OVERLAP, cause, "Give the skill a folder of its own.", entry.place("path")
            )
    if not found:
        cause = f"{book.label(entry)} has no folder with a {_FILE}"
        rule = Rule.FILE_MISSING if declared.git else Rule.ENTRY_SKIPPED
        draft.report(rule, cause, "Add a skill, or correct `path`.", entry.place("path"))
    names = [name for name, _ in found]
    for index, name in enumerate(declared.only or ()):
        if name not in names:
            cause = f"{book.label(entry)} has no skill `{name}`"
            raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, names), entry.place("only", index))
    return [skill for skill in found if declared.only is None or skill[0] in declared.only]


def _find(draft: Draft, folder: Path, depth: int) -> Iterator[Path]:
    if not draft.walker.may_search(folder, is_start=depth == _DEPTH):
        return
    draft.consulted |= {str(folder), f"{folder}/"}
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise unreadable(folder, error) from None
    # In any case, so that doctor can say what is wrong with a skill.md.
    if _FILE.lower() in map(str.lower, names):
        yield folder
        return
    for name in names if depth else ():
        if not name.startswith(".") and name != "node_modules":
            yield from _find(draft, folder / name, depth - 1)
