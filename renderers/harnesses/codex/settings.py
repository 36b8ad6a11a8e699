"""The values that Codex 0.183 takes for the commonly set keys of its config."""

from collections.abc import Iterator

from mj.renderers.shapes import (
    ANY,
    BOOL,
    COUNT,
    FILLED,
    INTEGER,
    STRING,
    STRINGS,
    Kind,
    Misfit,
    Shape,
    by_type,
    each,
    misfits,
    nullable,
    tagged_by,
)
from mj.schema.values import Location, Table, lookup, table_at

_SECONDS = Kind("a number, 0 or more", lambda value: type(value) in (int, float) and value >= 0)
_AT_LEAST_ONE = Kind("a whole number above 0", lambda value: type(value) is int and value > 0)
_STRING_TABLE: Shape = {"*": STRING}
_SWITCH_OR_TABLE = by_type(BOOL, {dict: ANY})

_EVENTS = (
    *("PreToolUse", "PostToolUse", "PermissionRequest", "PreCompact", "PostCompact", "Stop"),
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "SubagentStart", "SubagentStop"),
)
_HOOK = tagged_by(
    "type",
    {
        "command": {"command!": STRING, "timeout": nullable(COUNT), "async": BOOL},
        **{kind: {} for kind in ("mcp_tool", "prompt", "agent")},
    },
)
HOOKS: Shape = {event: [{"matcher": nullable(STRING), "hooks": [_HOOK]}] for event in _EVENTS}

_SERVER: Shape = {
    **each(STRING, "command url cwd bearer_token_env_var"),
    **each(STRINGS, "args enabled_tools disabled_tools scopes"),
    **each(_STRING_TABLE, "env http_headers env_http_headers"),
    **each(BOOL, "enabled required"),
    **each(_SECONDS, "startup_timeout_sec tool_timeout_sec"),
    "startup_timeout_ms": COUNT,
    "env_vars": [by_type(STRING, {dict: ANY})],
    "default_tools_approval_mode": ("auto", "prompt", "writes", "approve"),
}
# The keys that each way of reaching a server rules out.
_NOT_WITH = {
    "command": (
        "url",
        "bearer_token_env_var",
        "http_headers",
        "env_http_headers",
        "oauth_resource",
    ),
    "url": ("args", "env", "env_vars", "cwd"),
}
_PROVIDER: Shape = {
    **each(STRING, "base_url env_key experimental_bearer_token"),
    **each(_STRING_TABLE, "query_params http_headers env_http_headers"),
    **each(COUNT, "request_max_retries stream_max_retries stream_idle_timeout_ms"),
    **each(BOOL, "requires_openai_auth supports_websockets"),
}
_RESERVED_PROVIDERS = ("openai", "ollama", "lmstudio")
# Built in too, but a config may adjust them.
_BEDROCK = ("amazon-bedrock", "amazon-bedrock-runtime")
_PERMISSIONS = (":read-only", ":workspace", ":danger-full-access")

CONFIG: dict[str, Shape] = {
    **each(STRING, "model review_model service_tier oss_provider default_permissions"),
    **each(STRING, "instructions developer_instructions compact_prompt model_instructions_file"),
    **each(STRING, "model_catalog_json chatgpt_base_url openai_base_url sqlite_home log_dir"),
    **each(FILLED, "model_reasoning_effort plan_mode_reasoning_effort"),
    **each(INTEGER, "model_context_window model_auto_compact_token_limit"),
    **each(COUNT, "tool_output_token_limit project_doc_max_bytes mcp_oauth_callback_port"),
    **each(STRINGS, "notify project_doc_fallback_filenames project_root_markers"),
    **each(BOOL, "hide_agent_reasoning show_raw_agent_reasoning check_for_update_on_startup"),
    **each(BOOL, "disable_paste_burst allow_login_shell suppress_unstable_features_warning"),
    **each({"enabled": BOOL}, "analytics feedback"),
    "approval_policy": by_type(("on-request", "on-failure", "never"), {dict: {"granular!": {}}}),
    "approvals_reviewer": ("user", "auto_review", "guardian_subagent"),
    "sandbox_mode": ("read-only", "workspace-write", "danger-full-access"),
    "forced_login_method": ("chatgpt", "api"),
    "cli_auth_credentials_store": ("file", "keyring", "auto", "ephemeral"),
    "mcp_oauth_credentials_store": ("auto", "file", "keyring", "disabled"),
    "file_opener": ("vscode", "vscode-insiders", "windsurf", "cursor", "none"),
    "model_reasoning_summary": ("auto", "concise", "detailed", "none"),
    "model_verbosity": ("low", "medium", "high"),
    "personality": ("none", "friendly", "pragmatic"),
    "web_search": ("disabled", "cached", "indexed", "live"),
    "otel": each(
        by_type({}, {str: ("none", "statsig")}), "exporter trace_exporter metrics_exporter"
    ),
    "history": {"persistence": ("save-all", "none"), "max_bytes": COUNT},
    "tui": {
        "notifications": by_type(BOOL, {list: STRINGS}),
        "animations": BOOL,
        "theme": STRING,
        "status_line": STRINGS,
        "alternate_screen": ("auto", "always", "never"),
    },
    "features": {"*": _SWITCH_OR_TABLE},
    "tools": {"web_search": _SWITCH_OR_TABLE},
    "sandbox_workspace_write": {
        **each(BOOL, "network_access exclude_slash_tmp exclude_tmpdir_env_var"),
        "writable_roots": STRINGS,
    },
    "shell_environment_policy": {
        **each(STRINGS, "exclude include_only"),
        "inherit": ("core", "all", "none"),
        "set": _STRING_TABLE,
        "filters": {"*": ("include", "exclude")},
        "ignore_default_excludes": BOOL,
    },
    "projects": {"*": {"trust_level": ("trusted", "untrusted")}},
    "agents": {
        **each(_AT_LEAST_ONE, "max_threads max_concurrent_threads_per_session"),
        "max_depth": INTEGER,
        "*": by_type(ANY, {dict: each(STRING, "description config_file")}),
    },
    "skills": {"config": [{"enabled!": BOOL}]},
    "plugins": {"*": {"enabled": BOOL}},
    "hooks": HOOKS,
    "mcp_servers": {"*": _SERVER},
    "model_providers": {"*": _PROVIDER},
}


