"""What a quota client is given, and the one request that most of them make."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
lazy from email.utils import mktime_tz, parsedate_tz

from mj.providers.http import Unreachable, exchange
from mj.providers.quota.reading import NotRead, RateLimited, Reading, SignedOut, amount
from mj.schema import strict_json
from mj.schema.facts import CatalogRequest
from mj.schema.logins import Login, Slot
from mj.schema.values import Key, Table, lookup

# A key into `Account.values` starts with a settings file's name, or with this.
VARIABLES = "$"
_SECONDS = 10


@dataclass(frozen=True, repr=False)
class Secret:
    """A key that may have to come from a password manager, which only a request may ask."""

    # The key, or else its command: what tells it from other keys.
    mark: str
    reveal: Callable[[], str]

    @classmethod
    def of(cls, text: str) -> Secret:
        return cls(text, lambda: text)


@dataclass(frozen=True, repr=False)
class Account:
    """A profile, as far as its quota depends on it."""

    kind: str
    pays_by_key: bool
    logins: Sequence[tuple[Slot, Login]]
    catalog: CatalogRequest | None
    # Its settings files, and the variables of its launch, as the config has them now.
    values: Mapping[str, Table]
    # The variables whose values come from a command.
    deferred: Mapping[str, Secret]
    # Whether a key of `values` is not as it was applied, and whether anything has been applied.
    is_pending: Callable[[Key], bool]
    in_use: bool
    # mj's own environment, with those of the profile's variables that have been applied.
    environ: Mapping[str, str]
    # Where the harness is installed, given the name of its command.
    find_program: Callable[[str], str | None]
    # Makes a private folder for short-lived files.
    scratch: Callable[[], AbstractContextManager[Path]]

    def secret(self, *key: str) -> Secret | None:
        if key[0] == VARIABLES and key[1] in self.deferred:
            return self.deferred[key[1]]
        found = lookup(self.values, *key)
        return Secret.of(found.strip()) if isinstance(found, str) and found.strip() else None

    def text(self, *key: str) -> str | None:
        return found.reveal() if (found := self.secret(*key)) else None

    def address(self, *key: str) -> str | None:
        """A URL that a token will go to. The checkout may be a colleague's branch."""
        self._require_applied(key)
        return (self.text(*key) or "").rstrip("/") or None

    def require_familiar(self, *keys: Key) -> None:
        """For what picks a key or its service: once in use, it changes only by an apply."""
        for key in keys if self.in_use else ():
            self._require_applied(key)

    def _require_applied(self, key: Key) -> None:
        if self.is_pending(key):
            reason = f"a change to `{key[-1]}` has not been applied, so nothing was sent"
            raise NotRead(reason, "Review it with `mj apply`.")

    def origin(self, service: str, usual: str) -> str:
        """For a service whose harness has no setting for its address."""
        return (self.environ.get(f"MJ_QUOTA_{service}_URL") or usual).rstrip("/")

    def signed_in(self) -> tuple[Slot, Login]:
        if not self.logins:
            raise SignedOut("not signed in")
        return self.logins[0]


@dataclass(frozen=True)
class Probe:
    provider: str
    url: str = field(repr=False)
    # A login's access token, or the mark of a key.
    token: str = field(repr=False)
    # Raises NotRead.
    ask: Callable[[], Reading] = field(repr=False)
    # None if the token is a key.
    login: tuple[Slot, Login] | None = None
    # The least time between two requests, and the waits after 429s in a row that name none.
    spacing: float = 0
    backoff: tuple[float, ...] = (15 * 60,)

    def has_lapsed(self) -> bool:
        return bool(self.login and (self.login[1].expires_at or float("inf")) < time.time())


def request(
    url: str, token: str, headers: Mapping[str, str] = frozendict(), body: Any = None
) -> Table:
    headers = {**headers, "Authorization": f"Bearer {token}"}
    try:
        reply = exchange("POST" if body else "GET", url, _SECONDS, headers=headers, json=body)
    except Unreachable as failure:
        raise NotRead(str(failure), "Check your network.") from None
    if reply.status != 200:
        raise refusal(reply.status, reply.retry_after)
    if isinstance(answer := strict_json.decode(reply.body or b"{}"), dict):
        return answer
    raise NotRead("the reply is not a JSON object")


def refusal(status: int, retry_after: str | None = None) -> NotRead:
    if status in (401, 403):
        return SignedOut(f"the service refused the login or key (HTTP {status})")
    if status == 429 or (status == 503 and retry_after):
        return RateLimited(_seconds(retry_after))
    return NotRead(f"the service answered HTTP {status}")


def _seconds(retry_after: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - time.time()
    return amount(retry_after)
