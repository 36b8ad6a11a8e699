"""What Claude Code would ignore in files that mj can stage."""

from mj.renderers.draft import Draft
from mj.renderers.skills import report_clashes, skills_of


def lint(draft: Draft) -> None:
    report_clashes(draft, [skill for skill in skills_of(draft) if len(skill.folders) == 1])
