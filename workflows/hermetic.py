"""Compiles a config from its repository alone: no network, secrets, state or other files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
lazy import tempfile

from mj.providers import git
from mj.renderers import compiler
from mj.renderers.draft import Draft, Surroundings
from mj.renderers.harnesses import every_harness
from mj.renderers.library import Fetch
from mj.renderers.repository import NOWHERE, Repository
from mj.renderers.targets import is_unconstrained
from mj.schema import loader
from mj.schema.bundles import Bundle
from mj.schema.config import TOP_LEVEL, Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.facts import Facts
from mj.schema.locations import SECRETS_FILE
from mj.schema.profiles import Profile
from mj.schema.secrets import Secrets
lazy from mj.reconciler.checkouts import Checkouts


@dataclass(frozen=True)
class Checkout:
    """The git work tree that holds a config, or else just the config's folder."""

    root: Path
    environ: Mapping[str, str]
    # Each file that git tracks (True) or would add (False). None if there is no git to ask.
    files: dict[str, bool] | None
    # Why git could not read the repository that is there.
    failure: Sequence[Diagnostic] = ()

    @classmethod
    def around(cls, config: Path, environ: Mapping[str, str]) -> Checkout:
        if (root := git.work_tree(config.parent)) is None:
            return cls(config.parent, environ, None)
        try:
            return cls(root, environ, git.list_files(root, environ))
        except Fault as failure:
            return cls(root, environ, None, failure.diagnostics)

    def relative(self, path: Path | str) -> str | None:
        real = Path(os.path.realpath(path))
        return str(real.relative_to(self.root)) if real.is_relative_to(self.root) else None

    def repository(self, config: Config) -> Repository:
        if self.files is None:
            return Repository(self.root)
        folders = [
            f"{path}/"
            for folder in config.named_paths(homes=True)
            if (path := self.relative(folder))
        ]
        absent = [path for path in folders if not os.path.lexists(self.root / path)]
        ignored = git.ignored(self.root, self.environ, absent) if absent else set()
        return Repository(
            self.root, frozenset(self.files), frozenset(p.rstrip("/") for p in ignored)
        )


def load(path: Path, root: Path) -> Config:
    """Without config.local.toml, and with `~` leading nowhere."""
    if not Repository(root).contains(path):
        cause = f"{path.name} is a link that leads out of {root}"
        raise fault(Rule.REFUSED, cause, "Name the file itself with `-c`.", Place(path))
    config = with_salvaged(loader.load_despite_faults([path], NOWHERE, shared=True))
    return _with_stand_ins(config) if config.is_shared else config


def _with_stand_ins(config: Config) -> Config:
    """A config that is there to be included is compiled for each harness that takes secrets."""
    try:
        bundle, found = Bundle.included(config.layers[0]), []
    except Fault as failure:
        bundle, found = config.bundle, failure.diagnostics
    # Their homes are each person's own, so they lie outside the repository.
    profiles = {
        harness.kind: Profile.model_construct(kind=harness.kind, home=f"~/{harness.kind}")
        for harness in every_harness()
        if harness.servers and (harness.servers.reference or harness.servers.bearer_variable)
    }
    top = config.top.model_copy(update={"profiles": {name: {} for name in profiles}})
    diagnostics = config.diagnostics | {TOP_LEVEL: config.diagnostics[TOP_LEVEL] + found}
    return replace(config, top=top, bundle=bundle, profiles=profiles, diagnostics=diagnostics)


def with_salvaged(config: Config) -> Config:
    every = config.profiles | config.salvaged
    return replace(config, profiles={n: every[n] for n in config.top.profiles if n in every})


def surroundings(config: Config, repository: Repository, fetch: Fetch | None) -> Surroundings:
    secrets = Secrets(config.folder / SECRETS_FILE, {})
    return Surroundings(config, secrets, NOWHERE, repository, fetch)


@contextmanager
def fetching(environ: Mapping[str, str], *, wanted: bool) -> Iterator[Fetch | None]:
    """Fetches pinned commits into a scratch folder, and nothing else."""
    if not wanted:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="mj-fetch-") as scratch:
        yield Checkouts(Path(os.path.realpath(scratch)), environ, online=True).open


def compile_profile(name: str, around: Surroundings) -> Draft:
    """As far as it goes: the draft has its files even if it has errors too."""
    draft = compiler.resolve(name, around)
    try:
        compiler.render(draft, Facts())
        sessions = (one for one in around.config.sessions.values() if one.profile == name)
        for placement in dict.fromkeys(one.placement for one in sessions if draft.unplaced):
            if is_unconstrained(around.config, placement.target):
                # Rendering is what holds the target's variables to the policy.
                compiler.render(placed := compiler.placed(draft, placement), Facts())
                draft.diagnostics += placed.diagnostics
    except Fault as failure:
        draft.diagnostics += failure.diagnostics
    draft.diagnostics = list(map(around.library.anchored, dict.fromkeys(draft.diagnostics)))
    return draft
