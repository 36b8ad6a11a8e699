"""Logins as values: where one lives, what it holds, and how it is locked and renewed."""

from dataclasses import dataclass, field

from mj.schema.values import Table


@dataclass(frozen=True)
class Slot:
    """One login of a profile's home, and the place of its copy in a staged home."""

    kind: str
    home: str
    path: str
    staged: str
    # The id of the copy in a database of logins.
    row: str | None = None
    # The login's name inside `path`, if that is a file of several logins and not a database.
    member: str | None = None
    # A macOS Keychain item, which takes the place of `path` when it exists.
    keychain: str | None = None
    # The file that names the account, for a login that does not.
    account_path: str | None = None


@dataclass(frozen=True)
class Login:
    record: Table = field(repr=False)
    access_token: str = field(repr=False)
    refresh_token: str | None = field(default=None, repr=False)
    # User and workspace together; None if the login does not say.
    account: str | None = None
    label: str | None = None
    # Larger is fresher. It only breaks ties.
    issued: float = 0
    expires_at: float | None = None
    is_key: bool = False
    # A copy that lacks part of the login, and so can never be copied from.
    partial: bool = False


@dataclass(frozen=True)
class Lock:
    """A harness's own lock. `path` is relative to the home."""

    path: str
    # A lock directory is abandoned after this many seconds. None means flock on a file.
    stale_after: float | None = None


@dataclass(frozen=True)
class TokenRequest:
    url: str
    fields: dict[str, str] = field(repr=False)
    as_json: bool = False


@dataclass(frozen=True)
class RenewalCommand:
    """The harness's own CLI, which renews the login in place."""

    argv: tuple[str, ...]
    variables: dict[str, str] = field(repr=False)
