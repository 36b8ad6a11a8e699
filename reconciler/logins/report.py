"""What a pass over the logins did, or would do."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from mj.schema.desired import Verb
from mj.schema.diagnostics import Diagnostic, Rule

type Condition = Literal[
    "signed in", "signed out", "expired", "suspect", "in conflict", "API key", "cannot inspect"
]


@dataclass(frozen=True)
class LoginState:
    state: Condition
    account: str | None = None
    expires_at: float | None = None

    def __str__(self) -> str:
        return f"{self.account} ({self.state})" if self.account else self.state


@dataclass
class LoginReport:
    """Keyed by the address of the staged home."""

    changes: dict[str, dict[str, tuple[Verb, str]]] = field(default_factory=dict)
    states: dict[str, list[LoginState]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    # Homes that could not give up a login, because it exists nowhere else.
    still_held: set[str] = field(default_factory=set)
    # The homes of the logins that were renewed, and when the next one needs looking at.
    renewed: list[str] = field(default_factory=list)
    next_due: float = float("inf")

    def note(self, home: str, path: str, verb: Verb, what: str) -> None:
        self.changes.setdefault(home, {})[path] = verb, what


def unheard(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Those about a host that was not reached."""
    return [found for found in diagnostics if found.rule is Rule.HOST_UNREACHABLE]


def without_hosts(diagnostics: list[Diagnostic], remedy: str) -> list[Diagnostic]:
    """For a job that is done even so: a host that was not reached is only a warning."""
    silent = unheard(diagnostics)
    warnings = [Diagnostic(Rule.HOST_LEFT_OUT, one.cause, remedy, one.place) for one in silent]
    return list(dict.fromkeys([found for found in diagnostics if found not in silent] + warnings))
