"""The skills that OpenCode 2.2 would not load."""

import re
from collections.abc import Iterator

from mj.renderers import skills
from mj.renderers.draft import Draft
from mj.renderers.front_matter import FrontMatter
from mj.renderers.skills import Flaw, Reader, Skill


def lint(draft: Draft) -> None:
    skills.lint_skills(draft, _READER)


def _flaws(skill: Skill, front: FrontMatter) -> Iterator[Flaw]:
    if flaw := skills.unreadable(skill, front, takes_indent=False):
        yield flaw
        return
    yield from skills.repeated(front, front.fields)
    yield from skills.tagged(front)
    if "description" not in front.fields:
        yield skills.missing(front, "description")
    for key in ("name", "description"):
        if key in front.fields and front.string(key) is None:
            yield skills.not_text(front, key)


def _repair(source: str) -> str:
    """A value with a colon becomes a block, and a tab at the start of a line does no harm."""
    source = re.sub(r"(?m)^\t+", "", source)
    return re.sub(r"""(?m)^(\w+):[ \t]*+(?!['"|>])(?=.*:)""", r"\1: |-\n  ", source)


_READER = Reader(
    "OpenCode",
    _flaws,
    _repair,
    trees=("skills", "skill"),
    takes_loose_files=True,
    skipped_folder=lambda skill: skills.hidden_folder(skill.folders, "node_modules"),
    looks_inside=lambda _: False,
    identity=lambda skill, _: skill.parts[-2],
)
