"""What Codex 0.183 would reject or drop in files that mj can stage."""

import ast
import codecs
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from mj.renderers import skills
from mj.renderers.draft import Draft
from mj.renderers.front_matter import FrontMatter, quoting
from mj.renderers.harnesses.codex import catalog
from mj.renderers.harnesses.codex.settings import CONFIG, HOOKS, idle_hooks, rejected
from mj.renderers.shapes import FILLED, Misfit, each, misfits, report_misfit
from mj.renderers.skills import Flaw, Skill
from mj.schema.diagnostics import Place, Rule, not_checked
from mj.schema.documents import Source, Syntax, place_in
from mj.schema.values import Table, lookup, table_at

_MAX_SKILL_NAME = 64
_DECISIONS = ("allow", "prompt", "forbidden")
_REMOVE_MARK = "Run `mj doctor --fix`."
_NO_START = "Codex would not start"
_NO_HOOK = "Codex would not run a hook"


def lint(draft: Draft) -> None:
    skills.lint_skills(draft, _SKILLS)
    settings: Table = {}
    if "config.toml" in draft.documents:
        settings = draft.documents["config.toml"].value
        _check_settings(draft, settings, draft.origins["config.toml"])
    _check_catalog(draft, settings)
    roles = table_at(settings, "agents").values()
    declared = {os.path.normpath(str(lookup(role, "config_file"))) for role in roles}
    for staged in sorted(draft.files):
        if staged == "hooks.json":
            _check_hooks(draft)
        elif staged.startswith("agents/") and staged.endswith(".toml"):
            _check_agent(draft, staged, declared)
        elif os.path.dirname(staged) == "rules" and staged.endswith(".rules"):
            _check_rules(draft, staged)


def _skill_flaws(skill: Skill, front: FrontMatter) -> Iterator[Flaw]:
    if skill.has_bom:
        yield Flaw("it starts with a byte order mark", _REMOVE_MARK, rule=Rule.BYTE_ORDER_MARK)
    if skill.garbled_line:
        yield Flaw("it is not UTF-8 text", "Save it with the UTF-8 encoding.", skill.garbled_line)
        return
    if flaw := skills.unreadable(skill, front):
        yield flaw
        return
    yield from skills.repeated(front, ("name", "description", "metadata"))
    for key in ("name", "description"):
        if front.text(key) is None and not front.is_null(key):
            yield skills.not_text(front, key)
        elif key == "description" and not (front.text(key) or "").strip():
            yield skills.missing(front, key)
    if len(" ".join((front.text("name") or skill.parts[-2]).split())) > _MAX_SKILL_NAME:
        why = f"its name is longer than {_MAX_SKILL_NAME} characters"
        yield Flaw(why, "Give it a shorter `name`.", front.line("name"))
    if metadata := front.table("metadata"):
        if metadata.text(key := "short-description") is None and not metadata.is_null(key):
            yield replace(skills.not_text(metadata, key), line=front.line("metadata"))
    elif not front.is_null("metadata"):
        remedy = "Put indented `key: value` lines under it, or remove it."
        yield Flaw("its `metadata` is not a mapping", remedy, front.line("metadata"))


_SKILLS = skills.Reader(
    "Codex",
    _skill_flaws,
    quoting(r"[\[{@`]|.*:[ \t]+\S"),
    skipped_folder=lambda skill: skills.hidden_folder(skill.folders),
)


def _check_settings(draft: Draft, settings: Table, sources: list[Source]) -> None:
    for misfit in rejected(settings):
        report_misfit(draft, Rule.HARNESS_REJECTS, _NO_START, misfit, settings, sources)
    for misfit in idle_hooks(table_at(settings, "hooks")):
        report_misfit(draft, Rule.HARNESS_DROPS, _NO_HOOK, misfit, settings, sources)
    for name in sorted(table_at(settings, "profiles").keys() - {draft.profile.codex_profile}):
        cause = f"Codex no longer reads [profiles.{name}]"
        remedy = f"Move its keys into {name}.config.toml, and set `codex_profile` on a profile."
        draft.report(Rule.HARNESS_DROPS, cause, remedy, place_in(sources, ("profiles", name)))


