"""`mj adopt`: takes what a person added inside a session into the config."""

import glob
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from mj.providers import git
from mj.reconciler import keys
from mj.reconciler.compiled import Compiled
from mj.reconciler.host import records, safe
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.reconciler.survey import Survey
from mj.renderers.declared.skills import TREE
from mj.renderers.draft import Draft
from mj.renderers.sources import NEVER_STAGED
from mj.schema import documents
from mj.schema.declarations import Server
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.schema.documents import Source
from mj.schema.facts import Network
from mj.schema.locations import SECRETS_FILE
from mj.schema.masking import Masker
from mj.schema.profiles import Profile
from mj.schema.validation import Model, is_id, validate
from mj.schema.values import Key, Table, dotted, layer, lookup, matches, strings_in
from mj.workflows.authoring import appending
from mj.workflows.authoring.editing import edited
from mj.workflows.authoring.references import (
    Unfit,
    Vault,
    declaration,
    require_public,
    require_toml,
)
from mj.workflows.doctor import plain_text

_MAX_SKILL_BYTES = 256 << 20


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    # The table of the config that it becomes, or adds to.
    key: Key
    value: Any = field(repr=False)
    # By path below the config's folder: content and mode.
    files: dict[str, tuple[bytes, int]] = field(default_factory=dict, repr=False)
    # By staged file, the keys that the next apply replaces with the config's version.
    replaces: dict[str, list[Key]] = field(default_factory=dict)

    @property
    def goes_to(self) -> str:
        return dotted(self.key)

    @property
    def shown_value(self) -> Any:
        return Masker().value(self.key, self.value) if self.kind == "setting" else None


@dataclass
class Found:
    project: Project
    row: Recorded
    vault: Vault
    items: list[Item] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def find(project: Project, session: str, names: Sequence[str]) -> Found:
    project.prepare_data()
    project.check_owner()
    survey = Survey(project, [session], Network.FAMILIAR).compile()
    plan = survey.plan()
    entry = next((s for s in plan.sessions if s.id == session and s.action != "retire"), None)
    outcome = survey.outcomes[entry.profile] if entry else None
    if not (
        entry and outcome and outcome.compiled and outcome.draft and entry.recorded and entry.exists
    ):
        refusal = fault(
            Rule.REFUSED, f"`{session}` has no staged home", "Name one session that has run."
        )
        raise Fault(*(plan.diagnostics if plan.failed else refusal.diagnostics))

    if entry.site:
        remedy = "Declare it by hand. `mj status` lists what was added."
        raise fault(Rule.REFUSED, f"`{session}` is not on this machine", remedy)
    stored = documents.read(project.config.folder / SECRETS_FILE, "toml")
    found = Found(project, entry.recorded, Vault(stored.value if stored else {}))
    finder = _Finder(found, outcome.draft, outcome.compiled)
    candidates = [*finder.in_settings(), *finder.skills(names)]
    for name in set(names) - (known := {name for name, _ in candidates}):
        cause = f"nothing was added to `{session}` as `{name}`"
        raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, known) if known else "See `mj status`.")
    for name, make in candidates:
        secrets = dict(found.vault.new)
        try:
            if not names or name in names:
                item = make()
                if any(other.key == item.key for other in found.items):
                    raise Unfit("it has a namesake that is adopted")
                found.items.append(item)
        except Unfit as why:
            found.vault.new = secrets
            cause = f"`{Masker().text(name)}` stays in the session, because {why}"
            found.diagnostics.append(Diagnostic(Rule.NOT_ADOPTED, cause, "Declare it by hand."))
    return found


