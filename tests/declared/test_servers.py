import pytest

from tests.declared.support import (
    SECRET,
    errors,
    holders,
    home,
    only_error,
    profiles,
    secrets,
    settings,
)
from tests.support.batch import each, fill, tree, variables
from tests.support.sandbox import write

SERVERS = """
[mcp_servers.web]
url = "https://mcp.example.test"
bearer_token = { from_secret = "TOKEN" }
headers = { X-Team = "payments" }
claude.oauth.callbackPort = 4100
[mcp_servers.db]
command = "db-mcp"
args = ["--read-only"]
environment = { LEVEL = "debug", DB_PASSWORD = { from_env = "DB_PASSWORD" } }
"""
ENV = {"DB_PASSWORD": f"{SECRET}-db"}
URL, TEAM, RUN = (
    "https://mcp.example.test",
    {"X-Team": "payments"},
    {"command": "db-mcp", "args": ["--read-only"]},
)
DOLLARS = {"LEVEL": "debug", "DB_PASSWORD": "${DB_PASSWORD}"}
BEARER = TEAM | {"Authorization": "Bearer ${MJ_SECRET_TOKEN}"}


def test_each_harness_gets_its_own_form_and_no_file_gets_a_secret(box):
    box.config(profiles("codex", "claude", "opencode", "kimi", "grok") + SERVERS)
    secrets(box, TOKEN=SECRET)
    done = box.apply(env=ENV)
    codex = settings(box, "codex", "config.toml")
    assert codex["mcp_servers"] == {
        "web": {"url": URL, "bearer_token_env_var": "MJ_SECRET_TOKEN", "http_headers": TEAM},
        "db": RUN | {"env_vars": ["DB_PASSWORD"], "env": {"LEVEL": "debug"}},
    }
    assert codex["features"]["shell_snapshot"] is False
    assert settings(box, "claude", ".claude.json")["mcpServers"] == {
        "web": {"type": "http", "url": URL, "headers": BEARER, "oauth": {"callbackPort": 4100}},
        "db": RUN | {"type": "stdio", "env": DOLLARS},
    }
    assert settings(box, "opencode", "opencode.json")["mcp"]["db"] == {
        "type": "local",
        "command": ["db-mcp", "--read-only"],
        "environment": {"LEVEL": "debug", "DB_PASSWORD": "{env:DB_PASSWORD}"},
    }
    assert (
        settings(box, "kimi", "mcp.json")["mcpServers"]["web"]["bearerTokenEnvVar"]
        == "MJ_SECRET_TOKEN"
    )
    assert settings(box, "grok", "config.toml")["mcp_servers"] == {
        "web": {"url": URL, "headers": BEARER},
        "db": RUN | {"env": DOLLARS},
    }
    assert SECRET not in done.stdout + done.stderr
    assert holders(box.data, SECRET) == []
    assert (
        variables(box.mj("exec", "kimi", "--", "env", env=ENV).stdout)["MJ_SECRET_TOKEN"] == SECRET
    )
    box.mj("plan", "--check", env={"DB_PASSWORD": "another"})


@pytest.mark.parametrize("reference", ['from_secret = "TOKEN"', 'from_env = "OPENAI_API_KEY"'])
def test_a_servers_key_never_becomes_the_harnesss_own(box, reference):
    server = f'command = "env"\nenvironment.OPENAI_API_KEY = {{ {reference} }}'
    box.config(profiles("codex") + f"[mcp_servers.a]\n{server}")
    secrets(box, TOKEN=(awkward := f"{SECRET} $HOME `x` '"))
    env = {"OPENAI_API_KEY": awkward}
    assert "OPENAI_API_KEY" not in variables(box.mj("exec", "codex", "--", "env", env=env).stdout)
    table = settings(box, "codex", "config.toml")["mcp_servers"]["a"]
    seen = box.mj("exec", "codex", "--", table["command"], *table["args"], env=env).stdout
    assert variables(seen)["OPENAI_API_KEY"] == awkward


