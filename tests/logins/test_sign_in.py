"""`mj login`, with stand-ins that store a login in each harness's own format."""

import json

import pytest

from tests.doctor.support import custom, git
from tests.logins.homes import Claude, Codex, Grok, Kimi, KimiGlobal, Muse
from tests.logins.world import codes, each
from tests.support.acp_agent import StandIn
from tests.support.sandbox import write

METHODS = [{"id": "api-key"}, {"id": "chat-gpt"}]


def signs_in(world, program, tokens, **behaviour):
    """Install a `program` whose sign-in stores `tokens`."""
    made = world.new_home(f"made-{program}-{tokens.grant}")
    made.put(tokens)
    files = [path for path in made.folder.rglob("*") if path.is_file()]
    stores = {str(path.relative_to(made.folder)): path.read_text() for path in files}
    home = {"claude": "CLAUDE_CONFIG_DIR", "kimi": "KIMI_CODE_HOME", "muse": "XDG_CONFIG_HOME"}
    if made.kind == "muse":
        stores = {f"muse/{name}": text for name, text in stores.items()}
    variable = home.get(made.kind, f"{made.kind.upper()}_HOME")
    return StandIn(world.box, program, **{"home": variable, "stores": stores} | behaviour)


def sign_in(world, *arguments, **options):
    world.declare()
    done = world.box.mj("login", "--json", *arguments, **options)
    assert "made-up-refresh" not in done.stdout + done.stderr
    assert not list(world.box.data.glob("default/scratch/tmp*"))
    return json.loads(done.stdout)


@each(Codex, Claude, Kimi, KimiGlobal, Grok, Muse)
def test_new_login_replaces_the_old_everywhere_even_if_it_looks_older(world, issuer, login, form):
    new = issuer.sign_in(left=issuer.life - 3600)
    program = signs_in(world, form.kind, new)
    reply = sign_in(world, "--cli")
    assert (reply["changed"], reply["sessions"]) == (True, ["s-1", "s-2", "work"])
    assert world.everywhere(new)
    assert login.refresh in world.set_aside()
    assert program.log("files") == [{}]
    world.apply()
    assert world.everywhere(new)


@each(Codex, Claude)
def test_sessions_follow_to_another_account(world, issuer, login, form):
    signs_in(world, form.kind, new := issuer.sign_in("other"))
    assert sign_in(world, "--cli")["accounts"] == ["other@example.test"]
    assert world.everywhere(new)
    world.apply()
    assert {rows[0]["account"] for rows in world.logins().values()} == {"other@example.test"}


def test_latest_generation_of_the_old_login_is_the_one_set_aside(world, issuer, login):
    world.second.put(rotated := issuer.rotate(login))
    signs_in(world, "codex", new := issuer.sign_in())
    sign_in(world, "--cli")
    assert world.everywhere(new)
    assert rotated.refresh in world.set_aside()


@each(Claude)
def test_setup_token_that_outranks_the_new_login_is_pointed_out(world, issuer, form):
    write(world.box.repo / "profiles/work/claude-oauth-token", "made-up")
    signs_in(world, "claude", issuer.sign_in())
    assert "outranks this login" in str(sign_in(world)["diagnostics"])


def test_same_login_is_reported_as_unchanged(world, login):
    signs_in(world, "codex", login)
    assert "The login is unchanged." in world.box.mj("login", "--cli").stdout
    assert not world.set_aside()


@pytest.mark.parametrize(
    "behaviour", [{"status": 3}, {"stores": {}}, {"stores": {"auth.json": "{"}}]
)
def test_failed_sign_in_changes_nothing(world, issuer, login, behaviour):
    signs_in(world, "codex", issuer.sign_in(), **behaviour)
    assert codes(sign_in(world, "--cli", status=1)) == ["MJ606"]
    assert world.everywhere(login)


def test_account_is_respected_and_a_wrong_one_can_be_put_right(world, issuer, login):
    world.profile["account"] = "other@*"
    signs_in(world, "codex", issuer.sign_in("third"))
    assert codes(sign_in(world, "--cli", status=1)) == ["MJ305"]
    assert world.everywhere(login)
    signs_in(world, "codex", new := issuer.sign_in("other"))
    sign_in(world, "--cli")
    assert world.everywhere(new)


def test_sign_in_does_not_start_if_git_would_track_the_login(world, issuer):
    program = signs_in(world, "codex", issuer.sign_in())
    world.box.run("git", "init", world.home.folder)
    assert "git would track" in str(sign_in(world, "--cli", status=1))
    assert not program.log("arguments")


def test_login_that_cannot_be_stored_is_kept(world, issuer):
    (world.home.folder / "auth.lock").mkdir()
    signs_in(world, "codex", new := issuer.sign_in())
    assert "MJ606" in codes(sign_in(world, "--cli", status=1))
    assert new.refresh in world.set_aside()


