"""Muse Code."""

from collections.abc import Mapping
from pathlib import Path

from mj.renderers.choices import ChoiceForm
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, Launch, SignIn
from mj.renderers.logins import LoginFormat, number, opaque, refresh_fields, text
from mj.renderers.server_forms import ServerForm
from mj.schema.desired import Desired, KeyRules, Policy
from mj.schema.logins import Lock, Login, Slot, TokenRequest
from mj.schema.profiles import Profile
from mj.schema.values import ABSENT, Table, layer, table_at, with_value

_CLIENT_ID = "1031625952748946"
_GRANT = ("providers", "meta")
_SETTINGS = "settings.json"
_RULES = KeyRules(
    policies={("model",): Policy.FOLLOW, ("reasoning_effort",): Policy.FOLLOW},
    units=(("mcp_servers", "*"), ("mcpServers", "*")),
)


class MuseLogin(LoginFormat):
    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        grant = table_at(record, *_GRANT)
        if not (access := text(grant.get("access_token"))):
            # On macOS the file only points at the Keychain, which every home shares.
            in_keychain = "keychain" in (grant.get("storage"), record.get("storage"))
            holds_key = text(grant.get("api_key")) and grant.get("mechanism") != "oauth"
            return opaque(record) if in_keychain or holds_key else None
        email, expires_at = text(grant.get("user_email")), number(grant.get("expires_at"))
        refresh = text(grant.get("refresh_token"))
        return Login(record, access, refresh, email, email, expires_at or 0, expires_at)

    def is_absent(self, record: Table, slot: Slot) -> bool:
        return "providers" in record and not table_at(record, *_GRANT)

    def locks(self, slot: Slot, home: str) -> tuple[Lock, ...]:
        return (Lock(".auth.json.lock"),)

    def lead(self, login: Login) -> float:
        return 20 * 60

    def renewal(self, login: Login, slot: Slot, environ: Mapping[str, str]) -> TokenRequest:
        issuer = environ.get("TBH_AUTH_BASE_URL") or "https://auth.meta.com"
        url = f"{issuer.rstrip('/')}/oidc/device/token/"
        return TokenRequest(url, refresh_fields(_CLIENT_ID, login))

    def renewed(self, login: Login, reply: Table, now: float) -> Table:
        tokens = {
            key: reply[key] for key in ("access_token", "refresh_token") if text(reply.get(key))
        }
        record = with_value(login.record, _GRANT, table_at(login.record, *_GRANT) | tokens)
        life = number(reply.get("expires_in"))
        return with_value(record, (*_GRANT, "expires_at"), int(now + life) if life else ABSENT)


class Muse(Harness):
    kind = "muse"
    title = "Muse Code"
    command = "muse"
    acp_command = ("muse-acp",)
    profile_keys = ("muse_auto_review",)
    entries = dict.fromkeys(("AGENTS.md", "skills", "rules"), Policy.ENFORCE)
    login_files = ("auth.json",)
    conventional_home = "~/.config/muse"
    never_staged = (".data",)
    login = MuseLogin()
    provider = "meta"
    choices = ChoiceForm(
        models=(("model",),),
        modes=(("permissions", "default_profile"),),
        unguarded=("yolo",),
        options={"--model": ("model",)},
        switches={"--yolo": (("permissions", "default_profile"), "yolo")},
    )
    servers = ServerForm(
        ("mcp_servers",),
        other_keys=(("mcpServers",),),
        stdio={"transport": "stdio"},
        http={"transport": "streamable_http"},
    )
    sign_in = SignIn(("login",))
    competing_variables = ("META_API_KEY", "META_MODEL_API_KEY")

    def resolve(self, draft: Draft) -> None:
        draft.add_document(_SETTINGS, "json", _RULES, main=True)
        draft.add_document("trust.json", "json", KeyRules({(): Policy.FOLLOW}))
        versions = {"schema_version": 1, "permissions": {"schema_version": 1}}
        settings = layer(versions, draft.documents[_SETTINGS].value)
        draft.revise(_SETTINGS, with_value(settings, ("permissions", "default_profile"), ":ask-me"))
        self.use_logins(draft, self.slot(draft, "auth.json"))

        # Outside a container the sandbox stays on.
        arguments = draft.declared("MUSE_SERVE_ARGS") or draft.around.environ.get(
            "MUSE_SERVE_ARGS", ""
        )
        if kept := [word for word in arguments.split() if word != "--disable-sandbox"]:
            draft.variables["MUSE_SERVE_ARGS"] = " ".join(kept)
        elif arguments:
            draft.removed.add("MUSE_SERVE_ARGS")

    def approvals(self, profile: Profile, *, unconstrained: bool) -> dict[str, tuple[str, ...]]:
        return {"auto_review": ("off" if unconstrained and not profile.muse_auto_review else "on",)}

    def launch(self, desired: Desired, home: Path, cwd: Path) -> Launch:
        return Launch(self.home_variables(home) | {"MUSE_APPROVAL_MODE": "promptUnmatched"})


HARNESS = Muse()
