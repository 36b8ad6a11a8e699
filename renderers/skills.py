"""Reads a profile's skills, for each harness to judge by its own rules."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from mj.renderers.draft import Draft
from mj.schema.diagnostics import Place, Rule

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_MAX_FRONT_MATTER = 1 << 16


@dataclass(frozen=True)
class Skill:
    # The folders between the skills tree and SKILL.md.
    folders: tuple[str, ...]
    source: Path
    has_bom: bool
    # The text between the `---` lines, if there are any.
    front_matter: str | None
    # None if that text is not a YAML mapping. `bad_line` is then the line at fault.
    fields: dict[str, Any] | None
    bad_line: int = 1

    @property
    def name(self) -> str:
        name = (self.fields or {}).get("name")
        return (
            name.strip() if isinstance(name, str) and name.strip() else "/".join(self.folders[-1:])
        )

    def place(self, field: str | None = None) -> Place:
        found = field and re.search(rf"^{field}\s*:", self.front_matter or "", re.MULTILINE)
        line = found.string.count("\n", 0, found.start()) + 2 if found else self.bad_line
        return Place(self.source, line, 1)


def skills_of(draft: Draft, trees: Iterable[str] = ("skills",)) -> Iterator[Skill]:
    for staged, file in sorted(draft.files.items()):
        tree, *folders, name = staged.split("/") if "/" in staged else ("", staged)
        if tree in trees and name == "SKILL.md" and isinstance(file.content, str):
            raw = draft.read(Path(file.content)) or b""
            found = _FRONT_MATTER.match(raw[:_MAX_FRONT_MATTER].decode("utf-8-sig", "replace"))
            fields, line = _load(found[1]) if found else (None, 1)
            has_bom = raw.startswith(codecs.BOM_UTF8)
            yield Skill(
                tuple(folders),
                Path(file.content),
                has_bom,
                found[1] if found else None,
                fields,
                line,
            )


def report_dropped(
    draft: Draft, harness: str, skill: Skill, why: str, remedy: str, field: str | None = None
) -> None:
    cause = f"{harness} would not load the skill `{'/'.join(skill.folders)}`: {why}"
    draft.report(Rule.SKILL_DROPPED, cause, remedy, skill.place(field))


def report_clashes(draft: Draft, loaded: Iterable[Skill]) -> None:
    first: dict[str, Skill] = {}
    for skill in loaded:
        if (other := first.setdefault(skill.name, skill)) is not skill:
            folders = " and ".join(f"`{'/'.join(one.folders)}`" for one in (other, skill))
            cause = f"the skills in {folders} are both named `{skill.name}`"
            draft.report(Rule.SKILL_CLASH, cause, "Rename one.", skill.place("name"))


@lru_cache(maxsize=4096)
def _load(front_matter: str) -> tuple[dict[str, Any] | None, int]:
    try:
        # With no types and no aliases to expand, hostile YAML stays as small as its text.
        fields = yaml.load(front_matter, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        return None, (error.problem_mark.line if error.problem_mark else 0) + 2
    except (yaml.YAMLError, RecursionError):
        return None, 2
    return (fields or {}, 1) if isinstance(fields or {}, dict) else (None, 2)
