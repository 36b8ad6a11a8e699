"""`mj doctor --ci` against the real programs, on the same files.

Each table states the verdict, and both the program and doctor must reach it.
"""

import json
import re
import shutil

import pytest
import tomlkit

from tests.support.agents import BOM
from tests.support.batch import cases
from tests.support.sandbox import write

pytestmark = [pytest.mark.harnesses, pytest.mark.parametrize("staged", [False], ids=["original"])]

ERROR, WARNING, CLEAN = "fixable", "warning", "clean"


def findings(box, kind, homes):
    """One doctor run over a profile for each home. Gives the rows that point into a home."""
    for name, files in homes.items():
        for path, content in files.items():
            write(box.repo / name / path, content)
    profiles = {name: {"kind": kind, "files": name} for name in homes}
    box.config(tomlkit.dumps({"profiles": profiles}))
    rows = box.json("doctor", "--ci", status=None)
    rows = [row for row in rows if row["checked"] and row["status"] in (ERROR, WARNING)]
    assert all(row["line"] and row["remediation"] for row in rows if "/" in (row["file"] or ""))
    return [row for row in rows if "/" in (row["file"] or "")]


def verdict(rows, prefix):
    statuses = {row["status"] for row in rows if row["file"].startswith(prefix)}
    return ERROR if ERROR in statuses else WARNING if statuses else CLEAN


def verdicts(box, kind, homes):
    rows = findings(box, kind, homes)
    return {name: verdict(rows, f"{name}/") for name in homes}


def flat(table):
    """Splits {verdict: {name: case}} into {name: verdict} and {name: case}."""
    rows = [(name, kind, case) for kind, group in table.items() for name, case in group.items()]
    assert len({name for name, _, _ in rows}) == len(rows)
    return {name: kind for name, kind, _ in rows}, {name: case for name, _, case in rows}


def front(*lines):
    return "\n".join(("---", *lines, "---", "Do it.\n"))


NAME, ABOUT = "name: NAME", "description: For tests."
PLAIN = front(NAME, ABOUT)
STRICT = "codex opencode kimi"
ALL = f"{STRICT} claude"

