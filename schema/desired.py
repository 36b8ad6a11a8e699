"""The desired state of a staged home: what the compiler produces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

from mj.schema import declarations
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule
from mj.schema.documents import Source, Syntax, read_bytes
from mj.schema.logins import Lock, Slot
from mj.schema.values import Key, Table

# Stands for a session's own home, so that a profile is compiled once for all its sessions.
STAGED_HOME = "/\0staged-home"

type Verb = Literal["create", "update", "delete"]


class Policy(StrEnum):
    ENFORCE = "enforce"  # A change in the session is drift, and is undone.
    FOLLOW = "follow"  # Written again only when its source changes.
    ONCE = "once"  # Written when the home is created.


class File(NamedTuple):
    # The bytes themselves, or the path of a source file.
    content: bytes | str
    mode: int = 0o644
    policy: Policy = Policy.ENFORCE

    def read(self) -> bytes | None:
        return self.content if isinstance(self.content, bytes) else read_bytes(Path(self.content))


@dataclass(frozen=True)
class KeyRules:
    """How the keys of a settings file are owned. In a pattern, `*` stands for any one name."""

    # A key has the policy of the longest pattern that it lies under.
    policies: Mapping[Key, Policy] = field(default_factory=dict)
    # Arrays that are joined across layers and owned by element.
    sets: tuple[Key, ...] = ()
    # Named servers and providers, which are removed whole.
    units: tuple[Key, ...] = ()
    # Tables whose order has meaning, which are compared as one value.
    ordered: tuple[Key, ...] = ()
    # Where a harness keeps its own books, so that an addition there is not a person's.
    bookkeeping: tuple[Key, ...] = ()


@dataclass(frozen=True)
class Document:
    """A settings file, which mj shares with the harness key by key."""

    syntax: Syntax
    value: Table
    rules: KeyRules
    # The source whose text, with its comments, a new file starts from.
    like: Source | None = None
    # What the profile's `settings` holds: enforced, whatever the rules say.
    pinned: Table = field(default_factory=dict)
    names_staged_home: bool = False
    lock: Lock | None = None


class Bound(NamedTuple):
    """A `[policy]` table that reaches a profile."""

    policy: declarations.Policy
    label: str
    place: Callable[[], Place | None]


@dataclass(frozen=True)
class Desired:
    profile: str
    kind: str
    home: Path
    home_exists: bool
    # Its catalog was not fetched, because nobody has approved the provider's new URL.
    is_provisional: bool
    files: dict[str, File]
    documents: dict[str, Document]
    # None if this profile's sessions get no login.
    logins: tuple[Slot, ...] | None
    # "login" if a subscription pays, "api-key" if a key does, None if nothing says.
    auth: str | None
    # For the launch only: values to set, and names to take out of the caller's environment.
    variables: dict[str, str] = field(repr=False)
    deferred: dict[str, Callable[[], str | None]] = field(repr=False)
    # Those of them that only optional servers use.
    dispensable: frozenset[str]
    removed: frozenset[str]
    # The variables of a launch with which the harness can run without a login.
    key_variables: frozenset[str]
    # The profile's `environment`, as far as it is the same for every caller.
    declared: dict[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)
    policies: tuple[Bound, ...]
    # Every source path that was consulted, for the loop to watch. A listed folder ends in `/`.
    sources: frozenset[str]

    # Filled by `launch_variables`.
    warnings: list[Diagnostic] = field(default_factory=list, compare=False)

    def launch_variables(self) -> dict[str, str]:
        """Runs the commands that the secrets come from."""
        found = dict(self.variables)
        for name, find in self.deferred.items():
            try:
                found[name] = find() or ""
            except Fault as failure:
                if name not in self.dispensable:
                    raise
                found[name] = ""
                self.warnings.extend(
                    replace(d, rule=Rule.SERVER_LEFT_OUT) for d in failure.diagnostics
                )
        return found
