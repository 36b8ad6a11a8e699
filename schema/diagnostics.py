"""The one record for everything that mj has to say about a fault."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from pathlib import Path


class Rule(Enum):
    """A kind of fault. Codes are stable: never renumber or reuse one."""

    NO_CONFIG = "MJ101", "error", "no config"
    SYNTAX = "MJ102", "error", "invalid syntax"
    UNKNOWN_KEY = "MJ103", "error", "unknown key"
    INVALID_VALUE = "MJ104", "error", "invalid value"
    MISSING_KEY = "MJ105", "error", "missing key"
    UNKNOWN_NAME = "MJ106", "error", "unknown name"
    NAME_CLASH = "MJ107", "error", "name used twice"
    NO_PROFILES = "MJ108", "error", "no profiles"
    MJ_TOO_OLD = "MJ109", "error", "needs another version of mj"
    IGNORED = "MJ110", "warning", "ignored"
    LIMIT = "MJ111", "error", "over a limit"

    HOME_MISSING = "MJ201", "error", "home not found"
    UNREADABLE = "MJ202", "error", "unreadable source"
    FILE_MISSING = "MJ203", "error", "file not found"
    ENTRY_SKIPPED = "MJ204", "warning", "entry not staged"
    OVERLAP = "MJ205", "error", "source overlaps mj's data"
    HARNESS_REJECTS = "MJ206", "error", "the harness would reject this"
    HARNESS_DROPS = "MJ207", "warning", "the harness would not use this"

    SECRET_UNSET = "MJ301", "error", "key or secret not set"
    WRONG_PAYER = "MJ302", "error", "a key would replace the subscription"
    PROVIDER_AUTH = "MJ303", "warning", "provider may get the wrong credentials"
    LOOSE_MODE = "MJ304", "warning", "secrets readable by other users"
    WRONG_ACCOUNT = "MJ305", "error", "another account is signed in"
    LOGIN_CONFLICT = "MJ306", "warning", "logins in conflict"
    LOGIN_NOT_SYNCED = "MJ307", "error", "login not synced"
    LOGIN_SUSPECT = "MJ308", "warning", "login may have ended"
    LOGIN_NOT_RENEWED = "MJ309", "warning", "login not renewed"
    LOGIN_HIDDEN = "MJ310", "error", "login out of reach"
    LOGIN_SET_ASIDE = "MJ311", "warning", "login set aside"

    NO_CATALOG = "MJ401", "error", "no model catalog"
    STALE_CATALOG = "MJ402", "warning", "using a cached model catalog"
    UNKNOWN_MODEL = "MJ403", "error", "unknown model"

    OTHER_CONFIG = "MJ501", "error", "state belongs to another config"
    STALE_PLAN = "MJ502", "error", "plan is out of date"
    WRITE_FAILED = "MJ503", "error", "cannot write"
    STATE_UNREADABLE = "MJ504", "error", "cannot read mj's state"
    NOT_CONFIRMED = "MJ505", "error", "needs confirmation"
    CANNOT_LAUNCH = "MJ506", "error", "cannot launch"
    SESSION_BUSY = "MJ507", "warning", "session kept"
    REFUSED = "MJ508", "error", "refused"
    UNSUPPORTED_TARGET = "MJ509", "error", "target not supported"
    HOME_UNREADABLE = "MJ510", "error", "cannot read a staged home"
    POLLING = "MJ511", "warning", "no file events"
    NOT_INSTALLED = "MJ512", "warning", "harness not installed"
    NOT_COPIED = "MJ513", "warning", "conversation not copied"

    def __init__(self, code: str, severity: str, title: str) -> None:
        self.code = code
        self.severity = severity
        self.title = title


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


def fault(rule: Rule, cause: str, remedy: str, place: Place | None = None) -> Fault:
    return Fault(Diagnostic(rule, cause, remedy, place))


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