# The text of SKILL.md, and the harnesses that do not offer it to the model.
SKILL_TEXTS = {
    "plain": (PLAIN, ""),
    "crlf": (PLAIN.replace("\n", "\r\n"), ""),
    "bom": (BOM + PLAIN, "codex"),
    "latin1": (PLAIN + "caf\udce9", "codex"),
    "non_ascii": (front(NAME, "description: Prüfe 日本語"), ""),
    "empty_file": ("", STRICT),
    "no_front_matter": ("Do it.\n", STRICT),
    "empty_front_matter": (front(), STRICT),
    "unclosed": (f"---\n{NAME}\n{ABOUT}\nDo it.\n", STRICT),
    "blank_first_line": ("\n" + PLAIN, STRICT),
    "space_after_fence": (PLAIN.replace("---", "--- "), ""),
    "space_before_fence": (PLAIN.replace("---", " ---"), "opencode"),
    "no_body": (f"---\n{NAME}\n{ABOUT}\n---", ""),
    "colon": (front(NAME, "description: Review code: fast"), "kimi"),
    "colon_crlf": (front(NAME, "description: Review: fast").replace("\n", "\r\n"), "kimi"),
    "colon_at_end": (front(NAME, "description: Use when:"), "codex kimi"),
    "colon_wrapped": (front(NAME, "description: Review: fast", "  and more"), "codex kimi"),
    "colon_on_next_line": (front(NAME, "description: Review", "  and: more"), STRICT),
    "colon_quoted": (front(NAME, 'description: "Review code: fast"'), ""),
    "folded": (front(NAME, "description: >", "  Review code:", "  fast"), ""),
    "open_quote": (front(NAME, 'description: "Review'), STRICT),
    "two_quotes": (front(NAME, 'description: "A" or "B"'), STRICT),
    "backtick": (front(NAME, "description: `lint` the code"), "opencode kimi"),
    "brackets": (front(NAME, ABOUT, "argument-hint: [file] [line]"), "opencode kimi"),
    "tag": (front(NAME, ABOUT, "note: !important x"), "opencode kimi"),
    "alias": (front(NAME, "note: &text For tests.", "description: *text"), ""),
    "tab_indent": (front(NAME, ABOUT, "metadata:", "\towner: docs"), "codex kimi"),
    "tab_after_colon": (front(NAME, "description:\tFor tests."), ""),
    "stray_text": (front(NAME, ABOUT, "stray text"), STRICT),
    "a_list": (front("- a", "- b"), STRICT),
    "no_name": (front(ABOUT), "kimi"),
    "blank_name": (front('name: ""', ABOUT), "kimi"),
    "null_name": (front("name:", ABOUT), "opencode kimi"),
    "number_name": (front("name: 12345", ABOUT), "opencode kimi"),
    "list_name": (front("name: [NAME]", ABOUT), STRICT),
    "name_64": (front("name: NAME" + "x" * 51, ABOUT), ""),
    "name_65": (front("name: NAME" + "x" * 52, ABOUT), "codex"),
    "no_description": (front(NAME), STRICT),
    "null_description": (front(NAME, "description:"), STRICT),
    "blank_description": (front(NAME, 'description: " "'), "codex kimi"),
    "list_description": (front(NAME, "description: [a, b]"), STRICT),
    "date_description": (front(NAME, "description: 2020-01-01"), "opencode kimi"),
    "yes_description": (front(NAME, "description: yes"), ""),
    "long_description": (front(NAME, "description: " + "x" * 1025), ""),
    "two_descriptions": (front(NAME, ABOUT, ABOUT), STRICT),
    "other_key_twice": (front(NAME, ABOUT, "a: 1", "a: 2"), "opencode kimi"),
    "metadata_text": (front(NAME, ABOUT, "metadata: x"), "codex"),
    "metadata_table": (front(NAME, ABOUT, "metadata:", "  tags: [a]"), ""),
    "short_list": (front(NAME, ABOUT, "metadata:", "  short-description: [a]"), "codex"),
    "unknown_type": (front(NAME, ABOUT, "type: other"), "kimi"),
}
# Where a sound skill lies below skills/, and the harnesses that do not find it.
SKILL_PATHS = {
    "nested": ("group/NAME/SKILL.md", "claude"),
    "six_deep": ("a/b/c/d/e/NAME/SKILL.md", "claude"),
    "seven_deep": ("a/b/c/d/e/f/NAME/SKILL.md", "claude codex opencode"),
    "ten_deep": ("a/b/c/d/e/f/g/h/i/NAME/SKILL.md", ALL),
    "dot_folder": (".NAME/SKILL.md", "codex opencode"),
    "in_dot_folder": (".old/NAME/SKILL.md", ALL),
    "in_node_modules": ("node_modules/NAME/SKILL.md", "claude opencode kimi"),
    "in_a_skill": ("mark-plain-/NAME/SKILL.md", "claude opencode kimi"),
    "lower_case": ("NAME/skill.md", ALL),
    "loose_file": ("NAME.md", "claude codex"),
}
HARNESSES = pytest.mark.parametrize("kind", ["codex", "claude", "opencode", "kimi"])


@pytest.fixture
def agent(request, kind, staged):
    return request.getfixturevalue(kind)


