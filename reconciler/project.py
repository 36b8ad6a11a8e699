"""A config together with the place where its state is kept."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mj.providers.password_managers import CommandRunner
from mj.reconciler import nesting
from mj.reconciler.checkouts import Checkouts
from mj.reconciler.host import locks, safe
from mj.reconciler.sites import Connections, Sites, session_in, site_of
from mj.reconciler.state import HomeId, Recorded, State
from mj.renderers.draft import Surroundings
from mj.renderers.sources import STATE_FILE, staged_home_around
from mj.schema import documents, loader, locations
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.secrets import Secrets
lazy from mj.reconciler import provenance


def write_failure(error: OSError, subject: str) -> Diagnostic:
    where = f"{error.filename}: " if isinstance(error.filename, str) else ""
    remedy = "Check the free space and the permissions, then run the command again."
    return Diagnostic(Rule.WRITE_FAILED, f"{subject}: {where}{error.strerror}", remedy)


@dataclass
class Project:
    config: Config
    # As it is outside any session.
    environ: dict[str, str]
    data: Path
    # Secrets that the user exported for the session in which this mj runs.
    outer_secrets: frozenset[str] = frozenset()
    # Under `mj watch --git`, an edit counts only once it is committed.
    committed_only: bool = False
    # Whether to keep to machines as they were last applied: the checkout may be anyone's branch.
    is_cautious: bool = True
    connections: Connections = field(default_factory=Connections)

    @classmethod
    def open(
        cls, config: Path | None, environ: Mapping[str, str], *, editing: bool = False
    ) -> Project:
        """With `editing`, the config need not be a signed commit, as long as nothing compiles."""
        outside, _ = nesting.outside(environ)
        path = locations.find_config(config, outside)
        project = cls.of(loader.load(path, locations.user_home(outside), shared=editing), environ)
        if not editing:
            project.check_commit()
        return project

    @classmethod
    def of(cls, config: Config, environ: Mapping[str, str]) -> Project:
        environ, outer_secrets = nesting.outside(environ)
        data = locations.data_dir(environ)
        if home := staged_home_around(data):
            cause = f"the data directory {data} lies inside the staged home {home}"
            raise fault(Rule.OVERLAP, cause, "Set MJ_DATA_DIR to a folder outside it.")
        return cls(config, environ, data, outer_secrets)

    def as_reviewed(self) -> Project:
        """For the commands whose job it is to take up what the config says now."""
        return replace(self, is_cautious=False)

    def reopen(self) -> Project:
        config = loader.load(self.config.path, self.config.user_home)
        project = replace(self, config=config)
        project.check_commit()
        return project

    def check_commit(self, read: Iterable[str] = ()) -> None:
        if self.config.top.git or self.committed_only:
            provenance.check(self.config, self.environ, read)

    def config_changed(self) -> bool:
        loaded = {source.path: source.text for source in self.config.layers}
        return self.config.bundle.lock_changed() or any(
            loaded.get(path) != (None if raw is None else documents.decode(raw, path))
            for path in locations.layers(self.config.path)
            for raw in [documents.read_bytes(path)]
        )

    @cached_property
    def folder(self) -> Path:
        return self.data / self.config.top.project

    @property
    def user_folder(self) -> Path:
        """What all projects share. No project's name starts with a dot."""
        return self.data / ".user"

    def home(self, home: HomeId) -> str:
        """An address, like the next two: for a home that is not on a site, its path."""
        return f"{self._root(home)}homes/{session_in(home)}/{home.kind}"

    def work(self, home: HomeId) -> str:
        """mj's own folder for a home, which the agent has no business in."""
        return f"{self._root(home)}work/{session_in(home)}.{home.kind}"

    def aside(self, home: HomeId) -> str:
        """Where content that was displaced from a home is kept."""
        return f"{self._root(home)}aside/{session_in(home)}.{home.kind}"

    def _root(self, home: HomeId) -> str:
        return f"{site}:" if (site := site_of(home)) else f"{self.folder}/"

    @cached_property
    def sites(self) -> Sites:
        return Sites(self)

    @cached_property
    def state(self) -> State:
        return State(self.folder / STATE_FILE)

    def local_homes(self) -> list[Recorded]:
        return [row for row in self.state.sessions().values() if not site_of(row.id)]

    def surroundings(self, *, online: bool = False) -> Surroundings:
        path = self.config.folder / locations.SECRETS_FILE
        secrets = Secrets(path, self.environ, CommandRunner(self.environ))
        return Surroundings(self.config, secrets, self.folder, fetch=self.checkouts(online).open)

    def checkouts(self, online: bool) -> Checkouts:
        return Checkouts(self.user_folder / "checkouts", self.environ, online=online)

    @cached_property
    def key(self) -> bytes:
        """For digests. Until something is stored, any key will do."""
        return safe.read(str(self.user_folder), "key") or os.urandom(32)

    def prepare_data(self) -> None:
        """Make the data directory and the digest key. Call it before anything is digested."""
        user = str(self.user_folder)
        for folder in (user, str(self.folder)):
            if not safe.lstat(folder, ".gitignore") or not safe.lstat(user, "key"):
                with locks.exclusive(f"{user}/lock"):
                    safe.make_private_folders(folder)
                    # Logins are kept here, and the data directory may lie in a repository.
                    safe.replace(folder, ".gitignore", b"*\n", durable=False)
                    if not safe.lstat(user, "key"):
                        safe.replace(user, "key", os.urandom(32))

    def check_owner(self) -> None:
        """Two clones of one config would undo each other's work."""
        owner, here = self.state.config_path(), os.path.realpath(self.config.path)
        if owner not in (None, here):
            cause = f"the project `{self.config.top.project}` was last applied from {owner}"
            remedy = (
                "Run `mj apply --move` to make this config its source, "
                "or give this config a `project` name of its own."
            )
            raise Fault(Diagnostic(Rule.OTHER_CONFIG, cause, remedy, Place(self.config.path)))

    @contextmanager
    def writing(
        self, on_wait: Callable[[], None] | None = None, *, move: bool = False
    ) -> Iterator[None]:
        """The one writer's lock. Never hold it across a prompt, a fetch or a child."""
        self.prepare_data()
        with locks.exclusive(f"{self.folder}/lock", on_wait):
            self.state.migrate()
            if not move:
                self.check_owner()
            self.state.set_config_path(os.path.realpath(self.config.path))
            yield
