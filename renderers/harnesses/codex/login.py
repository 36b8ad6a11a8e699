"""Codex's auth.json."""

from collections.abc import Mapping
from datetime import UTC, datetime

from mj.renderers.logins import (
    LoginFormat,
    claims,
    identity,
    number,
    opaque,
    refresh_fields,
    text,
    timestamp,
)
from mj.schema.logins import Lock, Login, Slot, TokenRequest
from mj.schema.values import Table, table_at

_CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
_TOKEN_URL = "https://auth.openai.com/oauth/token"
_AUTH_CLAIM = "https://api.openai.com/auth"
_TOKENS = ("id_token", "access_token", "refresh_token")
_OF_CHATGPT = ("auth_mode", "last_refresh", "tokens")
# With no expiry in the token, Codex renews a login of this age.
_ASSUMED_LIFE = 8 * 86400


class CodexLogin(LoginFormat):
    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        tokens = table_at(record, "tokens")
        if record.get("auth_mode") == "apikey" or not tokens:
            # What is left of a ChatGPT login is damage, and no key.
            held = (value for name, value in record.items() if name not in _OF_CHATGPT)
            return opaque(record) if record.get("auth_mode") != "chatgpt" and any(held) else None
        access, refresh = text(tokens.get("access_token")), text(tokens.get("refresh_token"))
        if not access or not refresh:
            return None
        person, grant = claims(tokens.get("id_token")), claims(access)
        auth = table_at(grant, _AUTH_CLAIM) | table_at(person, _AUTH_CLAIM)
        user = auth.get("chatgpt_user_id") or auth.get("user_id") or person.get("sub")
        user = user or person.get("email")
        workspace = tokens.get("account_id") or auth.get("chatgpt_account_id")
        issued = timestamp(record.get("last_refresh")) or 0
        return Login(
            record,
            access,
            refresh,
            account=identity(user, workspace),
            label=text(person.get("email")),
            issued=issued,
            expires_at=number(grant.get("exp")) or (issued + _ASSUMED_LIFE if issued else None),
        )

    def locks(self, slot: Slot, home: str) -> tuple[Lock, ...]:
        return Lock("auth.lock"), Lock("auth.json.lock")

    def lead(self, login: Login) -> float:
        return max(3600, ((login.expires_at or 0) - (login.issued or login.expires_at or 0)) / 10)

    def renewal(self, login: Login, slot: Slot, environ: Mapping[str, str]) -> TokenRequest:
        url = environ.get("CODEX_REFRESH_TOKEN_URL_OVERRIDE") or _TOKEN_URL
        return TokenRequest(url, refresh_fields(_CLIENT_ID, login), as_json=True)

    def renewed(self, login: Login, reply: Table, now: float) -> Table:
        tokens = login.record["tokens"] | {
            key: reply[key] for key in _TOKENS if text(reply.get(key))
        }
        # Codex does not load a file whose id token is no JWT.
        if not claims(tokens.get("id_token")) and (
            earlier := login.record["tokens"].get("id_token")
        ):
            tokens["id_token"] = earlier
        moment = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return login.record | {"tokens": tokens, "last_refresh": moment}
