"""`mj login` with the real harnesses, against the loopback issuer."""

import fcntl
import json
import signal
import sys

import pytest

from tests.logins import homes
from tests.logins.world import background, until
from tests.support.agents import KEY
from tests.support.batch import cases
from tests.support.sandbox import write
from tests.support.terminal import on_terminal

pytestmark = pytest.mark.harnesses


@pytest.fixture
def staged():
    return True


@pytest.fixture
def browser(box, tmp_path_factory):
    """Opens the page, and has the user named in $PERSON consent. With none, it only waits."""
    script = f"""\
        #!{sys.executable} -IS
        import os, sys, urllib.parse, urllib.request
        open("{box.root}/opened", "w").close()
        asked = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(sys.argv[1]).query))
        if person := os.environ.get("PERSON"):
            reply = urllib.parse.urlencode({{"code": person, "state": asked["state"]}})
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
            direct.open(asked["redirect_uri"] + "?" + reply).read()
    """
    box.env["BROWSER"] = str(write(box.bin / "xdg-open", script, 0o755))
    # Codex listens on one fixed port.
    with open(tmp_path_factory.getbasetemp().parent / "sign-in.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield box.root / "opened"


@pytest.fixture
def old(box, codex, issuer, provider):
    routing = {"workspace_backend_origin": provider.url.replace("http", "https")}
    routing["account_routing_override"] = "NO_CONSTRAINT"
    provider.routes["/accounts/check"] = lambda _: (200, {"accounts": [{"id": "main", **routing}]})
    codex.configure(custom_provider=False)
    homes.Codex(codex.home).put(tokens := issuer.sign_in())
    codex.declare()
    box.apply()
    return tokens


def test_codex_signs_in_through_its_bridge(box, codex, issuer, old, browser):
    reply = box.json("login", env={"PERSON": "other"})
    assert (reply["accounts"], reply["sessions"]) == (["other@example.test"], ["work"])
    stored = json.loads((box.staged("work") / "auth.json").read_text())
    assert stored == homes.Codex(codex.home).read()
    assert issuer.spend(stored["tokens"]["refresh_token"])[0] == 200
    assert "ChatGPT" in box.mj("run", "--", "login", "status").stderr
    assert issuer.spend(old.refresh)[0] == 200


def test_codex_signs_in_with_a_device_code(box, provider, old):
    code = {"device_auth_id": "1", "user_code": "MADE-UP", "interval": "1"}
    consent = {"authorization_code": "other", "code_challenge": "a", "code_verifier": "b"}
    provider.routes["/deviceauth/usercode"] = lambda request: (200, code)
    provider.routes["/deviceauth/token"] = lambda request: (200, consent)
    done = box.mj("login", "--method", "chat-gpt-device-code")
    assert "MADE-UP" in done.stderr
    assert provider.url in done.stderr
    assert "other@example.test" in done.stdout
    assert box.json("models")["profiles"][0]["model"].startswith("gpt-")


def test_kimi_signs_in_to_a_managed_home_that_then_has_models(box, provider, issuer):
    link = f"{provider.url}/device"
    code = {"device_code": "work", "user_code": "MADE-UP", "interval": 1, "expires_in": 60}
    code |= {"verification_uri": link, "verification_uri_complete": link}
    provider.routes["/device_authorization"] = lambda request: (200, code)
    provider.models = {"data": [{"id": "kimi-mock", "limit": {"context": 128000}}]}
    box.env["KIMI_CODE_BASE_URL"] = f"{provider.url}/v1"
    box.config('[profiles.work]\nkind = "kimi"')
    assert box.json("login")["accounts"] == ["work@example.test"]
    assert box.json("models")["profiles"][0]["model"].endswith("kimi-mock")


@cases("arguments", bridge=[], cli=["--cli"])
def test_abandoned_sign_in_leaves_the_old_login_working(
    box, codex, issuer, old, browser, arguments
):
    with background(box, "login", *arguments) as process:
        until(browser.exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 1
    assert homes.Codex(codex.home).holds(old)
    assert homes.Codex(box.staged("work")).holds(old)
    assert issuer.spend(old.refresh)[0] == 200
    assert not list(box.data.glob("default/scratch/tmp*"))


def test_codex_by_itself_revokes_the_login_that_it_finds(box, codex, issuer, old, browser):
    with background(box, "login", program=(box.bin / "codex",)):
        until(browser.exists)
    assert old.grant in issuer.revoked


def test_codex_stores_a_key_by_its_method(box, codex, old):
    assert "OPENAI_API_KEY" in box.mj("login", "--method", "api-key", status=1).stderr
    box.mj("login", "--method", "api-key", env={"OPENAI_API_KEY": KEY})
    assert KEY[-5:] in box.mj("run", "--", "login", "status").stderr


def test_claude_signs_in_to_a_managed_home(box, issuer, tunnel, browser):
    box.config('[profiles.work]\nkind = "claude"\naccount = "work@*"')
    assert box.json("login", env={"PERSON": "work"})["accounts"] == ["work@example.test"]
    status = json.loads(box.mj("run", "--", "auth", "status").stdout)
    assert (status["authMethod"], status["email"]) == ("claude.ai", "work@example.test")


def test_claude_makes_a_setup_token(box, issuer, tunnel, browser):
    token = "sk-ant-oat01-" + "made-up_" * 12
    reply = {"access_token": token, "expires_in": 31536000, "scope": "user:inference"}
    issuer.intercept = lambda request: (200, reply)
    box.config('[profiles.work]\nkind = "claude"')
    shown = on_terminal(box, "login", "--setup-token", env={"PERSON": "work"})
    assert "made-up_" not in shown
    assert (box.repo / "profiles/work/claude-oauth-token").read_text() == f"{token}\n"
    assert "oauth_token" in box.mj("run", "--", "auth", "status").stdout


def test_opencode_login_reaches_a_session_that_has_a_database(box, opencode):
    real = (box.bin / "opencode").resolve()
    value = {"type": "key", "key": "made-up-stored-key"}
    row = {"id": "cred_1", "integrationID": "mock", "label": "a", "active": True, "value": value}
    assert opencode.turn().keys == [KEY]
    # Its own prompts need a person, so its own import stores the login.
    script = f"#!/bin/sh\necho '{json.dumps([row])}' | {real} auth import --standalone"
    path = write(box.root / "prompts/opencode", script, 0o755).parent
    assert box.json("login", env={"PATH": f"{path}:{box.bin}"})["sessions"] == ["work"]
    assert opencode.turn().keys == [value["key"]]