def _check_catalog(draft: Draft, settings: Table) -> None:
    written = settings.get("model_catalog_json")
    # A layer that was not read may choose a custom provider, for which mj builds the catalog.
    if draft.needs.catalog or (draft.partial and "model_provider" not in settings):
        if draft.models is None:
            catalog.merge(draft, {}, "unused")
        if written and not draft.needs.catalog:
            place = place_in(draft.origins["config.toml"], ("model_catalog_json",))
            what = "`model_catalog_json`, which is unused if another layer picks a custom provider"
            draft.diagnostics.append(not_checked(what, place))
    elif isinstance(written, str) and "\0" not in written:
        if written.startswith(("/", "~/")):
            written = str(draft.around.locate(written))
        if source := _parse(draft, written, "json"):
            _report(draft, Rule.HARNESS_REJECTS, _NO_START, source, catalog.rejected(source.value))


def _check_hooks(draft: Draft) -> None:
    if not (source := _parse(draft, "hooks.json", "json")):
        return
    outcome = "Codex would ignore all of hooks.json"
    _report(draft, Rule.HARNESS_REJECTS, outcome, source, misfits(source.value, {"hooks": HOOKS}))
    strays = [
        Misfit((key,), "is at the top level", "Move an event under `hooks`. Remove anything else.")
        for key in source.value
        if key not in ("hooks", "description")
    ]
    _report(draft, Rule.HARNESS_DROPS, outcome, source, strays)
    idle = idle_hooks(table_at(source.value, "hooks"))
    _report(draft, Rule.HARNESS_DROPS, _NO_HOOK, source, idle)


def _check_agent(draft: Draft, staged: str, declared: set[str]) -> None:
    if not (source := _parse(draft, staged, "toml")):
        return
    outcome = f"Codex would ignore the agent in {staged}"
    # The config names and describes an agent that it declares, perhaps in a layer not read.
    is_declared = any(path == staged or path.endswith(f"/{staged}") for path in declared)
    own = {} if is_declared else each(FILLED, "name! description! developer_instructions!")
    for misfit in misfits(source.value, CONFIG | own):
        report_misfit(draft, Rule.HARNESS_DROPS, outcome, misfit, source.value, [source])


def _check_rules(draft: Draft, staged: str) -> None:
    """Rules are written in Starlark, whose syntax is a subset of Python's."""
    if not (path := _source_of(draft, staged)):
        return

    def report(problem: str, remedy: str, line: int | None) -> None:
        cause = f"{_NO_START}: {staged} {problem}"
        draft.report(Rule.HARNESS_REJECTS, cause, remedy, Place(path, line or 1, 1))

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_unmarked(draft, path).decode())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        remedy = "Check the quotes, commas and brackets here."
        report("does not parse", remedy, getattr(error, "lineno", None))
        return
    for node in ast.walk(tree):
        match node:
            case ast.keyword("decision", ast.Constant(value)) if value not in _DECISIONS:
                remedy = f"Use one of: {', '.join(_DECISIONS)}."
                report("has a `decision` that is not allowed", remedy, node.lineno)


def _report(draft: Draft, rule: Rule, outcome: str, file: Source, found: Iterable[Misfit]) -> None:
    """For a file that is staged whole, so that no other layer can fill its gaps."""
    for misfit in found:
        report_misfit(draft, rule, outcome, replace(misfit, is_gap=False), file.value, [file])


def _source_of(draft: Draft, written: str) -> Path | None:
    paths = (Path(os.path.normpath(root / written)) for root in reversed(draft.roots))
    return next(filter(draft.exists, paths), None)


def _parse(draft: Draft, written: str, syntax: Syntax) -> Source | None:
    if not (path := _source_of(draft, written)):
        return None
    # A file that does not parse hides nothing of the config, as a settings layer would.
    partial = draft.partial
    source = draft.parse(path, syntax)
    draft.partial = partial
    if source and syntax == "json" and not _unmarked(draft, path).strip():
        cause, remedy = f"Codex cannot read {path.name}: it is empty", "Fill it in, or remove it."
        draft.report(Rule.HARNESS_REJECTS, cause, remedy, Place(path, 1, 1))
        return None
    return source


def _unmarked(draft: Draft, path: Path) -> bytes:
    """Reports a byte order mark, which Codex takes only in TOML."""
    raw = draft.read(path) or b""
    if raw.startswith(codecs.BOM_UTF8):
        cause = f"Codex cannot read {path.name}: it starts with a byte order mark"
        draft.report(Rule.BYTE_ORDER_MARK, cause, _REMOVE_MARK, Place(path, 1, 1))
    return raw.removeprefix(codecs.BOM_UTF8)