@HARNESSES
def test_a_skill_is_reported_exactly_when_the_harness_drops_it(box, agent, kind):
    table = {name: ("NAME/SKILL.md", *row) for name, row in SKILL_TEXTS.items()}
    table |= {name: (path, PLAIN, dropped) for name, (path, dropped) in SKILL_PATHS.items()}
    paths, files = {}, {"skills/README.md": "# Our skills\n"}
    for name, (path, text, _) in table.items():
        paths[name] = "skills/" + path.replace("NAME", f"mark-{name}-")
        files[paths[name]] = text.replace("NAME", f"mark-{name}-").encode(errors="surrogateescape")
    expected = {name for name, (_, _, dropped) in table.items() if kind in dropped}

    agent.files(files)
    request = agent.turn().text
    assert {name for name in table if f"mark-{name}-" not in request} == expected

    rows = findings(box, kind, {"work": files})
    dropped = [row for row in rows if "would not load" in row["detail"]]
    assert {row["file"] for row in dropped} == {f"work/{paths[name]}" for name in expected}
    assert {row["status"] for row in rows if row not in dropped} <= {WARNING}
    assert {verdict(rows, f"work/{paths[name]}") for name in expected & set(SKILL_TEXTS)} <= {ERROR}


def test_front_matter_that_claude_ignores_is_a_warning(box, claude):
    texts = {
        f"mark-{name}-": text.replace("NAME", f"mark-{name}-")
        for name, (text, _) in SKILL_TEXTS.items()
        if re.match(r"---\s+name: NAME\s.*description: \S.*\n---", text, re.DOTALL)
        and name not in ("latin1", "blank_description", "list_description")
    }
    files = {f"skills/{name}/SKILL.md": text.encode() for name, text in texts.items()}
    claude.files(files)
    # With no description, Claude Code shows the first line of the body.
    ignored = set(re.findall(r"- (mark-\w+-): Do it\.", claude.turn().text))
    rows = findings(box, "claude", {"work": files})
    assert {"mark-open_quote-", "mark-colon_at_end-"} < ignored
    assert {(row["file"].split("/")[2], row["code"]) for row in rows} == {
        (name, "MJ207") for name in ignored
    }


@cases(
    "kind, first, second, offered",
    codex=("codex", "a:twin", "b:twin", 2),
    claude=("claude", "a:twin", "b:twin", 2),
    kimi=("kimi", "a:twin", "b:TWIN", 1),
    opencode=("opencode", "a/twin:one", "b/twin:two", 1),
)
def test_two_skills_of_one_name_are_a_warning(box, agent, kind, first, second, offered):
    files = {}
    for folder, name in (first.split(":"), second.split(":")):
        files[f"skills/{folder}/SKILL.md"] = front(f"name: {name}", "description: mark-twin")
    agent.files(files)
    assert len(re.findall(r"mark-twin|- twin: \(file", agent.turn().text)) == offered
    rows = findings(box, kind, {"work": files})
    assert [(row["code"], row["line"]) for row in rows] == [("MJ209", 2)]


