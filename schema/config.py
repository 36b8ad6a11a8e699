"""The config as a whole, once loaded."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from mj.schema.acp import Acp, AcpServer
from mj.schema.bundles import Bundle
from mj.schema.declarations import Fetched, Git, Instruction
from mj.schema.diagnostics import Diagnostic, Place, Rule, suggest
from mj.schema.documents import Source, place_in
from mj.schema.profiles import LOCALHOST, Profile
from mj.schema.seats import (
    Access,
    Choice,
    Delegation,
    Review,
    Subagents,
    Team,
    access_of,
    declared_seats,
)
from mj.schema.targets import Machine, Target
from mj.schema.validation import ID_REMEDY, Model, Text, invalid, is_id, must
from mj.schema.values import Table

MAX_SESSIONS = 5000
NEWEST_VERSION = 24
TOP_LEVEL = ("", "")

# Top-level keys of Mjolnir's dashboard and daemon.
PASSED_OVER = frozenset(
    {
        *("sessions_side", "sidebar_size", "spinner", "theme", "advanced", "notify", "phone"),
        *("daemon", "github", "continuation", "sessionwiki", "jev", "quota", "keys", "bundles"),
        *("show_stopped_sessions", "startup", "mailbox", "build_cache", "guardian", "images"),
    }
)


def _known_code(code: str) -> str:
    if code not in (codes := [rule.code for rule in Rule]):
        raise invalid("is not one of mj's codes", suggest(code, codes))
    return code


class Doctor(Model):
    ignore: list[Annotated[str, AfterValidator(_known_code)]] = []


class TopLevel(Model):
    """The named tables are validated one by one, so that a bad one blocks only itself."""

    version: int = Field(NEWEST_VERSION, ge=1, le=NEWEST_VERSION)
    project: Annotated[
        str, must(lambda name: is_id(name) and name[0] != ".", "is not a folder name", ID_REMEDY)
    ] = "default"
    requires_mj: Text | None = None
    default_profile: Text | None = None
    profiles: Table = {}
    sessions: Table = {}
    machines: Table = {}
    targets: Table = {}
    vars: Table = {}
    instructions: Table = {}
    skills: Table = {}
    mcp_servers: Table = {}
    include: Table = {}
    policy: Table = {}
    git: Git | None = None
    acp: Acp = Field(default_factory=Acp.model_construct)
    subagents: Subagents | None = None
    review: Review | None = None
    team: Team | None = None
    doctor: Doctor = Field(default_factory=Doctor.model_construct)


class Placement(NamedTuple):
    """All that a session's files depend on, besides its profile."""

    target: str = LOCALHOST
    # The session's own choice, which overrides the profile's.
    delegation: Delegation | None = None
    # Only for a child of another session.
    access: Access | None = None


@dataclass(frozen=True)
class Session:
    id: str
    profile: str
    target: str
    # The `[sessions.*]` table that declares it, if one does.
    group: str | None = None
    # False for a session made by `mj new`.
    declared: bool = True
    delegation: Delegation | None = None

    @property
    def placement(self) -> Placement:
        return Placement(
            self.target, self.delegation, None if self.declared else access_of(self.id)
        )


@dataclass
class Config:
    path: Path
    layers: list[Source]
    top: TopLevel
    user_home: Path
    bundle: Bundle
    profiles: dict[str, Profile] = field(default_factory=dict)
    machines: dict[str, Machine] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    # By id, each with its place in `[[acp.servers]]`.
    acp_servers: dict[str, tuple[int, AcpServer]] = field(default_factory=dict)
    # By id in lower case: ids name folders, and macOS does not tell their case apart.
    sessions: dict[str, Session] = field(default_factory=dict)
    # Tables that failed, or were passed over, as (section, name).
    broken: set[tuple[str, str]] = field(default_factory=set)
    # Broken profiles without their bad keys, for a linter to go on with.
    salvaged: dict[str, Profile] = field(default_factory=dict)
    foreign: set[tuple[str, str]] = field(default_factory=set)
    # Keyed like `broken`, so that a command on one session hears only of its own tables.
    diagnostics: dict[tuple[str, str], list[Diagnostic]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def lock(self) -> Source:
        return self.bundle.lock

    @property
    def is_shared(self) -> bool:
        """Whether it only declares things for other configs to include."""
        return not self.top.profiles and bool(self.bundle.entries)

    @property
    def subagents(self) -> Subagents:
        return self.top.subagents or Subagents.model_construct()

    @property
    def review(self) -> Review:
        return self.top.review or Review.model_construct()

    @property
    def team(self) -> Team:
        return self.top.team or Team.model_construct()

    @cached_property
    def seats(self) -> dict[str, list[Choice]]:
        return declared_seats(self.subagents, self.review, self.team)

    def session_named(self, session_id: str) -> Session | None:
        return self.sessions.get(session_id.lower())

    def place(self, *key: str | int) -> Place | None:
        return place_in(self.layers, key)

    def target_faults(self, session: Session) -> list[Diagnostic]:
        """Why a session cannot run on its target, if it cannot."""
        if ("targets", session.target) in self.broken:
            return self.diagnostics["targets", session.target]
        target = self.targets.get(session.target)
        remedy = 'Use target = "localhost", or another target.'
        if target is None:
            cause = f"the target `{session.target}` is not one that mj can use"
        elif not target.enabled:
            cause, remedy = f"the target `{session.target}` is disabled", "Enable it."
        elif target.kind != "bare" and not (target.image or "")[:1].isalnum():
            cause = f"the target `{session.target}` is a container, and names no image"
            remedy = f'Set `image` in [targets.{session.target}], or use target = "localhost".'
        else:
            return []
        key = (
            ("sessions", session.group, "target") if session.group else ("targets", session.target)
        )
        return [Diagnostic(Rule.UNSUPPORTED_TARGET, cause, remedy, self.place(*key))]

    def named_paths(self, *, homes: bool) -> list[Path]:
        """The files and folders of this machine that profiles are made from."""
        profiles = self.profiles.values()
        written = [path for p in profiles for path in (p.home if homes else None, p.files)]
        written += [entry.path for _, entry in self.bundle.of_type(Instruction)]
        written += [entry.path for _, entry in self.bundle.of_type(Fetched) if not entry.git]
        return [self.expand(path) for path in written if path]

    def expand(self, written: str) -> Path:
        if written == "~" or written.startswith("~/"):
            written = f"{self.user_home}{written[1:]}"
        return Path(os.path.normpath(self.folder / written))