class _Finder:
    def __init__(self, found: Found, draft: Draft, compiled: Compiled) -> None:
        self._found, self._draft, self._compiled = found, draft, compiled
        self._config, self._home = found.project.config, found.project.home(found.row.id)

    def in_settings(self) -> Iterator[tuple[str, Callable[[], Item]]]:
        form = self._compiled.harness.servers
        for name, document in self._compiled.desired.documents.items():
            raw = safe.read(self._home, name) or b""
            live = documents.parse(raw, document.syntax, Path(self._home, name)).value
            servers = dict(form.found_in(live)) if form else {}
            for key, server in servers.items():
                if lookup(document.value, *key) is None and not self._was_applied(name, key):
                    yield key[-1], partial(self._server, name, key, server)
            if name != self._draft.main_document:
                continue
            record = self._found.row.applied[-1].keys.get(name, {})
            for key, value in keys.chosen(document, live, record, self._found.project.key):
                if not any(key[: len(at)] == at for at in servers):
                    yield dotted(key), partial(self._setting, name, key, value)

    def _was_applied(self, file: str, key: Key) -> bool:
        """Then the config has dropped it, and the session has not added it."""
        start = json.dumps(key)[:-1] + ","
        return any(
            name.startswith(start) for name in self._found.row.applied[-1].keys.get(file, ())
        )

    def _server(self, file: str, key: Key, written: Table) -> Item:
        harness, name = self._compiled.harness, key[-1]
        assert harness.servers
        _require_free(name, is_taken=name in self._config.top.mcp_servers)
        require_toml({field: value for field, value in written.items() if value is not None})
        table = declaration(name, written, harness.servers, harness.kind, self._found.vault)
        table = {"profiles": [self._draft.name], **self._portable(table)}
        _require_valid(Server, table)
        return Item(
            "server",
            name,
            ("mcp_servers", name),
            table,
            replaces={file: list(_leaves(key, written))},
        )

    def _setting(self, file: str, key: Key, value: Any) -> Item:
        at, harness = ("profiles", self._draft.name), self._compiled.harness
        require_toml({".".join(key): value})
        if any(part.startswith("/") for part in key):
            raise Unfit("it is about a path of this machine")
        if matches(key, [(*table, "*") for table in harness.variable_tables]):
            if key[-1] in harness.reserved_variables():
                raise Unfit("mj sets that variable itself")
            value = self._found.vault.value(key[-1], value)
            _require_valid(Profile, {"kind": harness.kind, "environment": {key[-1]: value}})
            return Item(
                "setting", dotted(key), (*at, "environment", key[-1]), value, replaces={file: [key]}
            )
        require_public(key, value)
        if {"from_env", "from_secret"} & {inner[-1] for inner, _ in strings_in({key[-1]: value})}:
            raise Unfit("it looks like a reference, which `settings` cannot hold")
        # Not the profile's merged settings: what config.local.toml has is to stay out of git.
        own = lookup(self._config.layers[0].value, *at, "settings", *key)
        if isinstance(own, list) and matches(
            key, self._compiled.desired.documents[file].rules.sets
        ):
            value = own + value
        return Item("setting", dotted(key), (*at, "settings", *key), self._portable(value))

    def _portable(self, value: Any) -> Any:
        if str(self._found.project.data) in json.dumps(value, default=str, ensure_ascii=False):
            raise Unfit("it names a path inside the session")
        return value

    def skills(self, names: Sequence[str]) -> Iterator[tuple[str, Callable[[], Item]]]:
        """One that an apply has set aside is taken only by name."""
        aside = glob.escape(self._found.project.aside(self._found.row.id))
        wanted, applied = self._compiled.desired.files, self._found.row.applied[-1].files
        known = {path.split("/")[1] for path in (*wanted, *applied) if path.startswith(f"{TREE}/")}
        known |= {os.path.basename(folder) for folder in self._compiled.harness.own_folders}
        for root in (self._home, *sorted(glob.glob(f"{aside}/*"), reverse=True)):
            for path in sorted(dict(records.files_in(root, TREE))):
                name, _, inner = path.removeprefix(f"{TREE}/").partition("/")
                is_offered = root == self._home or name in names
                if inner == "SKILL.md" and name not in known and is_offered:
                    known.add(name)
                    yield name, partial(self._skill, root, name)

    def _skill(self, root: str, name: str) -> Item:
        # In a folder that the config names already, it would reach other profiles or clash.
        taken = any(
            map((self._config.folder / TREE).is_relative_to, self._config.named_paths(homes=True))
        )
        folder = f"{'adopted' if taken else TREE}/{name}"
        exists = os.path.lexists(self._config.folder / folder)
        _require_free(name, is_taken=exists or name in self._config.top.skills)
        stamps = dict(records.files_in(root, f"{TREE}/{name}"))
        if None in stamps.values():
            raise Unfit("it holds a folder that cannot be read, or that nests too deeply")
        if any(path.is_symlink() for path in Path(root, TREE, name).rglob("*")):
            raise Unfit("it holds a link, which could lead to any file")
        if sum(stamp[1] for stamp in stamps.values() if stamp) > _MAX_SKILL_BYTES:
            raise Unfit("it is over the limit of 256 MiB")
        files = {}
        for staged in sorted(stamps):
            path = staged.removeprefix(f"{TREE}/")
            content, info = safe.read(root, staged) or b"", safe.lstat(root, staged)
            if len(content) > safe.MAX_READ:
                raise Unfit(f"{path} is over the limit of 16 MiB")
            if _holds_secret(path, content, self._compiled.desired.secrets):
                raise Unfit(f"{path} seems to hold a secret")
            if info and NEVER_STAGED.isdisjoint(path.split("/")):
                files[f"{folder}/{path.partition('/')[2]}"] = content, info.st_mode & 0o755 | 0o600
        table = {"path": folder, "profiles": [self._draft.name]}
        return Item("skill", name, ("skills", name), table, files)