URL = '"http://127.0.0.1:9/v1"'
CODEX_CONFIGS = {
    CLEAN: {
        "common": 'model = "m"\napproval_policy = "never"\nsandbox_mode = "read-only"',
        "unknown_keys": "future_option = true\n[future_table]\nx = 1\n[tui]\nfuture = 1",
        "windows": BOM + 'model = "m"\r\n',
        "new_effort": 'model_reasoning_effort = "ludicrous"',
        "on_failure": 'approval_policy = "on-failure"',
        "granular": "approval_policy.granular = "
        "{ sandbox_approval = true, rules = true, mcp_elicitations = true }",
        "feature_table": "features = { future = true, multi_agent_v2 = { enabled = true } }",
        "notifications": 'tui.notifications = ["agent-turn-complete"]',
        "server_command": 'mcp_servers.a = { command = "x", args = [], tool_timeout_sec = 1.5 }',
        "server_variables": 'mcp_servers.a = { command = "x", env_vars = ["A", { name = "B" }] }',
        "server_url": f'mcp_servers.a = {{ url = {URL}, bearer_token_env_var = "A" }}',
        "spare_provider": 'model_providers.p = { name = "P", wire_api = "responses" }',
        "bedrock_region": 'model_providers.amazon-bedrock.aws.region = "eu-west-1"',
        "filters": 'shell_environment_policy.filters = { A = "exclude", B = "include" }',
        "permissions": 'default_permissions = ":workspace"',
        "permissions_unused": 'sandbox_mode = "read-only"\n[permissions.a]',
        "hook": 'hooks.Stop = [{ hooks = [{ type = "command", command = "true" }] }]',
    },
    ERROR: {
        "syntax": "model = m",
        "model_number": "model = 5",
        "window_text": 'model_context_window = "128000"',
        "window_float": "model_context_window = 1.0",
        "bool_text": 'hide_agent_reasoning = "true"',
        "notify_text": 'notify = "notify-send"',
        "approval_unknown": 'approval_policy = "always"',
        "approval_retired": 'approval_policy = "untrusted"',
        "sandbox_unknown": 'sandbox_mode = "workspace_write"',
        "web_search_bool": "web_search = true",
        "blank_effort": 'model_reasoning_effort = ""',
        "history_unknown": 'history.persistence = "all"',
        "feature_text": 'features.apps = "off"',
        "trust_unknown": 'projects."/src".trust_level = "yes"',
        "roots_text": 'sandbox_workspace_write.writable_roots = "/src"',
        "no_threads": "agents.max_threads = 0",
        "skill_entry": 'skills.config = [{ name = "a" }]',
        "server_array": '[[mcp_servers]]\ncommand = "x"',
        "server_neither": "mcp_servers.a.enabled = false",
        "server_both": f'mcp_servers.a = {{ command = "x", url = {URL} }}',
        "server_command_array": 'mcp_servers.a.command = ["x", "y"]',
        "server_env_number": 'mcp_servers.a = { command = "x", env.PORT = 80 }',
        "server_url_with_env": f'mcp_servers.a = {{ url = {URL}, env.A = "b" }}',
        "server_token": f'mcp_servers.a = {{ url = {URL}, bearer_token = "" }}',
        "provider_no_name": f"model_providers.p.base_url = {URL}",
        "provider_built_in": 'model_providers.ollama.name = "Mine"',
        "provider_chat": 'model_providers.p = { name = "P", wire_api = "chat" }',
        "provider_keys": 'model_providers.p = { name = "P", env_key = "A", auth.command = "x" }',
        "provider_unknown": 'model_provider = "nowhere"',
        "bedrock_renamed": 'model_providers.amazon-bedrock.name = "Mine"',
        "bedrock_key": 'model_providers.amazon-bedrock.env_key = "A"',
        "bedrock_query": 'model_providers.amazon-bedrock.query_params.a = "b"',
        "filters_mixed": 'shell_environment_policy = { exclude = ["A"], filters.B = "exclude" }',
        "filters_twice": 'shell_environment_policy.filters = { A = "exclude", a = "include" }',
        "permissions_unknown": 'default_permissions = "mine"',
        "permissions_built_in": 'default_permissions = ":everything"',
        "permissions_unchosen": "[permissions.mine]",
        "hook_no_command": 'hooks.Stop = [{ hooks = [{ type = "command" }] }]',
        "legacy_selector": 'profile = "fast"',
        "prompt_missing": 'model_instructions_file = "gone.md"',
        "catalog_missing": 'model_catalog_json = "gone.json"',
    },
}

ENTRY = {
    "slug": "m",
    "display_name": "M",
    "supported_reasoning_levels": [{"effort": "low", "description": ""}],
    "shell_type": "shell_command",
    "visibility": "list",
    "supported_in_api": True,
    "priority": 1,
    "support_verbosity": False,
    "truncation_policy": {"mode": "tokens", "limit": 10000},
    "experimental_supported_tools": [],
    "base_instructions": "Help.",
}


def catalog(**fields):
    return {"models": [ENTRY | fields]}


