"""A home of each harness with every key that mj reads, and the ways to spoil one."""

import copy
import json

import tomlkit

from tests.support.batch import CHATGPT_LOGIN, CLAUDE_LOGIN

HOOKS = {"Stop": [{"matcher": "*", "hooks": [{"type": "command", "command": "x", "timeout": 1}]}]}
SERVERS = {"a": {"command": "x", "args": ["y"], "env": {"A": "b"}}, "b": {"url": "https://b.test"}}
MODEL = {
    "slug": "a-flash",
    "priority": 1,
    "supported_reasoning_levels": ["low", {"effort": "high"}],
    "default_reasoning_level": "low",
    "base_instructions": "",
    "model_messages": {"instructions_template": "x"},
    "truncation_policy": {"mode": "bytes", "limit": 1},
}
CODEX = {
    "model": "m",
    "model_instructions_file": "AGENTS.md",
    "log_dir": "~/log",
    "sandbox_mode": "read-only",
    "default_permissions": "p",
    "cli_auth_credentials_store": "auto",
    "permissions": {"p": {"network": {"domains": {"A.test:1": "allow"}}}},
    "shell_environment_policy": {"filters": {"A": "include"}},
    "features": {"network_proxy": {"credentials": {"a": {"env": ["A"]}}}},
    "agents": {"max_threads": 1, "a": {"config_file": "agents/a.toml"}},
    "skills": {"config": [{"path": "skills/a/SKILL.md", "enabled": False}]},
    "hooks": HOOKS | {"state": {"HOME/config.toml:stop:0:0": {"trusted_hash": "x"}}},
    "mcp_servers": SERVERS,
}
PROVIDER = {
    "name": "p",
    "base_url": "https://p.test/v1",
    "env_key": "KEY",
    "query_params": {"a": "b"},
    "http_headers": {"a": "b"},
    "env_http_headers": {"b": "KEY"},
}
GRANT = {"access_token": "a", "refresh_token": "r", "expires_at": 4e9, "expires_in": 900}
OPENCODE = {
    "model": "p/m",
    "provider": {"p": {"npm": "x", "options": {"baseURL": "https://p.test"}}},
    "agent": {"a": {"model": "p/m", "prompt": "{file:AGENTS.md}", "permission": {"bash": "ask"}}},
    "plugin": ["./AGENTS.md"],
    "permissions": [{"action": "a", "resource": "*", "effect": "ask"}],
    "mcp": {"servers": SERVERS},
}
# By profile: its kind, and the settings files of its home.
HOMES = {
    "codex": (
        "codex",
        {
            "config.toml": CODEX | {"model_catalog_json": "models.json"},
            "upper.config.toml": CODEX,
            "models.json": {"models": [MODEL]},
            "hooks.json": {"hooks": HOOKS},
            "agents/a.toml": {"name": "a", "model": "m"},
            "auth.json": CHATGPT_LOGIN,
            ".credentials.json": {"a": GRANT},
        },
    ),
    "custom": (
        "codex",
        {
            "config.toml": {"model_provider": "p", "model_providers": {"p": PROVIDER}},
            "models.json": {"models": [MODEL]},
        },
    ),
    "claude": (
        "claude",
        {
            "settings.json": {
                "model": "m",
                "cleanupPeriodDays": 1,
                "env": {"ANTHROPIC_BASE_URL": "https://p.test", "CLAUDE_CODE_USE_BEDROCK": "0"},
                "permissions": {"allow": ["Read"], "defaultMode": "plan"},
                "statusLine": {"type": "command", "command": "$CLAUDE_CONFIG_DIR/AGENTS.md"},
                "hooks": HOOKS,
            },
            ".claude.json": {
                "oauthAccount": {"accountUuid": "a", "emailAddress": "a@a.test"},
                "projects": {"/a": {"mcpServers": SERVERS}},
                "mcpServers": {"declared": {"command": "x"}},
            },
            "plugins/installed_plugins.json": {"plugins": {"a": [{"installPath": "HOME/plugins"}]}},
            ".credentials.json": CLAUDE_LOGIN,
        },
    ),
    "opencode": (
        "opencode",
        {
            "opencode.jsonc": OPENCODE,
            ".data/opencode/auth.json": {
                "a": {"type": "oauth", "access": "a", "refresh": "r", "expires": 4e12},
                "b": {"type": "api", "key": "k", "metadata": {"a": "b"}},
            },
        },
    ),
    "kimi": (
        "kimi",
        {
            "config.toml": {
                "default_model": "m",
                "models": {"m": {"model": "n"}},
                "providers": {"p": {"base_url": "https://p.test", "oauth": {"key": "oauth/p"}}},
                "permission": {"rules": [{"decision": "allow", "pattern": "a"}]},
            },
            "mcp.json": {"mcpServers": SERVERS},
            "credentials/kimi-code.json": GRANT,
        },
    ),
    "grok": (
        "grok",
        {
            "config.toml": {"models": {"default": "m"}, "model": {"m": {"base_url": "https://p"}}},
            "auth.json": {"a": {"key": "a", "expires_at": "2099-01-01T00:00:00Z", "email": "a"}},
        },
    ),
    "muse": (
        "muse",
        {
            "settings.json": {"model": "m", "permissions": {"default_profile": "a"}},
            "auth.json": {"providers": {"meta": GRANT | {"user_email": "a@a.test"}}},
        },
    ),
    "dsh": ("dsh", {".credentials.yaml": {"version": 1, "refs": {"DEEPSEEK_API_KEY": "k"}}}),
}
TEXTS = {
    "AGENTS.md": "See @notes.md and `@code`.\n",
    "CLAUDE.md": "See @notes.md\n",
    ".env": 'export KEY="made-up" # a\nDEEPSEEK_API_KEY=made-up\n',
    "rules/a.rules": 'prefix_rule(pattern=["a"], decision="allow")\n',
    "skills/a/SKILL.md": '---\nname: &a a\ndescription: "b"\nmetadata:\n  c: [*a]\n---\n',
}
DECLARED = """
[mcp_servers.declared]
command = "x"
optional = true
[policy]
models = ["*"]
providers = ["*"]
mcp_servers = ["*"]
permission_modes = ["guardian"]
"""


