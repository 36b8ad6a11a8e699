"""Grok Build."""

from collections.abc import Iterator, Mapping

from mj.renderers.choices import Choice, ChoiceForm, found_at, host
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, SignIn
from mj.renderers.logins import LoginFormat, identity, text, timestamp
from mj.renderers.server_forms import ServerForm
from mj.schema.desired import KeyRules, Policy
from mj.schema.logins import Lock, Login, Slot
from mj.schema.values import Table, lookup

_RULES = KeyRules(
    policies={("models", "default"): Policy.FOLLOW, ("plugins",): Policy.FOLLOW},
    units=(("mcp_servers", "*"), ("model", "*")),
)


class GrokLogin(LoginFormat):
    """A map of issuers to grants, of which the one that expires last is in use."""

    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        grants = [grant for grant in record.values() if text(lookup(grant, "key"))]
        if not grants:
            return None
        grant = max(grants, key=lambda grant: timestamp(grant.get("expires_at")) or 0)
        expires_at = timestamp(grant.get("expires_at"))
        return Login(
            record,
            grant["key"],
            text(grant.get("refresh_token")),
            account=identity(grant.get("user_id"), grant.get("principal_id"), grant.get("team_id")),
            label=text(grant.get("email")),
            issued=expires_at or 0,
            expires_at=expires_at,
            is_key=grant.get("auth_mode") == "api_key",
        )

    def is_absent(self, record: Table, slot: Slot) -> bool:
        return not record

    def locks(self, slot: Slot, home: str) -> tuple[Lock, ...]:
        return (Lock("auth.json.lock"),)


class Grok(Harness):
    kind = "grok"
    title = "Grok Build"
    command = "grok"
    acp_command = ("grok", "agent", "stdio")
    home_variable = "GROK_HOME"
    entries = {
        **dict.fromkeys(("AGENTS.md", "skills", "agents", "rules", "hooks"), Policy.ENFORCE),
        **dict.fromkeys(("plugins", "agent_id"), Policy.FOLLOW),
    }
    other_logins = {"mcp_credentials.json": None}
    login_files = ("auth.json",)
    conventional_home = "~/.grok"
    conversations = ("sessions",)
    login = GrokLogin()
    provider = "xai"
    choices = ChoiceForm(
        models=(("models", "default"),),
        modes=(("ui", "permission_mode"),),
        unguarded=("always-approve",),
        options=dict.fromkeys(("-m", "--model"), ("models", "default")),
        switches=dict.fromkeys(
            ("--always-approve", "--yolo"), (("ui", "permission_mode"), "always-approve")
        ),
    )
    servers = ServerForm(("mcp_servers",), reference="${")
    sign_in = SignIn(("login",), "grok.com", by_cli=True)
    competing_variables = ("XAI_API_KEY", "GROK_CODE_XAI_API_KEY")

    def providers(self, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
        yield from super().providers(settings, variables)
        for key, url in found_at(settings, ("model", "*", "base_url")):
            if names := host(url):
                yield Choice(names, key)

    def resolve(self, draft: Draft) -> None:
        draft.add_document("config.toml", "toml", _RULES, main=True)
        self.use_logins(draft, self.slot(draft, "auth.json"))


HARNESS = Grok()
