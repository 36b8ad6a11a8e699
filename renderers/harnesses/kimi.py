"""Kimi Code."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mj.renderers.choices import Choice, ChoiceForm, found_at, host
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, SignIn
from mj.renderers.logins import LoginFormat, claims, identity, number, refresh_fields, text
from mj.renderers.server_forms import ServerForm
from mj.schema.desired import KeyRules, Policy
from mj.schema.logins import Lock, Login, Slot, TokenRequest
from mj.schema.profiles import Profile
from mj.schema.values import Table, layer, lookup, table_at
lazy from mj.renderers.harnesses.kimi_lint import lint

_CLIENT_ID = "17e5f671-d194-4dfb-9706-5516cb48c098"
# Each region has a file of its own.
_ISSUERS = {
    "kimi-code": "https://auth.kimi.com",
    "kimi-code-env-0e4f99c69cc27850": "https://auth.kimi.ai",
}
_RULES = KeyRules(
    policies={
        **{(key,): Policy.FOLLOW for key in ("default_model", "default_thinking", "thinking")},
        # Kimi refreshes these from its service.
        ("models",): Policy.FOLLOW,
        ("providers", "managed:kimi-code"): Policy.FOLLOW,
    },
    sets=(("hooks",), ("permission", "rules")),
    units=(("providers", "*"), ("models", "*")),
)


def _name(slot: Slot) -> str:
    return os.path.basename(slot.staged).removesuffix(".json")


class KimiLogin(LoginFormat):
    final_statuses = (401, 403)

    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        if not (access := text(record.get("access_token"))):
            return None
        expires_at, grant = number(record.get("expires_at")), claims(access)
        return Login(
            record,
            access,
            text(record.get("refresh_token")),
            account=identity(grant.get("user_id") or grant.get("sub")),
            label=text(grant.get("email")) or text(grant.get("user_id")),
            issued=expires_at or 0,
            expires_at=expires_at,
        )

    def locks(self, slot: Slot, home: str) -> tuple[Lock, ...]:
        return (Lock(f"oauth/{_name(slot)}.lock", 5),)

    def lead(self, login: Login) -> float:
        return max(300, (number(login.record.get("expires_in")) or 0) / 2) + 120

    def renewal(self, login: Login, slot: Slot, environ: Mapping[str, str]) -> TokenRequest | None:
        override = environ.get("KIMI_CODE_OAUTH_HOST") or environ.get("KIMI_OAUTH_HOST") or ""
        issuer, own = override.rstrip("/"), _ISSUERS.get(_name(slot), "")
        # A variable that picks one region must not send the other's token there.
        if not issuer or (own and issuer in _ISSUERS.values()):
            issuer = own
        fields = refresh_fields(_CLIENT_ID, login)
        return TokenRequest(f"{issuer}/api/oauth/token", fields) if issuer else None

    def renewed(self, login: Login, reply: Table, now: float) -> Table:
        names = ("access_token", "refresh_token", "expires_in", "scope", "token_type")
        record = login.record | {name: reply[name] for name in names if reply.get(name)}
        return record | {"expires_at": int(now + (number(record.get("expires_in")) or 0))}


class Kimi(Harness):
    kind = "kimi"
    title = "Kimi Code"
    command = "kimi"
    acp_command = ("kimi", "acp")
    home_variable = "KIMI_CODE_HOME"
    entries = {
        **dict.fromkeys(("AGENTS.md", "SYSTEM.md", "skills", "agents", "hooks"), Policy.ENFORCE),
        **dict.fromkeys(("plugins", "credentials", "tui.toml", "device_id"), Policy.FOLLOW),
    }
    conventional_home = "~/.kimi-code"
    outside_paths = ("~/.agents/skills",)
    conversations = ("sessions",)
    other_logins = {"credentials": None}
    conversation_summaries = ("state.json",)
    conversation_indexes = ("session_index.jsonl",)
    login = KimiLogin()
    choices = ChoiceForm(
        models=(("default_model",),),
        model_variables=("KIMI_MODEL_NAME",),
        modes=(("default_permission_mode",),),
        unguarded=("yolo", "auto"),
        options=dict.fromkeys(("-m", "--model"), ("default_model",)),
        switches={
            **dict.fromkeys(("-y", "--yolo"), (("default_permission_mode",), "yolo")),
            "--auto": (("default_permission_mode",), "auto"),
        },
    )
    servers = ServerForm(
        ("mcpServers",),
        "mcp.json",
        stdio={"transport": "stdio"},
        http={"transport": "http"},
        own={"toolTimeoutMs": 3_600_000},
        bearer_variable="bearerTokenEnvVar",
        inherits=True,
    )
    # A sign-in writes the provider and its models into the settings.
    sign_in = SignIn(("login",), "login", made_files=("config.toml", "device_id"))
    login_files = tuple(f"credentials/{name}.json" for name in _ISSUERS)
    competing_variables = ("KIMI_API_KEY", "KIMI_MODEL_NAME", "KIMI_MODEL_API_KEY")

    def instruction_file(self, draft: Draft) -> str:
        """A file that every version reads.

        Before 2.12, a SYSTEM.md leaves AGENTS.md out of the prompt unless it asks for it.
        """
        prompt = (draft.text_of("SYSTEM.md") or "").strip()
        asks = re.search(r"\$\{(agents_md|base_prompt|agents_section)\}", prompt)
        return "SYSTEM.md" if prompt and not asks else "AGENTS.md"

    def providers(self, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
        for key, provider in found_at(settings, ("providers", "*")):
            yield Choice(
                (key[-1].removeprefix("managed:"), *host(lookup(provider, "base_url"))), key
            )
        for name in filter(variables.get, ("KIMI_MODEL_BASE_URL", "KIMI_BASE_URL")):
            yield Choice(host(variables[name]))

    def model_names(self, written: str, settings: Table) -> tuple[str, ...]:
        return written, str(lookup(settings, "models", written, "model") or written)

    def allowing(self, settings: Table, server: str, tools: Sequence[str]) -> Table:
        rules = [{"decision": "allow", "pattern": f"mcp__{server}__{tool}"} for tool in tools]
        return layer(settings, {"permission": {"rules": rules}}, sets=_RULES.sets)

    def lint(self, draft: Draft) -> None:
        lint(draft)

    def approvals(self, profile: Profile, *, unconstrained: bool) -> dict[str, tuple[str, ...]]:
        return {"mode": ("auto",)} if unconstrained else {}

    def signed_in_slots(self, draft: Draft, home: Path, rows: Iterable[str]) -> list[Slot]:
        files = sorted(home.glob("credentials/kimi-code*.json"))
        return [self.slot(draft, f"credentials/{file.name}") for file in files]

    def resolve(self, draft: Draft) -> None:
        draft.add_document("config.toml", "toml", _RULES, main=True)
        draft.add_document("mcp.json", "json", KeyRules(units=(("mcpServers", "*"),)))
        self.add_plugin_record(draft, "plugins/installed.json")

        names = set(_ISSUERS)
        names |= {
            path.stem for root in draft.roots for path in root.glob("credentials/kimi-code*.json")
        }
        for provider in table_at(draft.documents["config.toml"].value, "providers").values():
            if (key := text(lookup(provider, "oauth", "key"))) and key.isprintable():
                names.add(os.path.basename(key))
        slots = [self.slot(draft, f"credentials/{name}.json") for name in sorted(names)]
        draft.withheld.update(slot.staged for slot in slots)
        self.use_logins(draft, *slots)


HARNESS = Kimi()
