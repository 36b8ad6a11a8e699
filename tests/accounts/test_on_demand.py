"""Commands on accounts run a secret's command, an install or a fetch only for a need."""

import shutil

import pytest

from tests.declared.support import Repo, holders, skill
from tests.support.acp_agent import StandIn
from tests.support.live import codex_login, read
from tests.support.quota import KEY, best, provider_settings, reply, shares
from tests.support.sandbox import write

VAULT = '{ from_secret = "VAULT" }'
ZAI = 'environment.ANTHROPIC_BASE_URL = "https://api.z.ai/api/anthropic"\n'
WORK = '[profiles.work]\nkind = "codex"\n'


@pytest.fixture
def calls(box):
    """The argument of each run of a password manager."""
    write(box.bin / "vault", f'#!/bin/sh\necho "$1" >> ~/calls\necho {KEY}-work\n', 0o755)
    text = 'VAULT = { command = ["vault", "key"] }\nMCP = { command = ["vault", "mcp"] }'
    write(box.repo / "secrets.toml", text, 0o600)
    return lambda: (read(box.home / "calls") or "").split()


@pytest.mark.parametrize(
    ("service", "table"),
    [
        ("kimi", f'kind = "kimi"\nenvironment.KIMI_API_KEY = {VAULT}'),
        ("claude", f'kind = "claude"\nenvironment.CLAUDE_CODE_OAUTH_TOKEN = {VAULT}'),
        ("zai", f'kind = "claude"\n{ZAI}environment.ANTHROPIC_AUTH_TOKEN = {VAULT}'),
        ("zai", f'kind = "codex"\nfiles = "own"\nenvironment.PLAN_KEY = {VAULT}'),
    ],
    ids=["kimi", "setup token", "claude on zai", "codex on zai"],
)
def test_quota_fetches_a_key_only_to_send_it(services, box, calls, service, table):
    write(box.repo / "own/config.toml", provider_settings("https://api.z.ai/api/v1"))
    services.declare("work", table)
    services.answers["work"] = 200, reply(service, 30)
    assert (shares(services, "--offline"), calls()) == ({"work": None}, [])
    assert shares(services) == shares(services) == shares(services, "--offline") == {"work": 70}
    assert calls() == ["key"]
    assert holders(box.data, KEY) == []


def test_quota_fetches_no_key_of_a_usage_priced_profile(services, box, calls):
    write(box.repo / "own/config.toml", provider_settings("https://models.example.test/v1"))
    services.declare("a", f'kind = "codex"\nfiles = "own"\nenvironment.PLAN_KEY = {VAULT}')
    services.declare("b", f'kind = "claude"\nenvironment.ANTHROPIC_API_KEY = {VAULT}')
    assert ([row["extra"] for row in services.rows().values()], calls()) == (["API", "API"], [])


def test_quota_never_sends_a_key_that_was_exported_for_another_profile(services, box):
    box.env["ANTHROPIC_AUTH_TOKEN"] = f"{KEY}-other"
    exported = 'environment.ANTHROPIC_AUTH_TOKEN.from_env = "ANTHROPIC_AUTH_TOKEN"'
    services.declare("other", f'kind = "claude"\n{exported}')
    services.declare("work", f'kind = "claude"\n{ZAI}environment.ANTHROPIC_API_KEY = "{KEY}-work"')
    services.answers |= dict.fromkeys(("work", "other"), (200, reply("zai", 30)))
    services.rows()
    assert [request["profile"] for request in services.asked()] == ["work"]


def test_quota_takes_a_pinned_grok_and_installs_none(services, box, registry):
    services.add("work", "grok", 30, table=registry.download((box.bin / "grok").read_text()))
    assert (services.rows()["work"]["error"], registry.requests) == ("`grok` is not installed", [])
    box.mj("harness", "install")
    (box.bin / "grok").unlink()
    assert shares(services) == {"work": 70}


def test_best_passes_over_a_profile_that_a_policy_blocks(services, box):
    services.add("a", "claude", 0, table='settings.model = "banned"')
    services.add("b", "claude", 90, table='[policy]\nmodels = ["allowed"]')
    services.declare("b", 'settings.model = "allowed"\n' + services.tables["b"])
    assert best(box, "a", "b").stdout == "b\n"


def test_skill_that_is_not_cached_bars_neither_quota_nor_a_sign_in(services, box):
    (team := Repo(box, "team")).commit({"one/SKILL.md": skill("one")})
    services.add("work", "claude", 30, table=f'[skills.team]\ngit = "{team.path}"\npath = "one"')
    services.declare("new", 'kind = "codex"')
    box.mj("lock")
    shutil.rmtree(checkouts := box.data / ".user/checkouts")
    assert (shares(services, "work"), checkouts.exists()) == ({"work": 70}, False)
    StandIn(box, "codex", home="CODEX_HOME", stores={"auth.json": codex_login(1)})
    assert box.json("login", "--profile", "new", "--cli")["changed"]


def test_models_fetches_a_secret_only_for_a_probe_and_none_of_an_mcp_server(box, calls):
    box.config(f"""
        [profiles.work]
        kind = "codex"
        environment.TOKEN = {VAULT}
        [mcp_servers.web]
        url = "https://mcp.example.test"
        bearer_token.from_secret = "MCP"
        [[acp.servers]]
        id = "acme"
        command = "acme"
        env.TOKEN = {VAULT}
    """)
    agents = StandIn(box, "codex-acp"), StandIn(box, "acme")
    box.mj("models", "--offline", status=1)
    assert calls() == []
    for options in (["--yes"], [], ["--offline"]):
        box.mj("models", *options)
    assert calls() == ["key"]
    assert [agent.log("environment")[0]["TOKEN"] for agent in agents] == [f"{KEY}-work"] * 2


def test_models_installs_a_pin_only_for_a_probe(box, registry):
    agent = StandIn(box, "grok")
    # It finds its behaviour beside the stand-in, wherever it is installed.
    script = f'#!/bin/sh\nexec {agent.path} "$@"\n'
    box.config('[profiles.work]\nkind = "grok"\n' + registry.download(script))
    box.mj("models", "--offline", status=1)
    assert registry.requests == []
    assert "Installing grok" in box.mj("models", "--profile", "work").stderr
    shutil.rmtree(box.data / ".user/runtimes")
    assert "big" in box.mj("models").stdout
    assert (len(registry.requests), len(agent.log("arguments"))) == (1, 1)


def test_sign_in_with_the_cli_on_path_installs_no_pin(box, registry):
    box.config(WORK + registry.download("#!/bin/sh\n"))
    StandIn(box, "codex", home="CODEX_HOME", stores={"auth.json": codex_login(1)})
    assert (box.json("login", "--cli")["changed"], registry.requests) == (True, [])
