"""An OAuth issuer on the loopback mock. A refresh token that is used twice ends its grant."""

import base64
import json
import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import parse_qsl

DAY = 86400


def jwt(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


@dataclass(frozen=True)
class Tokens:
    """One generation of a grant."""

    grant: int
    generation: int
    user: str
    workspace: str
    issued: float
    expires: int

    @property
    def email(self):
        return f"{self.user}@example.test"

    @property
    def refresh(self):
        return f"made-up-refresh-{self.grant}-{self.generation}"

    @cached_property
    def access(self):
        auth = {"chatgpt_user_id": self.user, "chatgpt_account_id": self.workspace}
        claims = {"sub": self.user, "email": self.email, "exp": self.expires}
        serial = f"{self.grant}-{self.generation}"
        return jwt(claims | {"jti": serial, "https://api.openai.com/auth": auth})


class Issuer:
    """environment  the variables that send every harness's renewals, and mj's, here
    requests     the renewals received, each with its decoded `fields`
    revoked      the grants that have ended
    intercept    callable(request), tried first. It returns a reply, or None to go on
    """

    def __init__(self, provider, life=10 * DAY):
        self.life = life
        self.clock = time.time
        self.requests = []
        self.revoked = set()
        self.intercept = lambda request: None
        self.environment = {
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{provider.url}/oauth/token",
            "CODEX_REVOKE_TOKEN_URL_OVERRIDE": f"{provider.url}/oauth/revoke",
            "CODEX_APP_SERVER_LOGIN_ISSUER": provider.url,
            "KIMI_CODE_OAUTH_HOST": provider.url,
            "TBH_AUTH_BASE_URL": provider.url,
        }
        self._latest = []
        self._grants = {}
        self._lock = threading.Lock()
        provider.routes |= dict.fromkeys(("/oauth/token", "/oidc/device/token"), self._answer)
        provider.routes["/oauth/revoke"] = self._revoke

    def sign_in(self, user="work", workspace="main", left=None):
        """A new grant, whose first access token has `left` seconds to live."""
        expires = int(self.clock() + (self.life if left is None else left))
        self._latest.append(None)
        grant = len(self._latest) - 1
        return self._issue(Tokens(grant, 1, user, workspace, expires - self.life, expires))

    def rotate(self, tokens, skew=0):
        """The next generation, dated by a clock that is `skew` seconds off."""
        now = self.clock() + skew
        following = replace(tokens, issued=now, expires=int(now + self.life))
        return self._issue(replace(following, generation=tokens.generation + 1))

    def latest(self, tokens):
        return self._latest[tokens.grant]

    def accepts(self, tokens, access):
        """Whether `access` is the one live access token of that grant."""
        return tokens.grant not in self.revoked and access == self.latest(tokens).access

    def spend(self, refresh):
        with self._lock:
            grant = self._grants[refresh]
            if grant in self.revoked or refresh != self._latest[grant].refresh:
                self.revoked.add(grant)
                return 400, {"error": "invalid_grant"}
            new = self.rotate(self._latest[grant])
        return self._reply(new)

    def _reply(self, new):
        tokens = {"access_token": new.access, "id_token": new.access, "refresh_token": new.refresh}
        return 200, tokens | {"expires_in": self.life, "scope": "user:inference user:profile"}

    def _issue(self, tokens):
        self._latest[tokens.grant] = tokens
        self._grants[tokens.refresh] = tokens.grant
        return tokens

    def _revoke(self, request):
        self.revoked |= {n for token, n in self._grants.items() if token in str(request["body"])}
        return 200, {}

    def _answer(self, request):
        body = request["body"]
        request["fields"] = body if isinstance(body, dict) else dict(parse_qsl(body))
        self.requests.append(request)
        return self.intercept(request) or self._grant(request["fields"])

    def _grant(self, fields):
        """An authorization or device code is the name of the user who signs in."""
        if user := fields.get("code") or fields.get("device_code"):
            return self._reply(self.sign_in(user))
        if fields.get("refresh_token") not in self._grants:
            return 400, {"error": "invalid_grant"}
        return self.spend(fields["refresh_token"])