class Literal(str):
    """Is written as it stands, without quotes."""


ODD = [0, -1, 1.5, True, [], [[]], [1], [{}], ["\0"], {}, {"": ""}, {"\0": {"url": 1}}]
ODD += ["", " ", "\0", "~/\0", "/", "..", "é\x1b[2J", "http://[", "{file:\0}", "x" * 5000]
ODD += [Literal("9" * 400), Literal("1e999")]
ODD_TOML = [*map(Literal, ("nan", "1979-05-27", "07:32:00", "0x" + "f" * 5000))]
ODD_JSON = [None, "\ud800", "/\ud800", "{file:\ud800}", {"\ud800": {"a": 1}}, Literal("NaN")]


def keys_of(value, at=()):
    for part, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*at, part)
        if isinstance(child, dict | list):
            yield from keys_of(child, (*at, part))


def spoilt(file, value):
    """Each key with each odd value, and under each odd name, as arguments for `text_of`."""
    odd = ODD + (ODD_TOML if file.endswith(".toml") else ODD_JSON)
    names = [one for one in odd if type(one) is str]
    for key in keys_of(value):
        yield from ((key, one, False) for one in odd)
        yield from ((key, name, True) for name in names if isinstance(key[-1], str))


def text_of(file, value, key=(), odd=None, is_name=False):
    value = parent = json.loads(json.dumps(value))
    for part in key[:-1]:
        parent = parent[part]
    if is_name:
        parent[odd] = parent.pop(key[-1])
    elif key:
        parent[key[-1]] = "LITERAL" if isinstance(odd, Literal) else copy.deepcopy(odd)
    text = tomlkit.dumps(value) if file.endswith(".toml") else json.dumps(value, indent=1)
    return text.replace('"LITERAL"', str(odd))
