"""A merged profile file against `codex -p`."""

import json
import re

import pytest

from tests.support.agents import KEY, skill
from tests.support.batch import cases

pytestmark = pytest.mark.harnesses

V2 = "features.multi_agent_v2"
POLICY = "shell_environment_policy"


def test_tables_merge_while_scalars_and_arrays_replace(codex):
    codex.layer(
        'mcp_servers.a = { command = "base", args = ["1", "2"], env = { A = "a", B = "b" } }',
        'mcp_servers.a = { command = "alt", args = ["3"], env = { B = "c" } }',
    )
    [server] = json.loads(codex.run("mcp", "list", "--json").stdout)
    expected = {"command": "alt", "args": ["3"], "env": {"A": "a", "B": "c"}}
    assert {key: server["transport"][key] for key in expected} == expected


def test_profile_file_switches_provider_and_model(codex, box, provider):
    box.env["ALT_KEY"] = "made-up-alt"
    codex.layer(
        "",
        f"""
        model = "mock-flash"
        model_provider = "alt"
        model_providers.alt = {{ name = "A", base_url = "{provider.url}/a", env_key = "ALT_KEY" }}
        """,
    )
    turn = codex.turn()
    assert (turn.path, turn.keys, turn.model) == ("/a/responses", ["made-up-alt"], "mock-flash")
    assert KEY not in json.dumps(provider.requests)


@cases(
    ("base", "overlay", "slots"),
    table_over_flag=(f"{V2} = true", f"{V2}.max_concurrent_threads_per_session = 17", ["17"]),
    flag_over_table=(f"{V2}.max_concurrent_threads_per_session = 17", f"{V2} = true", ["17"]),
    flag_turns_off=(f"{V2}.enabled = true", f"{V2} = false", []),
    new_name_over_alias=(
        f"{V2} = true\nagents.max_threads = 17",
        "agents.max_concurrent_threads_per_session = 41",
        ["42"],
    ),
    alias_over_new_name=(
        f"{V2} = true\nagents.max_concurrent_threads_per_session = 17",
        "agents.max_threads = 41",
        ["42"],
    ),
)
def test_agent_slots(codex, base, overlay, slots):
    codex.layer(base, overlay)
    assert re.findall(r"(\d+) available concurrency slots", codex.turn().text) == slots


@cases(
    ("base", "overlay", "visible"),
    filters_displace_exclude=('exclude = ["ZZ_A"]', 'filters.ZZ_B = "exclude"', "AC"),
    exclude_displaces_filters=('filters.ZZ_A = "exclude"', 'exclude = ["ZZ_B"]', "AC"),
    filters_displace_include_only=('include_only = ["ZZ_A"]', 'filters.ZZ_B = "exclude"', "AC"),
    filters_add_up=('filters.ZZ_A = "exclude"', 'filters.ZZ_B = "exclude"', "C"),
    filters_ignore_case=('filters.ZZ_B = "include"', 'filters.zz_b = "exclude"', "AC"),
)
def test_shell_environment(codex, box, provider, base, overlay, visible):
    box.env |= {"ZZ_A": "1", "ZZ_B": "1", "ZZ_C": "1"}
    codex.layer(f'sandbox_mode = "danger-full-access"\n{POLICY}.{base}', f"{POLICY}.{overlay}")
    codex.will_call(cmd="echo seen=${ZZ_A:+A}${ZZ_B:+B}${ZZ_C:+C}")
    assert re.findall(r"seen=([A-C]+)", codex.turn().text) == [visible]


@cases(
    ("base", "overlay", "sandbox"),
    mode_over_permissions=(
        'default_permissions = ":read-only"',
        'sandbox_mode = "danger-full-access"',
        "danger-full-access",
    ),
    permissions_over_mode=(
        'sandbox_mode = "danger-full-access"',
        'default_permissions = ":read-only"',
        "read-only",
    ),
)
def test_profile_files_sandbox_wins(codex, base, overlay, sandbox):
    codex.layer(base, overlay)
    assert f"sandbox: {sandbox}" in codex.turn().done.stderr


@cases(
    ("name", "enabled", "marks"),
    both_disable=("b", "false", {"c"}),
    profile_enables_again=("a", "true", {"a", "b", "c"}),
)
def test_skill_lists_of_both_files_apply(codex, name, enabled, marks):
    codex.files({f"skills/{letter}/SKILL.md": skill(letter) for letter in "abc"})
    entry = 'skills.config = [{{ path = "skills/{}/SKILL.md", enabled = {} }}]'
    codex.layer(entry.format("a", "false"), entry.format(name, enabled))
    assert codex.turn().marks == marks


@cases("trusted", both={"config", "alt.config"}, base={"config"}, profile={"alt.config"})
def test_inline_hooks_of_both_files_keep_their_own_trust(codex, box, trusted):
    layers = []
    for name in ("config", "alt.config"):
        hook = f'{{ type = "command", command = "touch {box.root}/{name}.ran" }}'
        text = f"hooks.SessionStart = [{{ hooks = [{hook}] }}]\n"
        if name in trusted:
            codex.configure(text)
            key = f"{codex.home}/{name}.toml:session_start:0:0"
            text += f'hooks.state."{key}".trusted_hash = "{codex.hook_hashes()[0]}"\n'
        layers.append(text)
    codex.layer(*layers)
    codex.turn()
    assert {path.stem for path in box.root.glob("*.ran")} == trusted


@cases("base", table='profiles.alt.model = "old"', selector='profile = "alt"')
def test_legacy_profile_is_refused(codex, box, staged, base):
    codex.layer(base, 'model = "mock-flash"')
    if staged:
        codex.declare()
        done = box.mj("run", "work", "--", *codex.prompt, status=1)
    else:
        done = codex.direct(*codex.prompt, status=1)
    assert "profile" in done.stderr
    assert not codex.model_requests()
