"""Reads a profile's skills, for each harness to judge by its own rules."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mj.renderers.draft import Draft
from mj.renderers.front_matter import FrontMatter, Repair, parse
from mj.schema.diagnostics import Place, Rule

_FENCES = re.compile(r"([ \t]*)---[ \t]*\r?\n(.*?)^\1?---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_FILE = "SKILL.md"


@dataclass(frozen=True)
class Flaw:
    """Why a harness would not load a skill."""

    why: str
    remedy: str
    line: int = 1
    rule: Rule = Rule.SKILL_DROPPED


@dataclass(frozen=True)
class Skill:
    # The staged path, split at its slashes.
    parts: tuple[str, ...]
    source: Path
    has_bom: bool
    # The first line that is not UTF-8.
    garbled_line: int | None
    # The text between the `---` lines, if there are any.
    header: str | None
    is_indented: bool

    @property
    def folders(self) -> tuple[str, ...]:
        """Those between the skills tree and the file."""
        return self.parts[1:-1]

    @property
    def label(self) -> str:
        return "/".join(self.folders or self.parts)

    def front_matter(self, repair: Repair | None = None) -> FrontMatter:
        return parse(self.header or "", repair)


@dataclass(frozen=True)
class Reader:
    """How one harness finds and reads skills."""

    harness: str
    flaws: Callable[[Skill, FrontMatter], Iterable[Flaw]]
    # What it does to YAML that does not parse, before it tries again.
    repair: Repair | None = None
    trees: tuple[str, ...] = ("skills",)
    # How many folders may lie between the tree and SKILL.md.
    depths: range = range(7)
    # Whether skills/NAME.md is a skill too.
    takes_loose_files: bool = False
    # The folder on the way to a skill that it does not look into.
    skipped_folder: Callable[[Skill], str | None] = lambda _: None
    # Whether a skill's folder is searched for more skills.
    looks_inside: Callable[[Skill], bool] = lambda _: True
    # What it tells skills apart by, if not by their names.
    identity: Callable[[Skill, str], str] = lambda _, name: name


def lint_skills(draft: Draft, reader: Reader) -> None:
    skills = list(skills_of(draft, reader.trees))
    by_folder = {skill.parts[:-1]: skill for skill in skills}
    loaded = []
    for skill in skills:
        flaws = list(_out_of_reach(skill, reader, by_folder))
        flaws = flaws or list(reader.flaws(skill, skill.front_matter(reader.repair)))
        _report(draft, reader, skill, flaws)
        loaded += [] if flaws else [skill]
    for skill in _misnamed(draft, reader, by_folder):
        remedy = f"Save it as {_FILE}, in capitals, in a folder of its own."
        _report(draft, reader, skill, [Flaw(f"its file is not named {_FILE}", remedy)])
    report_clashes(draft, loaded, reader)


def skills_of(draft: Draft, trees: Iterable[str] = ("skills",)) -> Iterator[Skill]:
    return (_read(draft, *found) for found in _markdown(draft, trees) if found[0][-1] == _FILE)


def report_clashes(draft: Draft, loaded: Iterable[Skill], reader: Reader | None = None) -> None:
    first: dict[tuple[int, str], Skill] = {}
    for skill in loaded:
        front = skill.front_matter(reader.repair if reader else None)
        name = (front.text("name") or "").strip() or skill.parts[-2]
        for key in enumerate((name, reader.identity(skill, name) if reader else name)):
            if (other := first.setdefault(key, skill)) is not skill:
                folders = " and ".join(f"`{'/'.join(one.parts[:-1])}`" for one in (other, skill))
                cause = f"the skills in {folders} are both named `{key[1]}`"
                place = Place(skill.source, front.line("name"), 1)
                draft.report(Rule.SKILL_CLASH, cause, "Rename one.", place)
                break


def unreadable(skill: Skill, front: FrontMatter, *, takes_indent: bool = True) -> Flaw | None:
    if skill.header is None or (skill.is_indented and not takes_indent):
        remedy = "Start the file with the lines `---`, `name: ...`, `description: ...` and `---`."
        return Flaw("it has no front matter", remedy)
    if front.bad_line:
        remedy = 'Write `key: "value"`, with the whole value in quotes, and indent with spaces.'
        return Flaw("its front matter is not valid YAML", remedy, front.bad_line)
    return None


def repeated(front: FrontMatter, keys: Iterable[str]) -> Iterator[Flaw]:
    for key in keys:
        if key in front.repeated:
            yield Flaw("its front matter has a key twice", "Remove one.", front.line(key))


def tagged(front: FrontMatter) -> Iterator[Flaw]:
    for key in filter(front.is_tagged, front.fields):
        why = "a value in its front matter starts with `!`"
        yield Flaw(why, "Put the value in quotes.", front.line(key))


def missing(front: FrontMatter, key: str) -> Flaw:
    return Flaw(f"it has no `{key}`", f'Write `{key}: "..."` in the front matter.', front.line(key))


def not_text(front: FrontMatter, key: str) -> Flaw:
    return Flaw(f"its `{key}` is not text", "Give it a value in quotes.", front.line(key))


def hidden_folder(folders: Iterable[str], *also: str) -> str | None:
    return next((name for name in folders if name.startswith(".") or name in also), None)


def _out_of_reach(
    skill: Skill, reader: Reader, by_folder: dict[tuple[str, ...], Skill]
) -> Iterator[Flaw]:
    # These two only warn: a hidden folder can be an archive, and an inner skill a template.
    outer = (by_folder.get(skill.parts[:end]) for end in range(1, len(skill.parts) - 1))
    move = f"Move it to {skill.parts[0]}/NAME/{_FILE}."
    if folder := reader.skipped_folder(skill):
        yield Flaw(f"it does not look in `{folder}`", move, rule=Rule.HARNESS_DROPS)
    elif around := next((one for one in outer if one and not reader.looks_inside(one)), None):
        yield Flaw(f"it lies inside the skill `{around.label}`", move, rule=Rule.HARNESS_DROPS)
    elif len(skill.folders) not in reader.depths:
        yield Flaw("it lies too deep" if skill.folders else "it has no folder of its own", move)


def _misnamed(
    draft: Draft, reader: Reader, by_folder: dict[tuple[str, ...], Skill]
) -> Iterator[Skill]:
    for parts, source in _markdown(draft, reader.trees):
        if any(parts[:end] in by_folder for end in range(1, len(parts))):
            continue
        if len(parts) > 2:
            if parts[-1].lower() == _FILE.lower():
                yield _read(draft, parts, source)
        elif not reader.takes_loose_files:
            # A description tells a skill from a README.
            skill = _read(draft, parts, source)
            if skill.front_matter(reader.repair).text("description"):
                yield skill


def _report(draft: Draft, reader: Reader, skill: Skill, flaws: Iterable[Flaw]) -> None:
    for flaw in flaws:
        cause = f"{reader.harness} would not load the skill `{skill.label}`: {flaw.why}"
        draft.report(flaw.rule, cause, flaw.remedy, Place(skill.source, flaw.line, 1))


def _markdown(draft: Draft, trees: Iterable[str]) -> Iterator[tuple[tuple[str, ...], Path]]:
    prefixes = tuple(f"{tree}/" for tree in trees)
    for staged in sorted(draft.files):
        source = draft.files[staged].content
        if staged.startswith(prefixes) and staged[-3:].lower() == ".md" and isinstance(source, str):
            yield tuple(staged.split("/")), Path(source)


def _read(draft: Draft, parts: tuple[str, ...], source: Path) -> Skill:
    raw = draft.read(source) or b""
    text = raw.decode("utf-8-sig", "replace")
    try:
        raw.decode()
        garbled_line = None
    except UnicodeDecodeError as error:
        garbled_line = raw.count(b"\n", 0, error.start) + 1
    found = _FENCES.match(text)
    indent, header = found.groups() if found else ("", None)
    return Skill(parts, source, raw.startswith(codecs.BOM_UTF8), garbled_line, header, bool(indent))
