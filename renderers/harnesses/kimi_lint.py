"""The skills that Kimi Code 2.11 would not load."""

from collections.abc import Iterator

from mj.renderers import skills
from mj.renderers.draft import Draft
from mj.renderers.front_matter import FrontMatter
from mj.renderers.skills import Flaw, Reader, Skill

_TYPES = ("prompt", "inline", "flow", "reference")


def lint(draft: Draft) -> None:
    skills.lint_skills(draft, _READER)


def _flaws(skill: Skill, front: FrontMatter) -> Iterator[Flaw]:
    if flaw := skills.unreadable(skill, front):
        yield flaw
        return
    yield from skills.repeated(front, front.fields)
    yield from skills.tagged(front)
    for key in ("name", "description"):
        if not (front.string(key) or "").strip():
            is_blank = front.is_null(key) or front.string(key) is not None
            yield skills.missing(front, key) if is_blank else skills.not_text(front, key)
    if "type" in front.fields and front.text("type") not in _TYPES:
        remedy = f"Remove it, or use one of: {', '.join(_TYPES)}."
        yield Flaw("its `type` is not one that Kimi Code knows", remedy, front.line("type"))


def _has_sub_skills(skill: Skill) -> bool:
    front = skill.front_matter()
    return not skill.folders or any(
        table and table.text(key) == "true"
        for table in (front, front.table("metadata"))
        for key in ("has-sub-skill", "hasSubSkill")
    )


_READER = Reader(
    "Kimi Code",
    _flaws,
    depths=range(1, 10),
    takes_loose_files=True,
    skipped_folder=lambda skill: skills.hidden_folder(skill.folders[:-1], "node_modules"),
    looks_inside=_has_sub_skills,
    identity=lambda _, name: name.lower(),
)
