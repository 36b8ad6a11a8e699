"""What Codex would reject or drop in files that mj can stage."""

from mj.renderers.draft import Draft
from mj.renderers.harnesses.codex import catalog
from mj.renderers.skills import Skill, report_clashes, report_dropped, skills_of
from mj.schema.diagnostics import Place, Rule
from mj.schema.documents import place_in
from mj.schema.values import table_at


def lint(draft: Draft) -> None:
    report_clashes(draft, [skill for skill in skills_of(draft) if _loads(draft, skill)])
    if draft.models is None and (draft.needs.catalog or draft.partial):
        catalog.merge(draft, {}, "unused")
    if "config.toml" not in draft.documents:
        return
    settings, sources = draft.documents["config.toml"].value, draft.origins["config.toml"]
    for name in table_at(settings, "profiles").keys() - {draft.profile.codex_profile}:
        cause = f"Codex no longer reads [profiles.{name}]"
        remedy = f"Move its keys into {name}.config.toml, and set `codex_profile` on a profile."
        draft.report(Rule.HARNESS_DROPS, cause, remedy, place_in(sources, ("profiles", name)))


def _loads(draft: Draft, skill: Skill) -> bool:
    if skill.has_bom:
        cause = f"Codex would not load the skill `{skill.name}`: it starts with a byte order mark"
        draft.report(
            Rule.BYTE_ORDER_MARK, cause, "Run `mj doctor --fix`.", Place(skill.source, 1, 1)
        )
        return False
    if skill.front_matter is None:
        remedy = "Start the file with `---`, a `name`, a `description` and `---`."
        report_dropped(draft, "Codex", skill, "it has no front matter", remedy)
        return False
    return True
