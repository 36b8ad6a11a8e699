"""`mj diff REV`: what the working tree changes in each profile's rendered files."""

import io
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mj.providers import git
from mj.reconciler import keys
from mj.reconciler.describe import key_report, line_diff
from mj.reconciler.host.fingerprints import EXECUTABLE, hasher, with_mode
from mj.reconciler.snapshot import Snapshot
from mj.renderers import compiler
from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.renderers.library import Fetch
from mj.renderers.repository import Repository
from mj.schema import locations
from mj.schema.config import Config
from mj.schema.declarations import Fetched, Policy
from mj.schema.desired import STAGED_HOME, Document, File, KeyRules, Verb
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, has_errors
from mj.schema.masking import Masker
from mj.schema.reports import ChangeReport, KeyReport
from mj.schema.secrets import FromEnv, FromSecret
from mj.schema.values import Table, layer, with_value
from mj.workflows import hermetic
from mj.workflows.hermetic import Checkout

# Digests are only compared with each other here, and never shown or stored.
_KEY = b""
_PIECE = 1 << 20


@dataclass(frozen=True)
class ProfileDiff:
    id: str
    kind: str
    action: Verb
    # The profile's own keys and its sessions, which are in no rendered file.
    keys: list[KeyReport]
    changes: list[ChangeReport]


@dataclass
class Diff:
    commit: str
    profiles: list[ProfileDiff] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


@dataclass(frozen=True)
class _Side:
    table: Table
    draft: Draft | None


def diff(given: Path | None, environ: Mapping[str, str], revision: str, *, fetch: bool) -> Diff:
    path = locations.find_config(given, environ)
    checkout = Checkout.around(path, environ)
    config = hermetic.load(path, checkout.root)
    with (
        tempfile.TemporaryDirectory(prefix="mj-diff-") as scratch,
        hermetic.fetching(environ, wanted=fetch) as pinned,
    ):
        root = Path(os.path.realpath(scratch), checkout.root.name)
        snapshot = Snapshot(checkout.root, environ, _commit(checkout, revision), root)
        result = Diff(snapshot.commit)
        after, found = _compile(
            config, replace(checkout.repository(config), submodules=False), pinned
        )
        result.diagnostics = [one for one in found if one.rule is not Rule.NOT_CHECKED]
        before = _compile_old(snapshot, config, pinned, result.notes)
        drafts = [side.draft for side in (*before.values(), *after.values()) if side.draft]
        masker = Masker(secret for draft in drafts for secret in draft.known_secrets())
        broken = {one.profile for one in result.diagnostics if one.is_error and one.profile}
        result.notes += [
            f"The profile {name} has errors, and is left out." for name in sorted(broken)
        ]
        result.notes += [
            f"The submodule {name} is at another commit, and its files are not compared."
            for name in snapshot.moved_submodules()
        ]
        if any(one.rule is Rule.NOT_CHECKED and "--fetch" in one.cause for one in found):
            result.notes.append("What mj.lock pins is compared only with --fetch.")
        compared = (name for name in dict.fromkeys([*after, *before]) if name not in broken)
        changes = (_compare(name, before.get(name), after.get(name), masker) for name in compared)
        result.profiles = list(filter(None, changes))
    return result


def _commit(checkout: Checkout, revision: str) -> str:
    if not git.work_tree(checkout.root):
        remedy = "Run `git init` there and commit the config, or name another with `-c`."
        raise fault(Rule.GIT_FAILED, f"{checkout.root} is not in a git repository", remedy)
    if not (commit := git.commit_of(checkout.root, checkout.environ, revision)):
        remedy = "Name one commit. In CI, fetch it first: a shallow clone lacks older commits."
        raise fault(Rule.UNKNOWN_NAME, f"git knows no commit `{revision}`", remedy)
    return commit


def _compile_old(
    snapshot: Snapshot, new: Config, fetch: Fetch | None, notes: list[str]
) -> dict[str, _Side]:
    path = new.path.relative_to(snapshot.original)
    if not (old_path := snapshot.extract(snapshot.former_path(new.path))).is_file():
        notes.append(f"That commit has no {path}, so everything is new.")
        return {}
    try:
        config = hermetic.load(old_path, snapshot.root)
    except Fault:
        notes.append(f"That commit's {path.name} does not load, so everything is shown as new.")
        return {}
    if config.top.project != new.top.project:
        notes.append(
            f"`project` becomes {new.top.project}, so every session gets a new, empty home."
        )
    snapshot.extract(config.folder / locations.LOCK_FILE)
    repository = Repository(snapshot.root, original=snapshot.original, extract=snapshot.extract)
    sides, found = _compile(config, repository, fetch)
    if has_errors(found):
        notes.append("That commit's config has errors, so what they hid is shown as new.")
    return sides


