"""Keeps the paths in Codex's config meaning the same in a staged home."""

import os
import re
from collections.abc import Iterator
from typing import Any

from mj.renderers.draft import Draft
from mj.schema.desired import STAGED_HOME
from mj.schema.diagnostics import Rule
from mj.schema.documents import Source, place_in
from mj.schema.values import Key, Table, dotted, lookup, table_at, with_value

_REQUIRED_FILES = (
    "model_instructions_file",
    "experimental_compact_prompt_file",
    "model_catalog_json",
)


def follow(draft: Draft, settings: Table, sources: list[Source]) -> Table:
    """Stage the files that `settings` refers to, and repoint its paths into the home."""
    references: list[tuple[Key, Rule]] = [
        ((key,), Rule.FILE_MISSING)
        for key in _REQUIRED_FILES
        if not (key == "model_catalog_json" and draft.needs.catalog)
    ]
    references += [
        (("agents", role, "config_file"), Rule.HARNESS_DROPS)
        for role in table_at(settings, "agents")
    ]
    for key, rule in references:
        if isinstance(written := lookup(settings, *key), str):
            if path := draft.refer(written):
                settings = with_value(settings, key, path)
            else:
                cause = f"`{dotted(key)}` names {written}, which does not exist"
                remedy = "Create the file or correct the path. A relative one starts at the home."
                remedy += " git must not ignore it." if draft.around.repository else ""
                draft.report_missing(rule, cause, remedy, place_in(sources, key), written)
    for name in ("sqlite_home", "log_dir"):
        if isinstance(written := settings.get(name), str):
            settings = settings | {name: _relocated(draft, written)}
    if isinstance(skills := lookup(settings, "skills", "config"), list):
        staged = _staged_skills(draft)
        entries = [moved for entry in skills for moved in _skill_entries(draft, entry, staged)]
        settings = with_value(settings, ("skills", "config"), entries)
    return settings


def _relocated(draft: Draft, written: str) -> str:
    if not written.startswith(("/", "~/")):
        return written
    moved = draft.relocated(str(draft.around.config.expand(written)))
    return moved if moved.startswith(STAGED_HOME) else written


def _staged_skills(draft: Draft) -> dict[str, list[str]]:
    """By the real path of their source."""
    found: dict[str, list[str]] = {}
    for staged, file in draft.files.items():
        if staged.endswith("/SKILL.md") and isinstance(file.content, str):
            found.setdefault(os.path.realpath(file.content), []).append(f"{STAGED_HOME}/{staged}")
    return found


def _skill_entries(draft: Draft, entry: Any, staged: dict[str, list[str]]) -> list[Any]:
    """Codex matches a skill by its real path, which for a linked one lies outside the home."""
    written = lookup(entry, "path")
    if not isinstance(written, str) or "\0" in written:
        return [entry]
    named = draft.around.config.expand(written) if written[:1] == "~" else draft.home / written
    copies = [entry | {"path": path} for path in staged.get(os.path.realpath(named), ())]
    if not _relocated(draft, str(named)).startswith(STAGED_HOME):
        # The original may still be found by another route, such as ~/.agents/skills.
        return [entry, *copies]
    return copies or [entry | {"path": _relocated(draft, written)}]


def carry_hook_trust(draft: Draft, settings: Table, sources: list[Source]) -> Table:
    """Repeat each trust record under the staged hook's key. No hash, and so no trust, changes.

    The old keys stay, because a project's own hooks can have those very paths.
    """
    state = table_at(settings, "hooks", "state")
    carried = {
        staged_key: record
        for key, record in state.items()
        for staged_key in _staged_hook_keys(draft, key, settings, sources)
    }
    return with_value(settings, ("hooks", "state"), state | carried) if carried else settings


def _staged_hook_keys(
    draft: Draft, key: str, settings: Table, sources: list[Source]
) -> Iterator[str]:
    found = re.fullmatch(r"(.+):(\w+):(\d{1,9}):(\d+)", key)
    if not found or not (moved := draft.relocated(found[1])).startswith(STAGED_HOME):
        return
    if not moved.endswith("config.toml"):
        yield moved + key[found.end(1) :]
        return
    # The hooks of all layers are joined in one file, which changes their positions.
    event = found[2].title().replace("_", "")
    joined = lookup(settings, "hooks", event)
    for source in sources:
        if os.path.realpath(source.path) == os.path.realpath(found[1]):
            group = lookup(source.value, "hooks", event, int(found[3]))
            if isinstance(joined, list) and group in joined:
                yield f"{STAGED_HOME}/config.toml:{found[2]}:{joined.index(group)}:{found[4]}"
