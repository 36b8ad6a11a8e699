"""A plan: what would change in each session. It feeds the terminal, JSON and apply alike."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mj.reconciler.compiled import Compiled
from mj.reconciler.keys import KeyChange
from mj.reconciler.logins.report import LoginState
from mj.reconciler.sites import home_id
from mj.reconciler.state import Applied, HomeId, Recorded
from mj.schema.desired import Verb
from mj.schema.diagnostics import Diagnostic, has_errors
from mj.schema.documents import Source
from mj.schema.values import Table

type Action = Literal["create", "update", "retire", "none", "skipped", "blocked"]


class Change(NamedTuple):
    path: str
    action: Verb
    # Fingerprints.
    before: str | None = None
    after: str | None = None
    # The session changed it, and the source did not.
    drift: bool = False
    # It replaces content that mj did not write, which will be set aside.
    displaces: bool = False
    # For a settings file: the keys, the merged value, and the text to keep the comments of.
    keys: tuple[KeyChange, ...] = ()
    value: Table | None = None
    like: Source | None = None


@dataclass
class SessionPlan:
    id: str
    profile: str
    target: str
    action: Action
    kind: str | None = None
    declared: bool = True
    # Empty for this machine itself.
    site: str = ""
    note: str | None = None
    changes: list[Change] = field(default_factory=list)
    # Variables of the profile's `environment`, which take effect at the next launch.
    environment: dict[str, Verb] = field(default_factory=dict)
    # Path -> (verb, what happens). Logins are synced apart from files, under their own lock.
    logins: dict[str, tuple[Verb, str]] = field(default_factory=dict)
    login_states: list[LoginState] = field(default_factory=list)
    # Of everything above but the logins: equal fingerprints mean the same work.
    fingerprint: str = ""
    # What it would newly run or talk to.
    risks: list[str] = field(default_factory=list)
    additions: list[str] = field(default_factory=list)
    exists: bool = False
    # A session whose host cannot be reached counts as running.
    running: bool = False
    unreachable: bool = False
    compiled: Compiled | None = None
    recorded: Recorded | None = None
    applied: Applied | None = None
    # Filled in by apply: (path in the home, where its content is now).
    set_aside: list[tuple[str, str]] = field(default_factory=list)

    @property
    def home(self) -> HomeId:
        assert self.kind
        return home_id(self.id, self.kind, self.site)

    @property
    def label(self) -> str:
        """Names its home in an approval."""
        return f"{self.id}/{self.kind}" + (f"@{self.site}" if self.site else "")

    @property
    def shown_logins(self) -> list[LoginState]:
        """A harness may have places for several logins, most of them empty."""
        if held := [found for found in self.login_states if found.state != "signed out"]:
            return held
        if self.action == "retire" and not self.unreachable:
            return self.login_states[:1]
        if self.compiled is None:
            return self.login_states[:1] or [LoginState("cannot inspect")]
        desired = self.compiled.desired
        if desired.auth == "api-key" or desired.key_variables:
            named = ", ".join(f"${name}" for name in sorted(desired.key_variables))
            return [LoginState("API key", named or None)]
        return [LoginState("signed out")]

    @property
    def pending(self) -> bool:
        return self.action in ("create", "update", "retire")


@dataclass
class Plan:
    sessions: list[SessionPlan]
    diagnostics: list[Diagnostic]
    # When the first of its logins is to be renewed, once they have been synced.
    renewal_due: float = float("inf")

    @property
    def pending(self) -> bool:
        return any(session.pending for session in self.sessions)

    @property
    def failed(self) -> bool:
        return has_errors(self.diagnostics) or any(s.action == "blocked" for s in self.sessions)

    def approval(self) -> dict[str, str]:
        """What an apply must find again for this plan to still hold."""
        # The profile's home says whose login a session gets, even if no file would change.
        return {
            s.label: f"{s.fingerprint} {s.compiled and s.compiled.desired.home}"
            for s in self.sessions
            if s.fingerprint or (s.compiled and s.declared)
        }
