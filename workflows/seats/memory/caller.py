"""The session that asks: whose history it may read, where it works, and what is masked."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mj.providers import git
from mj.reconciler.launch import foreign_secrets
from mj.reconciler.project import Project
from mj.renderers.declared.servers import PREFIX
from mj.schema import documents
from mj.schema.diagnostics import Rule, fault
from mj.schema.locations import SECRETS_FILE
from mj.schema.masking import MASK, Masker, secrets_in

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z)", re.S)


def profile_of(project: Project, session: str) -> str:
    for row in project.local_homes():
        if row.id.session == session and row.status != "retired":
            return row.profile
    cause = "mj-memory serves only a session of mj, and MJ_SESSION_ID names none"
    raise fault(Rule.UNKNOWN_NAME, cause, "Start the harness with `mj run`.")


@dataclass
class Caller:
    project: Project
    session: str
    profile: str
    folder: Path
    # The session's own, with its secrets.
    environ: Mapping[str, str]

    @classmethod
    def of(
        cls,
        project: Project,
        environ: Mapping[str, str],
        folder: Path,
        staged_for: str | None = None,
    ) -> Caller:
        session = environ.get("MJ_SESSION_ID", "")
        profile = staged_for or profile_of(project, session)
        return cls(project, session, profile, folder, environ).again()

    def again(self) -> Caller:
        """By the config as it is now, so that taking a share back needs no restart."""
        caller = replace(self, project=self.project.reopen())
        if profile_of(caller.project, self.session) != self.profile:
            cause = f"the session `{self.session}` now belongs to another profile"
            raise fault(Rule.REFUSED, cause, "Start it again.")
        if self.profile not in caller.remembering:
            cause = f"memory is not on for the profile `{self.profile}`"
            remedy = "Set `memory = true` on it, and run `mj doctor`."
            raise fault(
                Rule.REFUSED, cause, remedy, self.project.config.place("profiles", self.profile)
            )
        return caller

    @cached_property
    def remembering(self) -> dict[str, list[str]]:
        """The profiles that have memory on, each with those that it shares with."""
        profiles = self.project.config.profiles.items()
        return {name: p.memory.share_with for name, p in profiles if p.memory and p.memory.enabled}

    @cached_property
    def readable(self) -> list[str]:
        return [
            name for name, readers in self.remembering.items() if self.profile in (name, *readers)
        ]

    @cached_property
    def root(self) -> Path:
        return git.work_tree(self.folder) or self.folder

    @cached_property
    def checkouts(self) -> list[Path]:
        """The project's folders: a repository's work trees, the main one first."""
        done = git.run(self.root, self.project.environ, "worktree", "list", "--porcelain")
        lines = os.fsdecode(done.stdout).splitlines() if done else []
        listed = [Path(line[9:]) for line in lines if line.startswith("worktree ")]
        return list(dict.fromkeys([*listed, self.root]))

    @cached_property
    def _masker(self) -> Masker:
        config = self.project.config
        stored = documents.read(config.folder / SECRETS_FILE, "toml")
        known = {
            text for text in (stored.value if stored else {}).values() if isinstance(text, str)
        }
        known |= {self.environ.get(name, "") for name in foreign_secrets(self.project)}
        known |= {text for name, text in self.environ.items() if name.startswith(PREFIX)}
        # $PWD is no password.
        variables = {name: text for name, text in self.environ.items() if name != "PWD"}
        known |= secrets_in([variables, config.top.profiles])
        return Masker(line.strip() for text in known for line in text.splitlines())

    def mask(self, text: str) -> str:
        """Give it a whole text: a piece may hold half a secret."""
        return "\n".join(map(self._masker.line, _PRIVATE_KEY.sub(MASK, text).split("\n")))