# Each with its verdict as Codex's own `model_catalog_json`, and as a models.json that mj merges.
CATALOGS = {
    "whole": (catalog(), CLEAN, CLEAN),
    "unknown_field": (catalog(future=[1]), CLEAN, CLEAN),
    "null_optional": (catalog(description=None, apply_patch_tool_type=None), CLEAN, CLEAN),
    "huge_window": (catalog(context_window=2**40), CLEAN, CLEAN),
    "template": (
        catalog(base_instructions=None, model_messages={"instructions_template": "Help."}),
        *(CLEAN, CLEAN),
    ),
    "only_slug": ({"models": [{"slug": "m"}]}, ERROR, CLEAN),
    "no_prompt": (catalog(base_instructions=None), ERROR, CLEAN),
    "null_required": (catalog(priority=None), ERROR, CLEAN),
    "bare_levels": (catalog(supported_reasoning_levels=["low", "high"]), ERROR, CLEAN),
    "bom": (BOM + json.dumps(catalog()), ERROR, CLEAN),
    "blank_level": (
        catalog(supported_reasoning_levels=[{"effort": "", "description": ""}]),
        *(ERROR, ERROR),
    ),
    "shell_unknown": (catalog(shell_type="bash"), ERROR, ERROR),
    "modality_unknown": (catalog(input_modalities=["video"]), ERROR, ERROR),
    "window_text": (catalog(context_window="128k"), ERROR, ERROR),
    "window_float": (catalog(context_window=128000.0), ERROR, CLEAN),
    "search_type": (catalog(web_search_tool_type="image"), ERROR, ERROR),
    "tier_text": (catalog(service_tiers=["fast"]), ERROR, ERROR),
    "template_number": (catalog(model_messages={"instructions_template": 1}), ERROR, ERROR),
    "no_models": ({"models": []}, ERROR, ERROR),
    "data_key": ({"data": [ENTRY]}, ERROR, ERROR),
    "bare_list": ([ENTRY], ERROR, ERROR),
    "empty_file": ("", ERROR, ERROR),
}


def codex_verdicts(codex, homes):
    found = {}
    for name, files in homes.items():
        shutil.rmtree(codex.home)
        codex.files(files)
        found[name] = ERROR if codex.direct("debug", "models", status=None).returncode else CLEAN
    return found


def test_a_config_is_an_error_exactly_when_codex_rejects_it(box, codex):
    expected, configs = flat(CODEX_CONFIGS)
    homes = {name: {"config.toml": text} for name, text in configs.items()}
    assert codex_verdicts(codex, homes) == expected
    assert verdicts(box, "codex", homes) == expected


def test_a_catalog_staged_unchanged_is_an_error_exactly_when_codex_rejects_it(box, codex):
    bundled = json.loads(codex.direct("debug", "models", "--bundled").stdout)
    table = CATALOGS | {"bundled": (bundled, CLEAN, CLEAN)}
    expected = {name: row[1] for name, row in table.items()}
    homes = {
        name: {"config.toml": 'model_catalog_json = "own/list.json"', "own/list.json": row[0]}
        for name, row in table.items()
    }
    assert codex_verdicts(codex, homes) == expected
    assert verdicts(box, "codex", homes) == expected


def test_a_merged_catalog_that_passes_loads_in_codex_once_staged(box, codex):
    config = (codex.home / "config.toml").read_text()
    homes = {name: {"config.toml": config, "models.json": row[0]} for name, row in CATALOGS.items()}
    expected = {name: row[2] for name, row in CATALOGS.items()}
    assert verdicts(box, "codex", homes) == expected

    sessions = box.json("apply", "--yes", status=1)["sessions"]
    applied = {row["id"] for row in sessions if row["action"] == "create"}
    assert applied == {name for name in expected if expected[name] == CLEAN}
    for row in box.json("status", status=None)["sessions"]:
        if row["id"] in applied:
            listed = codex.direct("debug", "models", env={"CODEX_HOME": row["home"]}).stdout
            assert "m" in [model["slug"] for model in json.loads(listed)["models"]]


