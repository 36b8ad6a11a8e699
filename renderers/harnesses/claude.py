"""Claude Code."""

import hashlib
import os
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mj.renderers.choices import Choice, ChoiceForm, host
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, Launch, SetupToken, SignIn
from mj.renderers.logins import LoginFormat, identity, number, text, without_refresh_tokens
from mj.renderers.server_forms import ServerForm
from mj.schema import documents
from mj.schema.desired import Desired, KeyRules, Policy
from mj.schema.diagnostics import Diagnostic, Fault, Rule
from mj.schema.documents import Source, decode
from mj.schema.logins import Lock, Login, RenewalCommand, Slot
from mj.schema.profiles import Profile
from mj.schema.values import Key, Table, dotted, layer, lookup, table_at
lazy from mj.renderers.harnesses.claude_lint import lint

SETTINGS = "settings.json"
STATE = ".claude.json"
CREDENTIALS = ".credentials.json"
_OAUTH = "claudeAiOauth"
_SETUP_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_SETUP_TOKEN_FILE = "profiles/{profile}/claude-oauth-token"
_KEY_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
)

_MODEL_VARIABLES = ("ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL")
_OFF = (None, "", "0", "false", False)
_MODE = ("permissions", "defaultMode")
_SETTINGS_RULES = KeyRules(
    policies={(key,): Policy.FOLLOW for key in ("model", "effortLevel", "enabledPlugins")},
    sets=(
        *(("permissions", name) for name in ("allow", "ask", "deny", "additionalDirectories")),
        ("hooks", "*"),
    ),
    units=(("extraKnownMarketplaces", "*"),),
)
_MODES = {"auto": "auto", "accept-edits": "acceptEdits", "manual": "default"}
_SERVERS: tuple[Key, ...] = (("mcpServers", "*"), ("projects", "*", "mcpServers", "*"))
_ACCOUNT = ("accountUuid", "organizationUuid", "emailAddress", "organizationName", "displayName")
_STATE_RULES = KeyRules(
    policies={
        (): Policy.ONCE,
        **dict.fromkeys(_SERVERS, Policy.ENFORCE),
        # Followed, not enforced: this is what tells that a session signed in to another account.
        **{("oauthAccount", key): Policy.FOLLOW for key in _ACCOUNT},
        # A Console sign-in, which must not outlive its profile or a logout.
        ("primaryApiKey",): Policy.FOLLOW,
    },
    units=_SERVERS,
    bookkeeping=(("oauthAccount",),),
)
_PLUGIN_RECORDS = {
    "plugins/installed_plugins.json": ("plugins", "*"),
    "plugins/known_marketplaces.json": ("*",),
}


class ClaudeLogin(LoginFormat):
    """Only the account's part of the file moves, and copies get no refresh token."""

    account_file = STATE
    account_key = "oauthAccount"
    copies_rotate = False

    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        oauth, account = table_at(record, _OAUTH), table_at(account_record, "oauthAccount")
        if not (access := text(oauth.get("accessToken"))):
            return None
        expires_at = (number(oauth.get("expiresAt")) or 0) / 1000
        return Login(
            record,
            access,
            text(oauth.get("refreshToken")),
            account=identity(account.get("accountUuid"), account.get("organizationUuid")),
            label=text(account.get("emailAddress")),
            issued=expires_at,
            expires_at=expires_at or None,
            partial=not text(oauth.get("refreshToken")),
        )

    def is_absent(self, record: Table, slot: Slot) -> bool:
        return _OAUTH not in record

    def for_session(self, login: Login, present: Table, slot: Slot) -> Table:
        # A new copy starts with the logins of MCP servers too, which are then the session's own.
        copy = without_refresh_tokens(login.record)
        return (present or copy) | {_OAUTH: copy[_OAUTH]}

    def for_home(self, login: Login, present: Table, slot: Slot) -> Table:
        return present | {_OAUTH: login.record[_OAUTH]}

    def withdrawn(self, present: Table) -> Table:
        return {key: value for key, value in present.items() if key != _OAUTH}

    def locks(self, slot: Slot, home: str) -> tuple[Lock, ...]:
        if home != slot.home:
            return ()
        beside = f"../{os.path.basename(os.path.realpath(home))}.lock"
        return Lock(".oauth_refresh.lock", 60), Lock(beside, 60)

    def lead(self, login: Login) -> float:
        return 4 * 3600

    def renewal(self, login: Login, slot: Slot, environ: Mapping[str, str]) -> RenewalCommand:
        oauth = login.record[_OAUTH]
        scopes = oauth["scopes"] if isinstance(oauth.get("scopes"), list) else []
        variables = {
            "CLAUDE_CODE_OAUTH_REFRESH_TOKEN": login.refresh_token or "",
            "CLAUDE_CODE_OAUTH_SCOPES": " ".join(map(str, scopes)),
            "CLAUDE_CODE_OAUTH_CLIENT_ID": text(oauth.get("clientId")) or "",
        }
        # Naming the default home would move Claude to another .claude.json and Keychain item.
        if slot.account_path == os.path.join(slot.home, STATE):
            variables["CLAUDE_CONFIG_DIR"] = slot.home
        return RenewalCommand(("claude", "auth", "login"), variables)


