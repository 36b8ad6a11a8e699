"""Compiles a config from its repository alone: no network, secrets, state or other files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mj.providers import git
from mj.renderers import compiler
from mj.renderers.draft import Draft, Surroundings
from mj.renderers.repository import NOWHERE, Repository
from mj.schema import loader
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.facts import Facts
from mj.schema.locations import SECRETS_FILE
from mj.schema.secrets import Secrets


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
    def around(cls, config: Path, environ: Mapping[str, str]) -> "Checkout":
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
            f"{path}/" for folder in named_folders(config) if (path := self.relative(folder))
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
    return with_salvaged(loader.load_despite_faults([path], NOWHERE))


def with_salvaged(config: Config) -> Config:
    every = config.profiles | config.salvaged
    return replace(config, profiles={n: every[n] for n in config.top.profiles if n in every})


def named_folders(config: Config) -> list[Path]:
    profiles = config.profiles.values()
    return [config.expand(path) for p in profiles for path in (p.home, p.files) if path]


def surroundings(config: Config, repository: Repository) -> Surroundings:
    return Surroundings(config, Secrets.none(config.folder / SECRETS_FILE), NOWHERE, repository)


def compile_profile(name: str, around: Surroundings) -> Draft:
    """As far as it goes: the draft has its files even if it has errors too."""
    draft = compiler.resolve(name, around)
    try:
        compiler.render(draft, Facts())
    except Fault as failure:
        draft.diagnostics += failure.diagnostics
    return draft