def rejected(settings: Table) -> Iterator[Misfit]:
    yield from misfits(settings, CONFIG | {"profiles": {"*": {"model": STRING}}})
    for name, server in table_at(settings, "mcp_servers").items():
        if isinstance(server, dict):
            yield from _server(("mcp_servers", name), server)
    for name, provider in table_at(settings, "model_providers").items():
        if isinstance(provider, dict):
            yield from _provider(name, provider, name == settings.get("model_provider"))
    yield from _shell_filters(table_at(settings, "shell_environment_policy"))
    yield from _permissions(settings)


def idle_hooks(hooks: Table) -> Iterator[Misfit]:
    """Hooks that load without a fault and never run."""
    spellings = {event.lower(): event for event in _EVENTS}
    for event, groups in hooks.items():
        meant = spellings.get(event.lower().replace("_", ""))
        if meant and meant != event:
            yield Misfit(("hooks", event), "is not an event", f"Did you mean `{meant}`?")
        for index, group in enumerate(groups if meant and isinstance(groups, list) else ()):
            if lookup(group, "command") and not lookup(group, "hooks"):
                remedy = "Put the command's table in an array under `hooks`."
                yield Misfit(("hooks", event, index), "has no `hooks`", remedy)


def _server(at: Location, server: Table) -> Iterator[Misfit]:
    if "bearer_token" in server:
        remedy = "Name a variable in `bearer_token_env_var` instead."
        yield Misfit((*at, "bearer_token"), "is not supported", remedy)
    if way := next((key for key in _NOT_WITH if key in server), None):
        for key in filter(server.__contains__, _NOT_WITH[way]):
            yield Misfit((*at, key), f"does not go with `{way}`", "Remove one of them.")
    else:
        remedy = "Add one of them, even to a disabled server."
        yield Misfit(at, "has neither `command` nor `url`", remedy, is_gap=True)


def _provider(name: str, provider: Table, is_selected: bool) -> Iterator[Misfit]:
    at = ("model_providers", name)
    # The compiler has reported this for a custom provider that is in use.
    if not is_selected or name in _BEDROCK:
        yield from misfits(provider, {"wire_api": ("responses",)}, at)
    if name in _RESERVED_PROVIDERS:
        remedy = f"Give it another name, such as `{name}-custom`."
        yield Misfit(at, "would replace a built-in provider", remedy)
    elif name in _BEDROCK:
        for key in filter(provider.get, ("name", "env_key", "query_params")):
            yield Misfit((*at, key), "cannot be set on this built-in provider", "Remove it.")
    else:
        yield from misfits(provider, {"name!": FILLED}, at)
        if provider.keys() >= {"auth", "env_key"}:
            yield Misfit((*at, "env_key"), "does not go with `auth`", "Remove one of them.")


def _shell_filters(policy: Table) -> Iterator[Misfit]:
    at = ("shell_environment_policy",)
    for key in ("exclude", "include_only"):
        if key in policy and "filters" in policy:
            yield Misfit((*at, key), "does not go with `filters`", "Move its patterns there.")
    seen: dict[str, str] = {}
    for pattern in table_at(policy, "filters"):
        if seen.setdefault(pattern.lower(), pattern) != pattern:
            problem = "differs from another filter only in case"
            yield Misfit((*at, "filters", pattern), problem, "Remove one of them.")


def _permissions(settings: Table) -> Iterator[Misfit]:
    chosen = settings.get("default_permissions")
    defined = table_at(settings, "permissions")
    if isinstance(chosen, str) and chosen not in (*_PERMISSIONS, *defined):
        remedy = f"Add that table under [permissions], or use one of: {', '.join(_PERMISSIONS)}."
        yield Misfit(("default_permissions",), "names no table", remedy, is_gap=True)
    elif defined and not settings.keys() & {"default_permissions", "sandbox_mode"}:
        remedy = "Set `default_permissions` to the name of one."
        yield Misfit(("permissions",), "has tables, but none is chosen", remedy, is_gap=True)