def _login_from_status(status: Table, token: str) -> Login | None:
    if status.get("loggedIn") is not True or status.get("authMethod") != "oauth_token":
        return None
    return Login({}, token, label=text(status.get("email")))


class Claude(Harness):
    kind = "claude"
    title = "Claude Code"
    command = "claude"
    acp_command = ("claude-agent-acp",)
    home_variable = "CLAUDE_CONFIG_DIR"
    profile_keys = ("claude_permission_mode",)
    entries = {
        **dict.fromkeys(
            (
                *("CLAUDE.md", "skills", "agents", "commands", "rules", "output-styles"),
                *("hooks", "themes", "keybindings.json"),
            ),
            Policy.ENFORCE,
        ),
        "plugins": Policy.FOLLOW,
        "agent-memory": Policy.ONCE,
    }
    own_folders = ("skills/synced", "skills/.trash", "plugins/store", "plugins/.last_inuse_sweep")
    other_logins = {STATE: "primaryApiKey"}
    keys_beside_config = (_SETUP_TOKEN_FILE,)
    login_files = (CREDENTIALS,)
    never_staged = ("backups", "shell-snapshots")
    conversations = ("projects", "file-history", "todos", "plans")
    conversation_indexes = ("history.jsonl",)
    login = ClaudeLogin()
    variable_tables = (("env",),)
    provider = "anthropic"
    choices = ChoiceForm(
        models=(("model",), ("fallbackModel",), *(("env", name) for name in _MODEL_VARIABLES)),
        model_variables=_MODEL_VARIABLES,
        modes=(_MODE,),
        unguarded=("bypassPermissions",),
        options={
            "--model": ("model",),
            "--fallback-model": ("fallbackModel",),
            "--permission-mode": _MODE,
        },
        switches=dict.fromkeys(
            ("--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"),
            (_MODE, "bypassPermissions"),
        ),
        opaque=("--settings", "--setting-sources", "--mcp-config"),
    )
    servers = ServerForm(
        ("mcpServers",),
        STATE,
        other_keys=(("projects", "*", "mcpServers"),),
        stdio={"type": "stdio"},
        http={"type": "http"},
        own={"alwaysLoad": True},
        reference="${",
    )
    sign_in = SignIn(
        ("auth", "login"),
        "claude-ai-login",
        by_cli=True,
        unsynced_methods=("console-login",),
        settings=("forceLoginMethod", "forceLoginOrgUUID"),
    )
    setup_token = SetupToken(
        ("setup-token",),
        "sk-ant-",
        _SETUP_TOKEN,
        _SETUP_TOKEN_FILE,
        ("auth", "status"),
        _login_from_status,
    )
    acting_keys = (*Harness.acting_keys, "enabledPlugins")
    conventional_home = "~/.claude"
    # In any project below the home directory, this counts as a parent folder's instructions.
    outside_paths = ("~/.claude/CLAUDE.md",)
    competing_variables = (*_KEY_VARIABLES, _SETUP_TOKEN)

    def resolve(self, draft: Draft) -> None:
        settings = draft.add_document(SETTINGS, "json", _SETTINGS_RULES, main=True)
        state_file = _state_file(draft)
        state = (
            draft.parse(path, "json")
            for path in (state_file, *(r / STATE for r in draft.roots[1:]))
        )
        lock = Lock(f"{STATE}.lock", 10)
        draft.add_document(STATE, "json", _STATE_RULES, list(filter(None, state)), lock=lock)
        for name, unit in _PLUGIN_RECORDS.items():
            self.add_plugin_record(draft, name, unit)

        slot = replace(self.slot(draft, CREDENTIALS), account_path=str(state_file))
        if sys.platform == "darwin":
            slot = replace(slot, keychain=_keychain_item(draft, state_file))
            if "oauthAccount" in draft.documents[STATE].value and not self.declares_key(draft):
                draft.auth = draft.auth or "login"
        self.use_logins(draft, slot)
        if not self.declares_key(draft):
            _use_setup_token(draft)
        if draft.auth == "login":
            draft.removed -= {_SETUP_TOKEN} & draft.profile.environment.keys()
            draft.diagnostics += _winning_keys(settings, draft.documents[SETTINGS].value)

    def instruction_files(self, draft: Draft) -> list[str]:
        rules = [name for name in draft.files if name.startswith("rules/") and name.endswith(".md")]
        return ["CLAUDE.md", *rules]

    def link(self, draft: Draft) -> None:
        for root in draft.roots:
            for project in root.glob("projects/*") if draft.exists(root / "projects") else ():
                if draft.exists(project / "memory"):
                    draft.stage(f"projects/{project.name}/memory", Policy.ONCE)

    def providers(self, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
        env = {**variables, **table_at(settings, "env")}
        for cloud in ("bedrock", "vertex", "foundry"):
            if env.get(switch := f"CLAUDE_CODE_USE_{cloud.upper()}") not in _OFF:
                yield Choice((cloud,), ("env", switch))
                return
        names = host(env.get("ANTHROPIC_BASE_URL"))
        is_default = names in ((), ("api.anthropic.com",))
        yield Choice(
            (self.provider, *names) if is_default else names, ("env", "ANTHROPIC_BASE_URL")
        )

    def restriction(self, rule: str, names: list[str] | None, *, unguarded: bool) -> Table:
        if rule == "permission_modes" and not unguarded:
            return {"permissions": {"disableBypassPermissionsMode": "disable"}}
        return (
            {"availableModels": names, "enforceAvailableModels": True}
            if rule == "models" and names
            else {}
        )

    def allowing(self, settings: Table, server: str, tools: Sequence[str]) -> Table:
        rules = {"permissions": {"allow": [f"mcp__{server}__{tool}" for tool in tools]}}
        return layer(settings, rules, sets=_SETTINGS_RULES.sets)

    def lint(self, draft: Draft) -> None:
        lint(draft)

    def keychain_item(self, home: Path) -> str | None:
        return _item_of(home) if sys.platform == "darwin" else None

    def approvals(self, profile: Profile, *, unconstrained: bool) -> dict[str, tuple[str, ...]]:
        if unconstrained:
            return {"mode": ("bypassPermissions",)}
        if chosen := profile.claude_permission_mode:
            return {"mode": (_MODES[chosen],)}
        # The server starts in `auto` by itself. A stricter `defaultMode` is the user's to choose.
        return {"mode": ("auto", "default", "acceptEdits", "plan", "dontAsk")}

    def launch(self, desired: Desired, home: Path, cwd: Path) -> Launch:
        found: list[Diagnostic] = []
        files = [cwd / ".claude" / SETTINGS]
        files += [folder / ".claude/settings.local.json" for folder in _project_folders(cwd)]
        for path in dict.fromkeys(files) if desired.auth == "login" else ():
            try:
                if source := documents.read(path, "json"):
                    found += _winning_keys([source], source.value)
            except Fault:
                continue  # Claude ignores a settings file that does not parse.
        return Launch(self.home_variables(home), diagnostics=found)


def _project_folders(cwd: Path) -> list[Path]:
    """Claude also takes local settings from the repository's top, and a worktree's main one."""
    top = next((one for one in (cwd, *cwd.parents) if os.path.exists(one / ".git")), cwd)
    folders = [cwd, top]
    with suppress(Fault):
        written = (documents.read_bytes(top / ".git") or b"").partition(b"\0")[0]
        link = os.fsdecode(written).removeprefix("gitdir:").strip()
        folders += [found.parent for found in (top / link).parents if found.name == ".git"]
    return folders


def _state_file(draft: Draft) -> Path:
    """Claude keeps .claude.json beside the default home, and inside any other."""
    user_home, inside = draft.around.config.user_home, draft.home / STATE
    is_default = os.path.realpath(draft.home) == os.path.realpath(user_home / ".claude")
    if is_default and (os.path.exists(user_home / STATE) or not os.path.exists(inside)):
        return user_home / STATE
    return inside


def _keychain_item(draft: Draft, state_file: Path) -> str:
    return _item_of(draft.home) if state_file.parent == draft.home else "Claude Code-credentials"


def _item_of(home: Path) -> str:
    digest = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", str(home))))
    return f"Claude Code-credentials-{digest.hexdigest()[:8]}"


def _use_setup_token(draft: Draft) -> None:
    path = draft.around.config.folder / _SETUP_TOKEN_FILE.format(profile=draft.name)
    if token := decode(draft.read(path) or b"", path).strip():
        draft.variables[_SETUP_TOKEN] = token
        draft.key_sources[_SETUP_TOKEN] = str(path)
        draft.secrets.add(token)
        draft.auth = draft.auth or "login"
        draft.removed.update(_KEY_VARIABLES)


def _winning_keys(sources: list[Source], settings: Table) -> Iterator[Diagnostic]:
    for key in (("apiKeyHelper",), *(("env", name) for name in _KEY_VARIABLES)):
        if lookup(settings, *key) not in _OFF:
            cause = f"`{dotted(key)}` would be billed in place of this profile's subscription"
            remedy = 'Remove it, or set auth = "api-key" on the profile if that is meant.'
            yield Diagnostic(Rule.WRONG_PAYER, cause, remedy, documents.place_in(sources, key))


HARNESS = Claude()