def _compile(
    config: Config, repository: Repository, fetch: Fetch | None
) -> tuple[dict[str, _Side], list[Diagnostic]]:
    around, sides = hermetic.surroundings(config, repository, fetch), {}
    found = [one for own in config.diagnostics.values() for one in own]
    for name, profile in config.profiles.items():
        draft = hermetic.compile_profile(name, around) if profile.enabled else None
        own = compiler.check_table(name, around) + (draft.diagnostics if draft else [])
        found += [replace(one, profile=name) for one in own]
        sides[name] = _Side(_profile_table(config, name) | _declared_table(draft), draft)
    return sides, list(dict.fromkeys(found))


def _profile_table(config: Config, name: str) -> Table:
    profile = config.profiles[name]
    table = profile.model_dump(exclude_defaults=True, exclude={"settings", "environment"})
    for variable, value in profile.environment.items():
        # A reference is no secret, so it goes under a key that is not masked.
        if isinstance(value, FromEnv | FromSecret):
            form = "from_env" if isinstance(value, FromEnv) else "from_secret"
            table.setdefault("references", []).append(f"{variable} <- {form} {value.name}")
        else:
            table.setdefault("environment", {})[variable] = value
    for session in config.sessions.values():
        if session.profile == name and session.group:
            group = table.setdefault("sessions", {}).setdefault(
                session.group, {"target": session.target, "count": 0}
            )
            group["count"] += 1
    if config.top.default_profile == name:
        table["default_profile"] = True
    return table


def _declared_table(draft: Draft | None) -> Table:
    """What is declared for a profile and shows in no file: its pins and its policy."""
    table: Table = {}
    for book, entry in draft.declarations if draft else ():
        owner = book.entry.key if book.entry else ()
        if isinstance(entry.model, Policy):
            value = entry.model.model_dump(exclude_defaults=True, exclude={"profiles", "kinds"})
            table = with_value(table, (*owner, *entry.key), value)
        elif isinstance(entry.model, Fetched) and entry.model.git and draft:
            with suppress(Fault):
                pin = draft.around.library.pin(book, entry, entry.model)
                value = {"git": pin.git, "commit": pin.commit[:12]}
                table = layer(table, with_value({}, (*owner, *entry.key), value))
    return table


def _compare(name: str, old: _Side | None, new: _Side | None, masker: Masker) -> ProfileDiff | None:
    side = new or old
    assert side
    rules = KeyRules(sets=(("references",),))
    own = _key_changes(old.table if old else {}, new.table if new else {}, rules, masker)
    changes = (
        sorted(_file_changes(old.draft if old else None, new.draft, masker), key=lambda c: c.path)
        if new and new.draft
        else []
    )
    if not own and not changes:
        return None
    return ProfileDiff(name, side.table["kind"], _verb(old, new), own if new else [], changes)


def _file_changes(old: Draft | None, new: Draft, masker: Masker) -> Iterator[ChangeReport]:
    # Another harness gets a new home.
    old = old if old and old.profile.kind == new.profile.kind else None
    old_files, old_documents = (old.files, old.documents) if old else ({}, {})
    for path in old_documents.keys() | new.documents.keys():
        before, after = (
            side[path].value if path in side else {} for side in (old_documents, new.documents)
        )
        rules = (new.documents.get(path) or old_documents[path]).rules
        if edits := _key_changes(before, after, replace(rules, policies={}), masker):
            yield ChangeReport(path, _verb(before, after), keys=edits)
    harness = harness_for(new.profile.kind)
    for path in old_files.keys() | new.files.keys():
        old_file, file = old_files.get(path), new.files.get(path)
        if (was := _fingerprint(old_file)) != (now := _fingerprint(file)):
            lines, note = [], None
            if file:
                lines = line_diff(harness, path, (old_file or File(b"")).read, file, masker)
                note = _note(was or "", now or "", is_shown=bool(lines))
            yield ChangeReport(path, _verb(was, now), note=note, diff=lines)


def _note(was: str, now: str, *, is_shown: bool) -> str | None:
    if was.endswith(EXECUTABLE) != now.endswith(EXECUTABLE):
        return "executable" if now.endswith(EXECUTABLE) else "no longer executable"
    return None if is_shown else "its lines are not shown"


def _key_changes(before: Table, after: Table, rules: KeyRules, masker: Masker) -> list[KeyReport]:
    """A plan for a session that holds exactly the old rendering."""
    old, new = Document("json", before, rules), Document("json", after, rules)
    applied = {name: own.digest for name, own in keys.owned_keys(old, _KEY).items()}
    merged = keys.merge(new, keys.owned_keys(new, _KEY), before, [applied], _KEY)
    return [key_report(edit, STAGED_HOME, masker) for edit in merged.changes]


def _fingerprint(file: File | None) -> str | None:
    if file is None:
        return None
    seen, content = hasher(_KEY), file.content
    with io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb") as opened:
        while piece := opened.read(_PIECE) + opened.readline(_PIECE):
            # git may have converted the work tree's line endings, and not the commit's.
            seen.update(piece.replace(b"\r\n", b"\n"))
    return with_mode(seen.hexdigest(), file.mode)


def _verb(before: object, after: object) -> Verb:
    return "create" if not before else "delete" if not after else "update"
