"""`mj run --acp`, between an editor and an agent."""

import pytest

from tests.doctor.support import checks, faults, git
from tests.launch.editor import MODES, option, talk
from tests.logins.world import with_prelude
from tests.support.acp_agent import StandIn
from tests.support.sandbox import write
from tests.support.terminal import on_terminal

WORK = '[profiles.work]\nkind = "claude"\n'
SERVER = WORK + '[[acp.servers]]\nid = "custom:acme"\n'


@pytest.mark.parametrize(
    ("declared", "opened", "mode"),
    [
        ("", "bypassPermissions", "auto"),
        ("", "plan", "plan"),
        ('claude_permission_mode = "manual"', "auto", "default"),
    ],
)
@pytest.mark.parametrize("method", ["session/new", "session/load"])
def test_session_opens_with_guarded_approvals(box, method, declared, opened, mode):
    box.config(WORK + declared)
    agent = StandIn(box, "claude-agent-acp", options=MODES, values={"mode": opened})
    assert option(talk(box, method), "mode")["currentValue"] == mode
    assert len(agent.log("message")) == 1 + (opened != mode)


@pytest.mark.parametrize(
    ("kind", "name", "wrong", "right"),
    [
        ("codex", "mode", "agent-full-access", "agent"),
        ("muse", "auto_review", "off", "on"),
        ("dsh", "permission_mode", "allow", "ask"),
    ],
)
def test_each_harness_has_its_own_approvals(box, kind, name, wrong, right):
    box.config(f'[profiles.work]\nkind = "{kind}"')
    box.env["DEEPSEEK_API_KEY"] = "made-up"
    StandIn(box, f"{kind}-acp", options={name: [wrong, right]}, values={name: wrong})
    assert option(talk(box), name)["currentValue"] == right


def test_news_of_a_session_never_overtakes_its_opening(box):
    box.config(WORK)
    StandIn(box, "claude-agent-acp", options=MODES, values={"mode": "unknown"}, chatty=True)
    assert option(talk(box, then="session/update"), "mode")["currentValue"] == "auto"


def test_target_can_ask_for_no_approvals(box):
    box.config(WORK)
    StandIn(box, "claude-agent-acp", options=MODES, values={"mode": "auto"})
    # Only a target beyond this machine is unconstrained, and this suite has no host.
    program = with_prelude("""
        from mj.workflows.accounts import servers
        servers.is_unconstrained = lambda config, target: True
    """)
    assert option(talk(box, program=program), "mode")["currentValue"] == "bypassPermissions"


def test_server_that_an_editor_starts_for_a_sign_in_has_the_terminal(box):
    box.config(WORK)
    write(box.bin / "claude-agent-acp", '#!/bin/sh\n[ -t 0 ] && [ -t 1 ] && echo "got $1"', 0o755)
    assert "got --cli" in on_terminal(box, "run", "--acp", "work", "--", "--cli")


def test_session_that_stays_unguarded_is_not_handed_over(box):
    box.config(WORK)
    values, errors = {"mode": "bypassPermissions"}, {"session/set_config_option": -32602}
    StandIn(box, "claude-agent-acp", options=MODES, values=values, errors=errors)
    assert "refused to set `mode` to `auto`" in talk(box)["error"]["message"]


@pytest.mark.parametrize("method", ["session/new", "session/other"])
def test_editor_is_offered_the_listed_models_and_the_current_one(box, method):
    box.config(WORK + 'models = ["tiny"]')
    box.mj("new", "extra", "--profile", "work")
    StandIn(box, "claude-agent-acp")
    offered = option(talk(box, method, "extra"), "model")["options"]
    assert [model["value"] for model in offered] == ["big", "tiny"]


