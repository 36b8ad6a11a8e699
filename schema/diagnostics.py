"""The one record for everything that mj has to say about a fault."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from mj.schema.rules import Rule as Rule


@dataclass(frozen=True)
class Place:
    file: Path
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


@dataclass(frozen=True)
class Diagnostic:
    """`cause` and `remedy` may name keys and paths, but never quote a value that may be secret."""

    rule: Rule
    cause: str
    remedy: str
    place: Place | None = None
    profile: str | None = None

    @property
    def is_error(self) -> bool:
        return self.rule.severity == "error"


class Fault(Exception):
    """Stops one piece of work: a command, a profile or a session."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*(diagnostic.cause for diagnostic in diagnostics))
        self.diagnostics = list(diagnostics)


def line_and_column(before: str) -> tuple[int, int]:
    """Of the character that follows the text `before`."""
    return before.count("\n") + 1, len(before) - before.rfind("\n")


def fault(rule: Rule, cause: str, remedy: str, place: Place | None = None) -> Fault:
    return Fault(Diagnostic(rule, cause, remedy, place))


def not_checked(what: str, place: Place | None = None) -> Diagnostic:
    return Diagnostic(Rule.NOT_CHECKED, what, "", place)


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.is_error for diagnostic in diagnostics)


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy for a misspelt name: the nearest known one, or else the choices."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"Did you mean `{close[0]}`?"
    if not names:
        return "None is defined; add it or remove the reference."
    return f"Use one of: {', '.join(names[:25])}{', ...' if len(names) > 25 else ''}."
