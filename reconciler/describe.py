"""A plan as it may be shown: with line diffs, and with every secret masked."""

import json
import os
import re
from collections.abc import Callable
from difflib import unified_diff
from functools import partial
from pathlib import Path

from mj.reconciler.host import safe
from mj.reconciler.hosts import unwrap
from mj.reconciler.keys import KeyChange
from mj.reconciler.plan import Change, Plan, SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.sites import site_in
from mj.renderers.harnesses.base import Harness
from mj.schema import documents
from mj.schema.desired import File, Policy, Verb
from mj.schema.diagnostics import Fault
from mj.schema.facts import CATALOG_FILE
from mj.schema.masking import MASK, Masker, is_credential_name
from mj.schema.reports import ChangeReport, KeyReport, SessionReport
from mj.schema.values import ABSENT, dotted, map_strings

# Comparing lines can take quadratic time.
_MAX_DIFF_BYTES = 1 << 20
_MAX_DIFF_LINES = 3000
# Other formats can hold secrets that no name or shape gives away.
_PROSE_OR_CODE = re.compile(r"\.(md|mdx|txt|rules|sh|bash|py|[mc]?[jt]s|rb|html|css)$")
_STRUCTURED: dict[str, documents.Syntax] = {".json": "jsonc", ".jsonc": "jsonc", ".toml": "toml"}


def describe(project: Project, plan: Plan, *, diffs: bool = True) -> list[SessionReport]:
    """Sessions with the same changes share one list of them. `diffs` reads the live files."""
    profiles = {entry.profile: entry.compiled for entry in plan.sessions if entry.compiled}
    masker = Masker(secret for compiled in profiles.values() for secret in compiled.desired.secrets)
    described: dict[tuple[int, str], list[ChangeReport]] = {}
    reports, far = [], _read_from_sites(project, plan) if diffs else {}

    def read(home: str, path: str) -> bytes | None:
        return unwrap(far.get((home, path))) if site_in(home) else safe.read(home, path)

    for entry in plan.sessions:
        shown = entry.changes if entry.pending else []
        key = id(shown) if shown else 0, repr(entry.logins)
        if key not in described:
            home = project.home(entry.home) if entry.kind else ""
            there = (project.sites.last_known_path(home) or home) if shown else ""
            reader = partial(read, home) if diffs else None
            changes = [_change(entry, change, there, masker, reader) for change in shown]
            changes += [
                ChangeReport(path, verb, note=what) for path, (verb, what) in entry.logins.items()
            ]
            described[key] = sorted(changes, key=lambda change: change.path)
        environment = entry.environment if entry.pending else {}
        declared = entry.compiled.desired.declared if entry.compiled else {}
        values = masker.value(
            ("environment",), {n: declared[n] for n in environment if n in declared}
        )
        addresses = {name: shown for name, shown in values.items() if shown != MASK}
        reports.append(
            SessionReport(
                *(entry.id, entry.profile, entry.target, entry.action, described[key]),
                *(entry.kind, entry.note, environment, addresses, dict(entry.set_aside)),
            )
        )
    return reports


def _read_from_sites(project: Project, plan: Plan) -> dict[tuple[str, str], bytes | OSError | None]:
    """The old content of the files whose lines will be compared, by (home, path)."""
    distinct: dict[tuple[int, str], SessionPlan] = {}
    for entry in filter(lambda entry: entry.pending and entry.site, plan.sessions):
        distinct.setdefault((id(entry.changes), repr(entry.logins)), entry)
    wanted = [
        (project.home(entry.home), change.path)
        for entry in distinct.values()
        for change in entry.changes
        if entry.compiled and change.action == "update"
        if (file := entry.compiled.desired.files.get(change.path))
        if _may_show(entry.compiled.harness, change.path, file)
    ]
    found = project.sites.each(safe.read, [(*place, _MAX_DIFF_BYTES) for place in wanted])
    return dict(zip(wanted, found, strict=True))


def _change(
    entry: SessionPlan,
    change: Change,
    home: str,
    masker: Masker,
    read: Callable[[str], bytes | None] | None,
) -> ChangeReport:
    assert entry.compiled
    if change.path == CATALOG_FILE and entry.compiled.desired.is_provisional:
        pending = "fetched from the provider's new URL, with the key, once you agree"
        return ChangeReport(change.path, change.action, note=pending)
    keys = [key_report(edit, home, masker) for edit in change.keys]
    lines: list[str] = []
    if read and change.action == "update" and change.path in entry.compiled.desired.files:
        file, harness = entry.compiled.desired.files[change.path], entry.compiled.harness
        lines = line_diff(harness, change.path, partial(read, change.path), file, masker)
    note = None
    if change.before and change.after and change.before[:32] == change.after[:32]:
        note = "execute bit"
    return ChangeReport(
        change.path, change.action, change.drift, change.displaces, note, keys, lines
    )


def key_report(edit: KeyChange, home: str, masker: Masker) -> KeyReport:
    def shown(value: object) -> object:
        masked = None if value is ABSENT else masker.value(edit.key, value)
        return map_strings(masked, lambda text: text.replace(home, "<home>"), keys=True)

    verb: Verb = (
        "create" if edit.before is ABSENT else "delete" if edit.after is ABSENT else "update"
    )
    name = dotted(tuple(masker.text(part).replace(home, "<home>") for part in edit.key))
    return KeyReport(
        name + "[]" * edit.is_element, verb, shown(edit.before), shown(edit.after), edit.drift
    )


def line_diff(
    harness: Harness, path: str, read_old: Callable[[], bytes | None], file: File, masker: Masker
) -> list[str]:
    """Empty for a file whose lines cannot be shown, or not safely."""
    if not _may_show(harness, path, file):
        return []
    extension = os.path.splitext(path)[1]
    try:
        old, new = (_lines(raw or b"", extension, masker) for raw in (read_old(), file.read()))
    except OSError, ValueError, Fault:
        return []
    lines = list(unified_diff(old, new, lineterm="", n=2))[2:]
    if extension in _STRUCTURED:
        return lines
    # Compared before masking, so that a changed secret still shows as a changed line.
    return [line[0] + masker.line(line[1:]) for line in lines]


def _may_show(harness: Harness, path: str, file: File) -> bool:
    stem, extension = os.path.splitext(os.path.basename(path))
    entry = harness.entries.get(path.partition("/")[0])
    # A file that settings merely point at may be a key and nothing else.
    public = entry is Policy.ENFORCE and not is_credential_name(stem)
    if not (public or extension == ".md" or isinstance(file.content, bytes)):
        return False
    return extension in _STRUCTURED or bool(_PROSE_OR_CODE.fullmatch(extension))


def _lines(raw: bytes, extension: str, masker: Masker) -> list[str]:
    if len(raw) > _MAX_DIFF_BYTES:
        raise ValueError("too large to compare")
    if raw and (syntax := _STRUCTURED.get(extension)):
        raw = json.dumps(
            masker.value((), documents.parse(raw, syntax, Path()).value), indent=2
        ).encode()
    if len(lines := raw.decode("utf-8-sig").splitlines()) > _MAX_DIFF_LINES:
        raise ValueError("too long to compare")
    return lines
