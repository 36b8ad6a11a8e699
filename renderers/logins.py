"""The base of each harness's login format."""

import base64
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from mj.schema import strict_json
from mj.schema.logins import Lock, Login, RenewalCommand, Slot, TokenRequest
from mj.schema.values import Table, table_at

REFRESH_KEYS = ("refreshToken", "refresh_token")


class LoginFormat:
    # The file of a staged home, and its key, that name the account of a login that does not.
    account_file: str | None = None
    account_key: str | None = None
    # The statuses with which the issuer says that a grant has ended.
    final_statuses: tuple[int, ...] = (401,)
    # False if copies hold no refresh token, so that a new login in one is a fresh sign-in.
    copies_rotate = True

    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        """None if the record holds no usable login."""
        return None

    def is_absent(self, record: Table, slot: Slot) -> bool:
        """Whether a well-formed record is what a logout leaves behind."""
        return False

    def is_selected(self, record: Table) -> bool:
        """Whether it is the one in use, where a harness keeps several logins for one service."""
        return True

    def for_session(self, login: Login, present: Table, slot: Slot) -> Table:
        """A session's record once `login` is put into it."""
        return login.record

    def for_home(self, login: Login, present: Table, slot: Slot) -> Table:
        return login.record

    def withdrawn(self, present: Table) -> Table:
        """What stays of a session's record when the login is taken out."""
        return {}

    def locks(self, slot: Slot, home: str) -> tuple[Lock, ...]:
        """The locks that the harness holds in `home` while it renews, in its order."""
        return ()

    def lead(self, login: Login) -> float:
        """How many seconds before expiry mj renews. It must be earlier than the harness does."""
        return 0

    def renewal(
        self, login: Login, slot: Slot, environ: Mapping[str, str]
    ) -> TokenRequest | RenewalCommand | None:
        return None

    def renewed(self, login: Login, reply: Table, now: float) -> Table:
        """The record to store after the issuer's reply to a TokenRequest."""
        raise NotImplementedError


def load_record(raw: bytes | None) -> Table:
    return table_at(strict_json.decode(raw or b"{}"))


def without_refresh_tokens(record: Table) -> Table:
    """The key must be missing: to Claude, an empty one means that the login has ended."""
    return {
        key: without_refresh_tokens(value) if isinstance(value, dict) else value
        for key, value in record.items()
        if key not in REFRESH_KEYS
    }


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value.strip() else None


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 < value < 1e18 else None


def timestamp(value: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(value)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except TypeError, ValueError, OverflowError:
        return None


def claims(token: Any) -> Table:
    """A JWT's claims, unverified: they only tell accounts and ages apart."""
    try:
        return load_record(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except AttributeError, IndexError, ValueError:
        return {}


def identity(*parts: Any) -> str | None:
    return "/".join(text(part) or "" for part in parts) if any(map(text, parts)) else None


def refresh_fields(client_id: str, login: Login) -> dict[str, str]:
    token = login.refresh_token or ""
    return {"client_id": client_id, "grant_type": "refresh_token", "refresh_token": token}


def opaque(record: Table) -> Login:
    """A key, or a login of a form that mj does not know: copied, and never renewed."""
    return Login(record, json.dumps(record, sort_keys=True), is_key=True)