def test_custom_server_gets_its_arguments_and_its_own_secrets_only(box):
    profile = 'environment.WORK_TOKEN = { from_env = "WORK_TOKEN" }\n'
    box.config(
        SERVER.replace(WORK, WORK + profile)
        + 'command = "../bin/acme"\nargs = ["$HOME; x"]\nlabel = "Acme"\norigin = "custom"\n'
        + 'env = { REGION = "dev", KEY = { from_secret = "KEY" } }'
    )
    server, box.env["WORK_TOKEN"] = StandIn(box, "acme"), "made-up"
    assert "config.toml:10" in box.mj("run", "--acp", "custom:acme", status=1).stderr
    write(box.repo / "secrets.toml", 'KEY = "made-up-key"', 0o600)
    assert talk(box, session="custom:acme")["result"]["sessionId"] == "s"
    [given] = server.log("environment")
    assert (given["REGION"], given["KEY"], "WORK_TOKEN" in given) == ("dev", "made-up-key", False)
    assert server.log("arguments") == [["$HOME; x"]]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('comand = "acme"', "Did you mean `command`?"),
        ('command = "acme --stdio"', "Its arguments go in `args`"),
        ('command = "acme"\nargs = "--stdio"', "`acp.servers[0].args` has the wrong type"),
        ('command = "acme"\n[[acp.servers]]\nid = "custom:acme"\ncommand = "b"', "another server"),
    ],
)
def test_bad_server_is_explained_and_blocks_only_itself(box, table, said):
    box.config(SERVER + table)
    done = box.mj("run", "--acp", "custom:acme", status=1)
    assert (done.stdout, said in done.stderr, "config.toml:" in done.stderr) == ("", True, True)
    box.mj("exec", "work", "--", "true")


ACME = SERVER.replace(WORK, WORK + "enabled = false\n")
ACME += 'command = "acme"\nargs = ["a"]\nenv.KEY.from_env = "ONE"\n'


@pytest.fixture
def acme(box):
    box.config(ACME)
    box.env |= {"ONE": "made-up-one", "TWO": "made-up-two"}
    StandIn(box, "other")
    return StandIn(box, "acme")


def test_server_that_was_never_used_starts_only_by_name(box, acme):
    assert "has never been used" in box.mj("models", status=1).stderr
    assert acme.log("arguments") == []
    talk(box, session="custom:acme")
    box.mj("models", env={"ONE": "another value"})
    assert len(acme.log("arguments")) == 2


@pytest.mark.parametrize(
    ("old", "new"), [('"acme"', '"other"'), ('"a"', '"b"'), ("ONE", "TWO"), ("KEY", "LD_PRELOAD")]
)
def test_changed_server_needs_a_yes(box, acme, old, new):
    box.mj("models", "--profile", "custom:acme")
    box.config(ACME.replace(old, new))
    for command in ("models", "models --profile custom:acme", "run --acp custom:acme"):
        done = box.mj(*command.split(), status=1)
        assert (done.stdout, "mj models --profile custom:acme --yes" in done.stderr) == ("", True)
    assert (len(acme.log("arguments")), (box.bin / "other.log").exists()) == (1, False)
    box.mj("models", "--profile", "custom:acme", "--yes")
    talk(box, session="custom:acme")


def test_changed_program_in_the_checkout_is_asked_about_with_no_secret_shown(box, acme):
    box.config(ACME.replace('"acme"', '"./server"').replace('"a"', '"--api-key", "made-up-key"'))
    write(box.repo / "server", "#!/bin/sh\necho old", 0o755)
    assert box.mj("run", "--acp", "custom:acme").stdout == "old\n"
    write(box.repo / "server", "#!/bin/sh\necho replaced", 0o755)
    shown = on_terminal(box, "run", "--acp", "custom:acme", typed="n\n", status=1)
    assert ("KEY (from ONE)" in shown, "made-up" in shown, "replaced" in shown) == (
        True,
        False,
        False,
    )
    assert "replaced" in on_terminal(box, "run", "--acp", "custom:acme", typed="y\n")


def test_doctor_finds_a_servers_plain_secrets_and_wants_its_secrets_file_ignored(box):
    plain = (
        'command = "acme"\nargs = ["--api-key", "made-up-value"]\nenv.ACME_KEY = "made-up-value"'
    )
    box.config(SERVER + plain)
    found = checks(box, "--ci")
    assert [(code, line) for code, _, line in faults(found)] == [("MJ312", 6), ("MJ312", 7)]
    assert "made-up-value" not in str(found)
    box.config(SERVER + 'command = "acme"\nenv.ACME_KEY.from_secret = "KEY"')
    git(box, "init", "-q")
    assert "git does not ignore secrets.toml" in str(checks(box, "--ci"))