RUN = {"type": "command", "command": "true"}
CODEX_HOOKS = {
    CLEAN: {
        "sound": {"description": "x", "hooks": {"Stop": [{"matcher": None, "hooks": [RUN]}]}},
        "future_event": {"hooks": {"Stop": [{"hooks": [RUN]}], "Future": []}},
    },
    WARNING: {
        "no_wrapper": {"Stop": [{"hooks": [RUN]}]},
        "schema_key": {"$schema": "x", "hooks": {"Stop": [{"hooks": [RUN]}]}},
        "snake_case": {"hooks": {"session_start": [{"hooks": [RUN]}]}},
        "no_group": {"hooks": {"Stop": [RUN]}},
    },
    ERROR: {
        "syntax": "{",
        "bom": BOM + json.dumps({"hooks": {"Stop": [{"hooks": [RUN]}]}}),
        "event_table": {"hooks": {"Stop": {"hooks": [RUN]}}},
        "timeout_text": {"hooks": {"Stop": [{"hooks": [RUN, RUN | {"timeout": "5"}]}]}},
        "async_text": {"hooks": {"Stop": [{"hooks": [RUN, RUN | {"async": "yes"}]}]}},
    },
}


def test_hooks_are_reported_exactly_when_codex_would_not_list_them(box, codex):
    expected, files = flat(CODEX_HOOKS)
    for name, content in files.items():
        codex.files({"hooks.json": content})
        assert bool(codex.hook_hashes()) == (expected[name] == CLEAN), name
    assert verdicts(box, "codex", {n: {"hooks.json": c} for n, c in files.items()}) == expected


ROLE = 'name = "NAME"\ndescription = "For tests."\ndeveloper_instructions = "Help."\n'
CODEX_AGENTS = {
    CLEAN: {"sound": ROLE, "bom": BOM + ROLE, "declared": 'model = "m"'},
    WARNING: {
        "nameless": ROLE.replace("name", "# name"),
        "undescribed": ROLE.replace("description", "# description"),
        "blank": ROLE.replace("Help.", " "),
        "mistyped": ROLE + "model = 5",
    },
    ERROR: {"syntax": ROLE + "model ="},
}


def test_an_agent_file_is_reported_exactly_when_codex_drops_it(box, codex):
    expected, texts = flat(CODEX_AGENTS)
    codex.configure(
        'agents.mark-declared = { description = "x", config_file = "agents/declared.toml" }'
    )
    files = {f"agents/{n}.toml": text.replace("NAME", f"mark-{n}") for n, text in texts.items()}
    files["config.toml"] = (codex.home / "config.toml").read_text()
    codex.files(files)
    assert codex.turn().marks == {name for name in expected if expected[name] == CLEAN}
    rows = findings(box, "codex", {"work": files})
    assert {name: verdict(rows, f"work/agents/{name}.toml") for name in texts} == expected


ALLOW = 'prefix_rule(pattern = ["git", "status"], decision = "allow")\n'
CODEX_RULES = {
    CLEAN: {"sound": f"# Read-only commands.\n{ALLOW}", "crlf": ALLOW.replace("\n", "\r\n")},
    ERROR: {"bom": BOM + ALLOW, "unclosed": ALLOW[:-2], "deny": ALLOW.replace("allow", "deny")},
}


def test_rules_are_an_error_exactly_when_codex_rejects_them(box, codex):
    expected, texts = flat(CODEX_RULES)
    homes = {name: {"rules/team.rules": text.encode()} for name, text in texts.items()}
    for name, files in homes.items():
        codex.files(files)
        failed = codex.direct(*codex.prompt, status=None).returncode
        assert (ERROR if failed else CLEAN) == expected[name], name
    assert verdicts(box, "codex", homes) == expected


def hook(event, *hooks, **group):
    return {"hooks": {event: [{"hooks": list(hooks), **group}]}}