def _require_free(name: str, *, is_taken: bool) -> None:
    if not is_id(name):
        raise Unfit("its name is no valid id")
    if is_taken:
        raise Unfit("the config has one of that name, whose `profiles` could name this one too")


def _require_valid(model: type[Model], table: Table) -> None:
    try:
        validate(model, table, (), [])
    except Fault as failure:
        raise Unfit(failure.diagnostics[0].cause) from None


def _leaves(key: Key, value: Any) -> Iterator[Key]:
    if isinstance(value, dict) and value:
        for name, child in value.items():
            yield from _leaves((*key, name), child)
    else:
        yield key


def _holds_secret(path: str, content: bytes, known: frozenset[str]) -> bool:
    text = content.decode(errors="replace")
    shaped = [
        *plain_text.tokens_in(text),
        *([] if path.endswith(".md") else plain_text.embedded_in(text)),
    ]
    return (
        bool(shaped) or plain_text.is_dotenv(path) or any(len(s) > 7 and s in text for s in known)
    )


def write(found: Found) -> None:
    """The config is written last, so that it never names what is not there."""
    project, config = found.project, found.project.config
    edits = {item.key: item.value for item in found.items}
    content = edited(config.layers[0], edits)
    secrets = config.folder / SECRETS_FILE
    if found.vault.new:
        if git.would_track(secrets, project.environ):
            appending.ignore(config.folder, [SECRETS_FILE])
        if git.would_track(Path(os.path.realpath(secrets)), project.environ):
            remedy = "Take it out with `git rm --cached`, and ignore it."
            raise fault(Rule.TRACKED_PRIVATE_FILE, f"git would track {SECRETS_FILE}", remedy)
        stored = documents.read(secrets, "toml") or Source(secrets, "toml", "", {})
        new: dict[Key, str] = {(name,): value for name, value in found.vault.new.items()}
        appending.rewrite(secrets, edited(stored, new), mode=0o600)
    with project.writing():
        if project.config_changed():
            raise fault(Rule.STALE_PLAN, "the config has changed meanwhile", "Run it again.")
        for item in found.items:
            for path, (data, mode) in item.files.items():
                (config.folder / path).parent.mkdir(parents=True, exist_ok=True)
                appending.rewrite(config.folder / path, data, mode=mode)
        appending.rewrite(config.path, content)
        _take_over(project, project.state.sessions()[found.row.id], found.items)


def _take_over(project: Project, row: Recorded, items: list[Item]) -> None:
    """As mj's own keys, the next apply removes them, and a secret in plain text goes with them.

    No digest is recorded, so it also keeps a copy of the file.
    """
    owned = row.applied[-1].keys
    for item in items:
        for file, replaced in item.replaces.items():
            owned = layer(owned, {file: dict.fromkeys(map(json.dumps, replaced), "")})
    project.state.save(
        [replace(row, applied=(*row.applied[:-1], replace(row.applied[-1], keys=owned)))]
    )
