"""One profile while it is being compiled: what a harness module reads from and adds to."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path, PurePosixPath

from mj.renderers.library import Book, Fetch, Library
from mj.renderers.repository import Repository
from mj.renderers.sources import Walker
from mj.schema import documents
from mj.schema.bundles import Entry
from mj.schema.config import Config
from mj.schema.declarations import Scoped
from mj.schema.desired import STAGED_HOME, Document, File, KeyRules, Policy
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, not_checked
from mj.schema.documents import Source, Syntax
from mj.schema.facts import Needs
from mj.schema.logins import Lock, Slot
from mj.schema.masking import secrets_in
from mj.schema.secrets import FromEnv, FromSecret, Secrets
from mj.schema.values import Table, layer, not_json


@dataclass(frozen=True)
class Surroundings:
    """What every profile of one run is compiled in."""

    config: Config
    secrets: Secrets
    # The project's folder in the data directory.
    state: Path
    # For a hermetic compile: all that may be read. There are then no secrets and no facts.
    repository: Repository | None = None
    # With none, what is pinned in git is not checked.
    fetch: Fetch | None = None

    @cached_property
    def library(self) -> Library:
        return Library(self.config, self.repository, self.fetch)

    @property
    def environ(self) -> Mapping[str, str]:
        return self.secrets.environ

    def locate(self, written: str) -> Path:
        path = self.config.expand(written)
        return self.repository.locate(path) if self.repository else path

    def home_of(self, name: str) -> Path:
        profile = self.config.profiles[name]
        if profile.home:
            return self.locate(profile.home)
        return self.state / "accounts" / name / profile.kind


class Draft:
    def __init__(self, name: str, around: Surroundings, withheld: Iterable[str]) -> None:
        self.name = name
        self.around = around
        self.profile = around.config.profiles[name]
        self.home = around.home_of(name)
        self.overlay = around.locate(self.profile.files) if self.profile.files else None
        # Lowest layer first.
        self.roots = [self.home, self.overlay] if self.overlay else [self.home]

        self.files: dict[str, File] = {}
        self.documents: dict[str, Document] = {}
        self.main_document = ""
        # The layers of each document, lowest first.
        self.origins: dict[str, list[Source]] = {}
        self.logins: list[Slot] | None = None
        self.auth: str | None = self.profile.auth
        # The profile's own, and the secrets of its MCP servers.
        self.environment = dict(self.profile.environment)
        self.declared_at: dict[str, Callable[[], Place | None]] = {}
        # Those that only optional servers use, and those that go into a header.
        self.dispensable: set[str] = set()
        self.in_headers: set[str] = set()
        self.variables: dict[str, str] = {}
        # Variables whose values come from a command, which runs only at a launch.
        self.deferred: dict[str, Callable[[], str | None]] = {}
        # Where each key that the harness needs comes from.
        self.key_sources: dict[str, str] = {}
        self.removed: set[str] = set()
        self.secrets: set[str] = set()
        self.needs = Needs()
        # The declarations that reach this profile, those of its includes first.
        self.declarations: list[tuple[Book, Entry]] = []
        # By rule of the policy, the settings with which the harness keeps to it.
        self.enforced: dict[str, Table] = {}
        # A copy from before anything was added that depends on the session.
        self.unplaced: Draft | None = None
        # The slugs of the staged catalog, once it is rendered.
        self.models: list[str] | None = None
        self.diagnostics: list[Diagnostic] = []
        self.consulted: set[str] = set()
        # Paths that are never copied as plain files.
        self.withheld = set(withheld)
        self.walker = Walker(around.state / "homes", self.withheld.__contains__, around.repository)
        # Whether a layer could not be read, so that what seems to be missing may not be.
        self.partial = ("profiles", name) in around.config.broken

    def copy(self) -> Draft:
        other = copy(self)
        vars(other).update(
            {k: copy(v) for k, v in vars(self).items() if type(v) in (dict, list, set)}
        )
        other.origins = {name: list(layers) for name, layers in self.origins.items()}
        return other

    def place(self, *key: str | int) -> Place | None:
        """Where a key of this profile's table is written."""
        return self.around.config.place("profiles", self.name, *key)

    def place_of(self, variable: str) -> Place | None:
        find = self.declared_at.get(variable)
        return find() if find else self.place("environment", variable)

    def report(self, rule: Rule, cause: str, remedy: str, place: Place | None) -> None:
        self.diagnostics.append(Diagnostic(rule, cause, remedy, place))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """A fault in one declaration does not hide those of the next."""
        try:
            yield
        except Fault as failure:
            self.diagnostics += failure.diagnostics

    def declared_as[S: Scoped](self, model: type[S]) -> list[tuple[Book, Entry, S]]:
        return [(b, e, e.model) for b, e in self.declarations if isinstance(e.model, model)]

    def report_missing(
        self, rule: Rule, cause: str, remedy: str, place: Place | None, what: str
    ) -> None:
        """For a fault that a layer which could not be read might put right. `what` is in doubt."""
        if self.partial:
            self.diagnostics.append(not_checked(f"{what}, which another layer may supply", place))
        else:
            self.report(rule, cause, remedy, place)

    def report_unset(self, variable: str, cause: str, remedy: str, place: Place | None) -> None:
        if self.around.repository:
            self.diagnostics.append(not_checked(f"whether {variable} is set", place))
        else:
            self.report(Rule.SECRET_UNSET, cause, remedy, place)

    def known_secrets(self) -> set[str]:
        """For masking. A harness's own state is passed over: it is large, and is never shown."""
        settings = (doc for doc in self.documents.values() if not doc.rules.policies.get(()))
        return self.secrets.union(*(secrets_in(document.value) for document in settings))

    def source_of(self, variable: str) -> str:
        """Where a variable of the session comes from, if the harness has no file for it."""
        match self.environment.get(variable, FromEnv(variable)):
            case FromEnv(name):
                return f"${name} in the environment"
            case FromSecret(name):
                return f"{name} in {self.around.secrets.path.name}"
        return "the profile's `environment`"

    def exists(self, path: Path) -> bool:
        return self.walker.may_read(path) and os.path.exists(path)

    def declared(self, variable: str) -> str | None:
        """The value that the profile's `environment` gives a variable."""
        value = self.profile.environment.get(variable)
        return None if value is None else self.around.secrets.resolve(value)

    def defer(self, variable: str) -> bool:
        """If a command gives the variable its value, leave running it to the launch."""
        value, secrets = self.environment.get(variable, ""), self.around.secrets
        if secrets.command(value):
            self.deferred[variable] = lambda: self.one_line(variable, secrets.resolve(value))
        return variable in self.deferred

    def one_line(self, variable: str, value: str | None) -> str | None:
        if variable in self.in_headers and "\n" in (value or ""):
            cause = f"{self.source_of(variable)} has several lines, and a header takes one"
            remedy = "Give it the token alone, without the notes of its entry."
            raise fault(Rule.SECRET_UNSET, cause, remedy, self.place_of(variable))
        return value

    def read(self, path: Path) -> bytes | None:
        self.consulted |= {str(path), os.path.realpath(path)}
        return documents.read_bytes(path) if self.walker.may_read(path) else None

    def parse(self, path: Path, syntax: Syntax) -> Source | None:
        """A file that does not parse is reported and passed over, so that other faults show too."""
        try:
            if (raw := self.read(path)) is not None:
                return documents.parse(raw, syntax, path)
            if os.path.islink(path) and not self.walker.may_read(path):
                self.partial = True
            elif os.path.islink(path):
                self.walker.skip_dangling(str(path))
        except Fault as failure:
            self.diagnostics += failure.diagnostics
            self.partial = True
        return None

    def layers(self, name: str, syntax: Syntax) -> list[Source]:
        """A settings file as the home and `files` have it."""
        return [found for root in self.roots if (found := self.parse(root / name, syntax))]

    def settings_layers(self) -> list[Source]:
        views = (
            source.within("profiles", self.name, "settings") for source in self.around.config.layers
        )
        return [view for view in views if view.value]

    def stage(self, entry: str, policy: Policy = Policy.ENFORCE) -> None:
        """Copy a file or folder from the home, with `files` laid over it."""
        if any(str(parent) in self.withheld for parent in PurePosixPath(entry).parents):
            return
        for root in self.roots:
            self.consulted.add(str(root / entry))
            for relative, source, mode in self.walker.walk(root, entry):
                self.files[relative] = File(source, mode, policy)

    def text_of(self, staged: str) -> str | None:
        if (file := self.files.get(staged)) is None:
            return None
        raw = file.content if isinstance(file.content, bytes) else self.read(Path(file.content))
        return (raw or b"").decode(errors="surrogateescape")

    def refer(self, written: str, start: str = "", policy: Policy = Policy.ENFORCE) -> str | None:
        """Stage what a path in a staged file refers to. `start` is that file's folder.

        Returns the path to write in its place, or None if it leads nowhere.
        """
        if "\0" in written:
            return None
        relative = os.path.normpath(os.path.join(start, written))
        absolute = written.startswith(("/", "~/"))
        outside = absolute or relative.partition("/")[0] in (".", "..")
        repository = self.around.repository
        if outside and repository:
            places = [Path(os.path.normpath(root / relative)) for root in self.roots]
            if not absolute and any(repository.holds(path) and path.exists() for path in places):
                return written
            self.diagnostics.append(not_checked(f"whether {written} exists", self.place()))
            return written
        if absolute:
            return written if os.path.exists(self.around.config.expand(written)) else None
        if not (found := [root / relative for root in self.roots if self.exists(root / relative)]):
            return None
        if outside:
            return os.path.realpath(found[-1])
        if relative not in self.files:
            self.stage(relative, policy)
        return written

    def relocated(self, path: str) -> str:
        """A path into the profile's own home, pointed at the staged home instead."""
        for root in self.roots:
            for prefix in (str(root), os.path.realpath(root)):
                if path == prefix or path.startswith(prefix + "/"):
                    return STAGED_HOME + path.removeprefix(prefix)
        return path

    def add_document(
        self,
        name: str,
        syntax: Syntax,
        rules: KeyRules,
        layers: Sequence[Source] | None = None,
        *,
        main: bool = False,
        lock: Lock | None = None,
    ) -> list[Source]:
        """Stage a settings file from its layers. The `main` one takes the profile's `settings`."""
        files = list(self.layers(name, syntax) if layers is None else layers)
        every = files + (self.settings_layers() if main else [])
        for source in every if syntax != "toml" else ():
            for key in not_json(source.value) if source.syntax == "toml" else ():
                cause = f"{name} is JSON, which has no dates, `nan` or `inf`"
                self.report(
                    Rule.INVALID_VALUE, cause, "Put the value in quotes.", source.place(*key)
                )
        empty: Table = {}
        value = reduce(lambda low, high: layer(low, high.value, sets=rules.sets), every, empty)
        pinned = self.profile.settings if main else {}
        self.main_document = name if main else self.main_document
        like = files[0] if files else None
        self.documents[name] = Document(syntax, value, rules, like, pinned, lock=lock)
        self.origins[name] = every
        self.withheld.add(name)
        self.files.pop(name, None)
        return every

    def revise(self, name: str, value: Table) -> None:
        """Replace a staged settings file's value with one that holds mj's own changes."""
        old, mark = self.documents[name], repr(STAGED_HOME)[1:-1]
        changed = [child for key, child in value.items() if child is not old.value.get(key)]
        names_home = old.names_staged_home or mark in repr(changed)
        self.documents[name] = replace(old, value=value, names_staged_home=names_home)