@each(Kimi)
def test_managed_home_is_made_with_what_a_terminal_method_wrote(world, issuer, form):
    del world.profile["home"]
    tokens, methods = issuer.sign_in(), [{"id": "login", "type": "terminal", "args": ["--login"]}]
    stores = {
        Kimi.file: json.dumps(world.home.record(tokens)),
        "config.toml": 'default_model = "k"',
    }
    program = signs_in(world, "kimi", tokens, methods=methods, stores=stores)
    assert sign_in(world)["changed"]
    assert program.log("arguments") == [["acp"], ["acp", "--login"]]
    world.apply()
    assert world.first.holds(tokens)
    assert "default_model" in (world.first.folder / "config.toml").read_text()


def test_method_is_chosen_and_its_failure_is_final(world, issuer, login):
    cli = signs_in(world, "codex", issuer.sign_in())
    server = signs_in(world, "codex-acp", new := issuer.sign_in(), methods=METHODS)
    assert "`chat-gpt`?" in str(sign_in(world, "--method", "chatgpt", status=1))
    sign_in(world, env={"OPENAI_API_KEY": "made-up"})
    assert server.log("message")[-1]["params"] == {"methodId": "chat-gpt"}
    assert "OPENAI_API_KEY" not in server.log("environment")[-1]
    server.behave(methods=METHODS, errors={"authenticate": -32603})
    reply = sign_in(world, status=1)
    assert (codes(reply), "made-up-secret" in str(reply)) == (["MJ606"], False)
    assert world.everywhere(new)
    assert not cli.log("arguments")


@pytest.mark.parametrize("server", [None, {"methods": []}, {"errors": {"initialize": 1}}])
def test_cli_stands_in_for_a_server_that_cannot_help(world, issuer, server):
    signs_in(world, "codex", new := issuer.sign_in())
    if server:
        StandIn(world.box, "codex-acp", **server)
    sign_in(world)
    assert world.home.holds(new)


def test_what_cannot_sign_in_is_refused(box):
    write(box.home / "keyed/config.toml", custom()["config.toml"])
    box.env |= {"KEY": "made-up", "DEEPSEEK_API_KEY": "made-up"}
    box.config("""
        profiles.keyed = { kind = "codex", home = "~/keyed" }
        profiles.dsh = { kind = "dsh" }
        profiles.off = { kind = "codex", enabled = false }
        profiles.plain = { kind = "codex" }
    """)
    for arguments, said in {
        "--profile keyed": "authenticates with an API key",
        "--profile dsh": "authenticates with an API key",
        "--profile off": "disabled",
        "--profile plain --setup-token": "Codex has no setup token",
        "--profile plan": "Did you mean `plain`?",
        "": "one of: dsh, keyed, plain.",
    }.items():
        assert said in box.mj("login", *arguments.split(), status=1).stderr
    for arguments in ("--setup-token --cli", "--method a --cli", "--keep home --cli"):
        box.mj("login", *arguments.split(), status=2)


def test_profile_can_be_named_without_the_option(world, issuer, login):
    world.config["profiles"]["other"] = {"kind": "codex"}
    signs_in(world, "codex", new := issuer.sign_in())
    assert sign_in(world, "work", "--cli")["profile"] == "work"
    assert world.everywhere(new)
    assert "Did you mean `work`?" in world.box.mj("login", "wrok", status=1).stderr
    for arguments in ("work other", "work --profile other"):
        assert "name one profile" in world.box.mj("login", *arguments.split(), status=2).stderr


def test_setup_token_is_verified_stored_and_never_shown(box):
    script = """\
        #!/bin/sh
        if [ "$1" = auth ]; then
            [ "$CLAUDE_CODE_OAUTH_TOKEN" != sk-ant-oat01-bad ] || exit 1
            echo '{"loggedIn": true, "authMethod": "oauth_token"}'
        else
            printf 'Your token: sk-a'; sleep 0.1; printf 'nt-oat01-'; sleep 0.1; echo "$TAIL"
        fi
    """
    write(box.bin / "claude", script, 0o755)
    box.config('[profiles.work]\nkind = "claude"')
    git(box, "init")
    assert "git would track" in box.mj("login", "--setup-token", status=1).stderr
    write(box.repo / ".gitignore", "claude-oauth-token")
    path = box.repo / "profiles/work/claude-oauth-token"
    for tail, status, stored in (("one", 0, "one"), ("bad", 1, "one"), ("two", 0, "two")):
        done = box.mj("login", "--setup-token", env={"TAIL": tail}, status=status)
        assert "Your token: (sensitive)" in done.stderr
        assert "oat01" not in done.stdout + done.stderr
        assert (path.read_text(), path.stat().st_mode & 0o777) == (
            f"sk-ant-oat01-{stored}\n",
            0o600,
        )
    assert [file.read_text() for file in box.data.glob(".user/aside/*")] == ["sk-ant-oat01-one"]
    assert "=sk-ant-oat01-two\n" in box.mj("exec", "work", "--", "env").stdout