# An error: Claude Code ignores the whole file. A warning: it ignores a part.
CLAUDE_SETTINGS = {
    CLEAN: {
        "common": {"model": "opus", "env": {"A": "b"}, "permissions": {"defaultMode": "plan"}},
        "unknown_key": {"futureOption": [1], "permissions": {"future": 1}},
        "status_line": {"statusLine": RUN, "attribution": {"commit": ""}},
        "plugins": {"enabledPlugins": {"a@b": False}, "effortLevel": "xhigh"},
        "guard": hook("PreToolUse", RUN | {"timeout": 1.5}, matcher="Bash"),
        "prompt_hook": hook("Stop", {"type": "prompt", "prompt": "Done?"}),
    },
    WARNING: {
        "effort_unknown": {"effortLevel": "max"},
        "theme_number": {"theme": 1},
        "hooks_text": {"hooks": "hooks.json"},
        "hooks_twice": {"hooks": hook("Stop", RUN)},
        "event_unknown": hook("preToolUse", RUN),
        "hook_no_group": {"hooks": {"Stop": [RUN]}},
        "hook_no_type": hook("Stop", {"command": "true"}),
        "hook_timeout_text": hook("Stop", RUN | {"timeout": "5"}),
        "matcher_array": hook("PostToolUse", RUN, matcher=["Edit"]),
    },
    ERROR: {
        "model_number": {"model": 5},
        "model_null": {"model": None},
        "bool_text": {"includeCoAuthoredBy": "false"},
        "env_array": {"env": ["A=b"]},
        "no_days": {"cleanupPeriodDays": 0},
        "permissions_array": {"permissions": ["Read"]},
        "deny_text": {"permissions": {"deny": "Read(.env)"}},
        "mode_unknown": {"permissions": {"defaultMode": "ask"}},
        "bypass_bool": {"permissions": {"disableBypassPermissionsMode": True}},
        "status_line_text": {"statusLine": "status.sh"},
        "status_line_no_type": {"statusLine": {"command": "status.sh"}},
        "plugin_text": {"enabledPlugins": {"a@b": "true"}},
        "sandbox_bool": {"sandbox": True},
        "guard_no_command": hook("PreToolUse", {"type": "command"}),
        "guard_no_group": {"hooks": {"PermissionRequest": [RUN]}},
        "hooks_array": {"hooks": [RUN]},
        "hooks_no_event": {"hooks": {"matcher": "Bash", "hooks": [RUN]}},
        "guard_in_permissions": {"permissions": hook("PreToolUse", RUN)},
        "guard_at_top": hook("PreToolUse", RUN)["hooks"],
    },
}


def effective_settings(claude, content):
    claude.files({"settings.json": content})
    ask = {"type": "control_request", "request_id": "1", "request": {"subtype": "get_settings"}}
    formats = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    lines = claude.direct("-p", *formats, stdin=json.dumps(ask) + "\n").stdout.splitlines()
    reply = next(one for one in map(json.loads, lines) if one["type"] == "control_response")
    return reply["response"]["response"]["effective"]


def test_settings_are_reported_exactly_when_claude_ignores_them(box, claude):
    expected, table = flat(CLAUDE_SETTINGS)
    table = {name: {"language": "en"} | settings for name, settings in table.items()}
    found = {}
    for name, settings in table.items():
        effective = effective_settings(claude, settings)
        found[name] = CLEAN if effective == settings else WARNING if effective else ERROR
    assert found == expected
    assert verdicts(box, "claude", {n: {"settings.json": s} for n, s in table.items()}) == expected


def test_servers_in_claudes_settings_are_a_warning(box, claude):
    claude.configure(mcpServers={"docs": {"command": "true"}})
    assert claude.loaded()["mcp_servers"] == []
    home = {"settings.json": (claude.home / "settings.json").read_text()}
    assert verdicts(box, "claude", {"work": home}) == {"work": WARNING}


