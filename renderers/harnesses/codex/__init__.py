"""Codex."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mj.renderers.choices import Choice, ChoiceForm, host
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, Launch, SignIn
from mj.renderers.harnesses.codex import layers, paths, provider
from mj.renderers.harnesses.codex.login import CodexLogin
from mj.renderers.logins import load_record, without_refresh_tokens
from mj.renderers.server_forms import ServerForm
from mj.schema.desired import Desired, File, KeyRules, Policy
from mj.schema.diagnostics import Rule
from mj.schema.documents import Source, dump, place_in
from mj.schema.facts import CATALOG_FILE, Facts
from mj.schema.profiles import Profile
from mj.schema.values import Key, Table, layer, lookup, table_at
lazy from mj.renderers.harnesses.codex import catalog, lint

CONFIG = "config.toml"
_SERVER_LOGINS = ".credentials.json"

_CHOSEN_IN_SESSION = (
    *("model", "model_reasoning_effort", "plan_mode_reasoning_effort", "service_tier"),
    *("plugins", "marketplaces", "notice"),
)
_RULES = KeyRules(
    policies={
        **{(key,): Policy.FOLLOW for key in _CHOSEN_IN_SESSION},
        ("hooks", "state"): Policy.FOLLOW,
        ("tui", "model_availability_nux"): Policy.ONCE,
    },
    sets=layers.SETS,
    units=(("mcp_servers", "*"), ("model_providers", "*"), ("plugins", "*")),
    bookkeeping=(
        ("notice",),
        ("tui", "model_availability_nux"),
        ("tui", "screen_reader_detection_done"),
    ),
)


class Codex(Harness):
    kind = "codex"
    title = "Codex"
    command = "codex"
    # The daemon would keep the session running for ever, and install 400 MB in its home.
    terminal_arguments = ("-c", "features.daemon_auto_start=false")
    acp_command = ("codex-acp",)
    home_variable = "CODEX_HOME"
    profile_keys = ("codex_profile", "guardian_review_model")
    entries = {
        **dict.fromkeys(
            (
                *("AGENTS.md", "AGENTS.override.md", "instructions.md", "prompts", "skills"),
                *("agents", "rules", "hooks.json", "hooks", "themes", ".env", "environments.toml"),
            ),
            Policy.ENFORCE,
        ),
        # Codex appends the commands that a person approves for good.
        "rules/default.rules": Policy.FOLLOW,
        "plugins/cache": Policy.FOLLOW,
        "memories": Policy.ONCE,
    }
    own_folders = ("skills/.system",)
    key_files = (".env", _SERVER_LOGINS)
    other_logins = {_SERVER_LOGINS: None}
    login_files = ("auth.json",)
    never_staged = ("sessions", "shell_snapshots")
    conversations = ("sessions", "archived_sessions")
    conversation_indexes = ("session_index.jsonl", "history.jsonl")
    login = CodexLogin()
    provider = "openai"
    choices = ChoiceForm(
        models=(("model",), ("review_model",)),
        modes=(("sandbox_mode",), ("default_permissions",)),
        unguarded=("danger-full-access", ":danger-full-access"),
        options={
            **dict.fromkeys(("-m", "--model"), ("model",)),
            **dict.fromkeys(("-s", "--sandbox"), ("sandbox_mode",)),
        },
        switches=dict.fromkeys(
            ("--yolo", "--dangerously-bypass-approvals-and-sandbox"),
            (("sandbox_mode",), "danger-full-access"),
        ),
        assignments=("-c", "--config"),
        opaque=("-p", "--profile", "--oss", "--local-provider", "--ignore-user-config"),
    )
    servers = ServerForm(
        ("mcp_servers",),
        headers="http_headers",
        own={"required": True, "startup_timeout_sec": 60, "tool_timeout_sec": 3600},
        bearer_variable="bearer_token_env_var",
        header_variables="env_http_headers",
        forwarded_variables="env_vars",
    )
    sign_in = SignIn(
        ("login",),
        "chat-gpt",
        key_methods={"api-key": ("CODEX_API_KEY", "OPENAI_API_KEY")},
        settings=(
            *("forced_login_method", "forced_chatgpt_workspace_id", "chatgpt_base_url"),
            *("cli_auth_credentials_store", "features", "analytics"),
        ),
    )
    outside_paths = ("~/.agents/skills",)
    conventional_home = "~/.codex"
    competing_variables = (
        "OPENAI_API_KEY",
        "CODEX_API_KEY",
        "CODEX_ACCESS_TOKEN",
        "OPENAI_BASE_URL",
    )

    def resolve(self, draft: Draft) -> None:
        files = draft.layers(CONFIG, "toml") + _profile_file_layers(draft)
        sources = draft.add_document(CONFIG, "toml", _RULES, files, main=True)
        settings = layers.merge(sources)
        if (name := draft.profile.codex_profile) in table_at(settings, "profiles"):
            cause = f"Codex refuses the profile `{name}` while config.toml has [profiles.{name}]"
            remedy = f"Move that table's keys into {name}.config.toml."
            draft.report(Rule.HARNESS_REJECTS, cause, remedy, place_in(sources, ("profiles", name)))
        if "profile" in settings:
            cause = "Codex no longer takes a `profile` key"
            remedy = (
                "Move that profile to NAME.config.toml, and set `codex_profile` in mj's config."
            )
            draft.report(Rule.HARNESS_REJECTS, cause, remedy, place_in(sources, ("profile",)))
        settings = paths.carry_hook_trust(draft, settings, sources)
        if provider.resolve(draft, settings, sources):
            self._use_openai_login(draft)
            settings = provider.keep_login_in_file(draft, settings, sources)
        elif not draft.needs.catalog:
            draft.removed.update(self.competing_variables)
        if draft.needs.catalog:
            draft.withheld.add(CATALOG_FILE)
            settings = settings | {"model_catalog_json": CATALOG_FILE}
        draft.revise(CONFIG, settings)
        _stage_server_logins(draft)

    def _use_openai_login(self, draft: Draft) -> None:
        # Unlike other harnesses, a key in the profile's environment does not choose for Codex.
        slot = self.slot(draft, "auth.json")
        login = self.login_in(draft, slot)
        holds_key = bool(login and login.is_key)
        if draft.auth == "login" and holds_key:
            cause = f'the profile has auth = "login", but {slot.path} holds an API key'
            remedy = 'Sign in to ChatGPT in that home, or set auth = "api-key".'
            draft.report(Rule.WRONG_PAYER, cause, remedy, draft.place("auth"))
        draft.auth = draft.auth or ("api-key" if holds_key else "login")
        self.use_logins(draft, slot)
        if draft.partial and not draft.profile.auth:
            return  # The home, which was not seen, may hold a key.
        for name in sorted(draft.removed & draft.profile.environment.keys()):
            cause = f"{name} is not passed on, because this profile signs in with ChatGPT"
            remedy = 'Remove it, or set auth = "api-key" if the key is meant to pay.'
            draft.report(Rule.IGNORED, cause, remedy, draft.place("environment", name))

    def providers(self, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
        name = str(settings.get("model_provider", self.provider))
        url = settings.get("openai_base_url") or variables.get("OPENAI_BASE_URL")
        if name == self.provider and host(url) not in ((), ("api.openai.com",)):
            yield Choice(host(url), ("openai_base_url",))
        else:
            own = host(lookup(settings, "model_providers", name, "base_url"))
            yield Choice((name, *own), ("model_provider",))

    def allowing(self, settings: Table, server: str, tools: Sequence[str]) -> Table:
        rules = {tool: {"approval_mode": "approve"} for tool in tools}
        # By default, a first turn goes ahead without a server that takes a second to start.
        patient = {"mcp_optional_startup_grace_ms": 15_000} | settings
        return layer(patient, {"mcp_servers": {server: {"tools": rules}}})

    def variants(self, home: Path) -> dict[str, Table]:
        names = sorted(
            path.name.removesuffix(".config.toml") for path in home.glob("*.config.toml")
        )
        return {
            name: {"codex_profile": name} for name in names if re.fullmatch(r"[\w-]+", name, re.A)
        }

    def instruction_files(self, draft: Draft) -> list[str]:
        return ["AGENTS.md", "AGENTS.override.md"]

    def instruction_file(self, draft: Draft) -> str:
        is_overridden = (draft.text_of("AGENTS.override.md") or "").strip()
        return "AGENTS.override.md" if is_overridden else "AGENTS.md"

    def link(self, draft: Draft) -> None:
        draft.revise(
            CONFIG, paths.follow(draft, draft.documents[CONFIG].value, draft.origins[CONFIG])
        )

    def render(self, draft: Draft, facts: Facts) -> None:
        if draft.key_sources or any(not isinstance(v, str) for v in draft.environment.values()):
            # A snapshot is the whole environment, secrets included, written into the home. The
            # TUI's daemon outlives it, and would go on using the first launch's secrets.
            off = {"features": {"shell_snapshot": False, "daemon_auto_start": False}}
            draft.revise(CONFIG, layer(draft.documents[CONFIG].value, off))
        if draft.needs.catalog:
            draft.files[CATALOG_FILE] = File(catalog.render(draft, facts))

    def lint(self, draft: Draft) -> None:
        lint.lint(draft)

    def launch(self, desired: Desired, home: Path, cwd: Path) -> Launch:
        # Only the ACP server reads it.
        return Launch(self.home_variables(home) | {"INITIAL_AGENT_MODE": "agent"})

    def approvals(self, profile: Profile, *, unconstrained: bool) -> dict[str, tuple[str, ...]]:
        guarded = ("agent", "workspace-write", "read-only")
        return {"mode": ("agent-full-access",) if unconstrained else guarded}

    def spellings(self, key: Key, table: Table) -> list[Key]:
        return layers.spellings(key, table)


def _stage_server_logins(draft: Draft) -> None:
    """The logins of MCP servers. Only the home's own Codex may renew them."""
    draft.withheld.add(_SERVER_LOGINS)
    if record := load_record(draft.read(draft.home / _SERVER_LOGINS)):
        content = dump(without_refresh_tokens(record), "json")
        draft.files[_SERVER_LOGINS] = File(content, 0o600, Policy.FOLLOW)


def _profile_file_layers(draft: Draft) -> list[Source]:
    if not (name := draft.profile.codex_profile):
        return []
    if found := draft.layers(f"{name}.config.toml", "toml"):
        return found
    cause = f"`codex_profile` names {name}.config.toml, which does not exist"
    remedy = "Create the file in the home or in `files`, or correct the name."
    place = draft.place("codex_profile")
    draft.report_missing(Rule.FILE_MISSING, cause, remedy, place, f"{name}.config.toml")
    draft.partial = True
    return []


HARNESS = Codex()