def test_exported_secret_reaches_only_the_profiles_that_the_server_names(box):
    box.config(profiles("codex", "claude") + SERVERS + 'profiles = ["codex"]')
    secrets(box, TOKEN=SECRET)
    assert "DB_PASSWORD" in box.mj("exec", "codex", "--", "env", env=ENV).stdout
    assert "DB_PASSWORD" not in box.mj("exec", "claude", "--", "env", env=ENV).stdout


def test_declared_server_replaces_a_namesake_whole_and_goes_whole(box):
    own = '[mcp_servers.web]\nurl = "https://old.example.test"\nhttp_headers.X-Key = "mine"'
    fill(box.repo, {"own/config.toml": own})
    table = '[mcp_servers.web]\nurl = "https://new.example.test"'
    box.config(profiles("codex") + f'files = "own"\n{table}')
    box.apply()
    assert settings(box, "codex", "config.toml")["mcp_servers"] == {
        "web": {"url": "https://new.example.test"}
    }
    (row,) = box.json("explain", "codex", "config.toml", "mcp_servers")["values"]
    assert (row["layer"], row["line"]) == ("mcp_servers", 4)
    box.config(profiles("codex"))
    box.apply()
    assert not (home(box, "codex") / "config.toml").exists()


def test_optional_server_without_its_secret_warns_and_renders_the_same(box):
    box.config(profiles("codex", "claude") + SERVERS + "optional = true")
    secrets(box, TOKEN=SECRET)
    assert {found["code"] for found in errors(box, "apply", "--yes", status=0)} == {"MJ703"}
    before = tree(box.data / "default/homes")
    box.apply(env=ENV)
    assert tree(box.data / "default/homes") == before
    box.config(profiles("codex") + SERVERS)
    assert only_error(box, "MJ301")["line"] == 12


INEXPRESSIBLE = {
    "dsh": 'command = "x"',
    "kimi": f'url = "{URL}"\nheaders.X-Key = {{ from_secret = "TOKEN" }}',
    "muse": f'url = "{URL}"\nbearer_token = {{ from_secret = "TOKEN" }}',
}


@each(INEXPRESSIBLE)
def test_what_a_harness_cannot_express_is_never_dropped_in_silence(box, name):
    box.env["DEEPSEEK_API_KEY"] = "made-up"
    secrets(box, TOKEN=SECRET)
    box.config(text := profiles(name, "claude") + f"[mcp_servers.a]\n{INEXPRESSIBLE[name]}")
    assert only_error(box, "MJ702")["profile"] == name
    box.config(text + "\noptional = true")
    assert [found["code"] for found in errors(box, status=0)] == ["MJ703"]


BAD = {
    "both": f'command = "x"\nurl = "{URL}"',
    "neither": 'args = ["x"]',
    "command line": 'optional = true\ncommand = "npx -y db"',
    "env": 'command = "x"\nenv.A = "b"',
    "plain token": f'url = "{URL}"\nbearer_token = "{SECRET}"',
    "one harness's syntax": f'url = "{URL}"\nheaders.A = "Bearer ${{TOKEN}}"',
    "reference in extras": 'command = "x"\ncodex.env.A = { from_secret = "TOKEN" }',
    "date": 'command = "x"\ncodex.when = 2020-01-01',
}


@each(BAD)
def test_bad_server_has_a_line_and_a_remedy(box, name):
    box.config(profiles("codex") + f"[mcp_servers.a]\n{BAD[name]}")
    found = only_error(box, "MJ104")
    assert found["line"] == (3 if name == "neither" else 5)
    assert SECRET not in str(found)


def test_run_asks_before_a_known_server_gets_another_secret(box):
    box.config(text := profiles("claude") + SERVERS)
    secrets(box, TOKEN=SECRET, PRODUCTION="made-up-production")
    box.apply(env=ENV)
    write(box.repo / "secrets.toml", 'TOKEN = "rotated"\nPRODUCTION = "made-up-production"')
    box.mj("exec", "claude", "--", "true", env=ENV)
    box.config(text.replace('"TOKEN"', '"PRODUCTION"'))
    assert "MJ505" in box.mj("exec", "claude", "--", "true", env=ENV, status=1).stderr