SOUND_RULES = [
    *("Read", "Read(./src/**)", "Bash(npm run:*)", "Bash(git * main)", "Bash(echo (a))"),
    *("Bash(echo ()", "Bash(a\nb)", "Future(a)", "my_tool", "WebSearch(a)"),
    *("WebFetch(domain:example.test)", "mcp__docs", "mcp__docs__*", "mcp__docs__get_*"),
    *("WebFetch(*)", "WebSearch(*)", "Bash(dir C:\\\\)"),
]
DENY_ONLY_RULES = ["*", "Ba*", "mcp__*", "mcp__docs__get(id:1)"]
BROKEN_RULES = [
    *("", " ", 5, "bash", "bash(ls)", "Bash(ls", "Bash ls)", "Bash(ls) -l", "Bash()", "Bash(:*)"),
    *("Read(src:*)", "Edit(src:*)", "Write(src:*)", "Glob(src:*)", "mcp__docs__get(1)"),
    *("WebFetch(https://example.test)", "WebFetch(example.test)", "WebSearch(a*)"),
    *("mcp__docs__get(*)", "Bash(dir C:\\)"),
]


@cases("name, refused", allow=("allow", DENY_ONLY_RULES), ask=("ask", []), deny=("deny", []))
def test_a_permission_rule_is_reported_exactly_when_claude_skips_it(box, claude, name, refused):
    rules = SOUND_RULES + DENY_ONLY_RULES + BROKEN_RULES
    text = json.dumps({"permissions": {name: rules}}, indent=2)
    kept = effective_settings(claude, text)["permissions"][name]
    assert [rule for rule in rules if rule not in kept] == refused + BROKEN_RULES
    rows = findings(box, "claude", {"work": {"settings.json": text}})
    assert [rules[line - 4] for line in sorted(r["line"] for r in rows)] == refused + BROKEN_RULES


@cases(
    "kind, path, content, settings, line, detail",
    open_quote=(
        *("codex", "skills/a/SKILL.md", front(NAME, 'description: "Open', "a: b"), {}, 3),
        "Codex would not load the skill `a`: its front matter is not valid YAML",
    ),
    deep_yaml=(
        *("kimi", "skills/a/SKILL.md", front("a: " + "[" * 100_000), {}, 2),
        "Kimi Code would not load the skill `a`: its front matter is not valid YAML",
    ),
    no_value_shown=(
        *("codex", "config.toml", '[mcp_servers.a]\ncommand = "x"\nenv = "A=hunter2"', {}, 3),
        "Codex would not start: `mcp_servers.a.env` has a value that is not allowed",
    ),
    joined_array=(
        *("claude", "settings.json", '{"permissions": {"deny": [\n"Read",\n"Bash(hunter2"]}}'),
        *({"permissions": {"deny": ["Edit"]}}, 3),
        "Claude Code would ignore a setting: `permissions.deny[1]` is not a valid rule",
    ),
)
def test_a_finding_gives_the_line_and_no_value(
    box, staged, kind, path, content, settings, line, detail
):
    write(box.repo / "work" / path, content)
    profile = {"kind": kind, "files": "work", "settings": settings}
    box.config(tomlkit.dumps({"profiles": {"work": profile}}))
    rows = [row for row in box.json("doctor", "--ci", status=None) if row["file"] == f"work/{path}"]
    assert [(row["line"], row["detail"]) for row in rows] == [(line, detail)]
    assert "hunter2" not in json.dumps(rows)


def test_a_plugin_recorded_outside_the_home_is_a_warning(box, claude):
    paths = {"in@m": claude.home / "plugins/cache/in", "out@m": box.home / "old/plugins/cache/out"}
    plugins = {name: [{"installPath": str(path)}] for name, path in paths.items()}
    local = {"source": {"source": "directory"}, "installLocation": str(box.cwd)}
    claude.files(
        {
            "plugins/installed_plugins.json": {"version": 2, "plugins": plugins},
            "plugins/known_marketplaces.json": {"m": local},
        }
    )
    claude.declare()
    rows = [row for row in box.json("doctor", "--offline", status=None) if row["code"] == "MJ207"]
    assert [row["detail"].split("`")[1] for row in rows] == ['plugins."out@m"[0].installPath']
