"""The records of `--json` output. Every value in them has been masked."""

from dataclasses import dataclass, field
from typing import Any, Literal

from mj.schema.desired import Verb
from mj.schema.diagnostics import Diagnostic

FORMAT = 1

# "fixable" is an error, and "unsupported" is what could not be checked.
Status = Literal["ready", "warning", "fixable", "unsupported"]


def diagnostic_fields(diagnostic: Diagnostic) -> dict[str, Any]:
    place = diagnostic.place
    return {
        "code": diagnostic.rule.code,
        "severity": diagnostic.rule.severity,
        "title": diagnostic.rule.title,
        "cause": diagnostic.cause,
        "remedy": diagnostic.remedy,
        "file": place and str(place.file),
        "line": place and place.line,
        "column": place and place.column,
        "profile": diagnostic.profile,
    }


@dataclass(frozen=True)
class KeyReport:
    key: str
    action: Verb
    before: Any
    after: Any
    drift: bool


@dataclass(frozen=True)
class ChangeReport:
    path: str
    action: Verb
    drift: bool = False
    # What it replaces was not written by mj, and is kept.
    sets_aside: bool = False
    note: str | None = None
    keys: list[KeyReport] = field(default_factory=list)
    # Lines of a unified diff.
    diff: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SessionReport:
    id: str
    profile: str
    target: str
    action: str
    changes: list[ChangeReport]
    kind: str | None
    note: str | None
    environment: dict[str, Verb]
    # Where those of them that hold an address now lead.
    addresses: dict[str, str]
    # Path in the home -> where its content is now.
    set_aside: dict[str, str]


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    status: Status
    checked: bool
    detail: str
    remediation: str | None = None
    code: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
