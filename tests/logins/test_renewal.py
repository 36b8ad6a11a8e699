"""mj as the one refresher of a grant."""

import errno
import fcntl
import signal
import socket
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mj.reconciler.host import safe
from tests.logins.homes import Claude, Codex, Grok, Kimi, KimiGlobal, Muse, OpenCode
from tests.logins.world import background, codes, each, until, with_prelude
from tests.support.issuer import DAY
from tests.support.provider import Provider
from tests.support.registry import Registry
from tests.support.sandbox import write

RENEWED = (Codex, Claude, Kimi, Muse)
FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("form", "path", "encoding", "client"),
    [
        (Codex, "/oauth/token", "application/json", "app_EMoamEEZ73f0CkXaXp7hrann"),
        (Kimi, "/api/oauth/token", FORM, "17e5f671-d194-4dfb-9706-5516cb48c098"),
        (KimiGlobal, "/api/oauth/token", FORM, "17e5f671-d194-4dfb-9706-5516cb48c098"),
        (Muse, "/oidc/device/token/", FORM, "1031625952748946"),
    ],
)
def test_launch_renews_a_login_for_every_copy(world, issuer, due, path, encoding, client):
    world.launch()
    [request] = issuer.requests
    assert (request["path"], request["headers"]["content-type"]) == (path, encoding)
    fields = {"client_id": client, "grant_type": "refresh_token", "refresh_token": due.refresh}
    assert request["fields"] == fields
    assert world.everywhere(issuer.latest(due))
    assert world.home.read().keys() == world.home.record(due).keys()
    [shown] = world.logins()["s-2"]
    assert shown["state"] == "signed in"
    assert shown["expires_at"] > due.expires + 9 * DAY


@each(Claude)
def test_claude_renews_through_its_own_cli_under_its_locks(world, box, issuer, due):
    world.home.overwrite(world.home.read() | {"mcpOAuth": {"tracker": {}}})
    box.env |= {"ANTHROPIC_API_KEY": "made-up", "CLAUDE_CONFIG_DIR": str(box.cwd)}
    world.launch()
    [given] = [request["fields"] for request in issuer.requests]
    home, environment = world.home.folder, given["environment"]
    assert given["arguments"] == ["auth", "login"]
    assert given["locks"] == [f"{home}/.oauth_refresh.lock", f"{home}.lock"]
    assert environment["CLAUDE_CODE_OAUTH_SCOPES"] == "user:inference user:profile"
    assert "ANTHROPIC_API_KEY" not in environment
    assert world.everywhere(issuer.latest(due))
    assert world.home.read()["mcpOAuth"] == {"tracker": {}}
    assert not list(home.parent.rglob("*.lock"))


@each(Claude)
def test_claude_renews_through_the_pinned_program(world, box, issuer, due):
    with Registry() as registry:
        table = tomllib.loads(registry.download((box.bin / "claude").read_bytes()))
        world.profile |= table["profiles"]["work"]
        world.mj("harness", "install")
    write(box.bin / "claude", "#!/bin/sh\nexit 1", 0o755)
    world.apply()
    assert world.renew() == []
    assert issuer.latest(due).generation == 2
    assert world.everywhere(issuer.latest(due))


@each(Claude)
def test_cli_that_clears_the_login_and_then_fails_is_no_logout_and_no_retry(world, box, due):
    script = f"#!/bin/sh\necho {{}} > {world.home.path}; echo status code 429; exit 1"
    write(box.bin / "claude", script, 0o755)
    assert world.renew() == ["MJ308", "MJ309"]
    assert world.everywhere(due)


@each(*RENEWED)
def test_only_a_launch_or_the_loop_spends_a_token(world, issuer, due):
    for command in ("plan", "status"):
        world.mj(command)
    world.mj("doctor", status=None)
    world.apply()
    assert issuer.requests == []


def test_offline_launch_spends_nothing(world, issuer, due):
    world.launch("--offline")
    assert issuer.requests == []


@pytest.mark.parametrize(
    ("form", "left"), [*((form, 2 * DAY) for form in RENEWED), (Grok, 1), (OpenCode, 1)]
)
def test_login_that_is_not_for_mj_to_renew_is_left_alone(world, issuer, left):
    world.home.put(issuer.sign_in(left=left))
    world.apply()
    assert (world.renew(), issuer.requests) == ([], [])


@each(Codex, Kimi, Muse)
def test_renewal_collects_from_every_copy_first(world, issuer, due):
    world.third.put(rotated := replace(issuer.rotate(due), expires=due.expires + 1))
    world.renew()
    assert [request["fields"]["refresh_token"] for request in issuer.requests] == [rotated.refresh]
    assert world.everywhere(issuer.latest(due))


def test_renewal_waits_for_a_session_that_is_refreshing(world, issuer, due):
    with open(world.third.folder / "auth.lock", "w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        launch = pool.submit(world.launch)
        until((world.home.folder / "auth.json.lock").exists)
        world.third.put(rotated := issuer.rotate(due))
        fcntl.flock(lock, fcntl.LOCK_UN)
        launch.result()
    assert issuer.requests == []
    assert world.everywhere(rotated)


def test_unusable_lock_in_one_session_does_not_stop_renewal(world, issuer, due):
    (world.third.folder / "auth.lock").mkdir()
    assert world.renew() == []
    assert world.everywhere(issuer.latest(due))
    assert len(issuer.requests) == 1


@each(Codex, Claude)
def test_launches_of_two_configs_at_once_renew_once(world, box, issuer, due):
    world.config["project"] = "second"
    world.declare()
    other = (box.repo / "config.toml").rename(box.repo / "second.toml")
    del world.config["project"]
    world.declare()
    issuer.intercept = lambda request: time.sleep(0.3)
    launches = [("work",), ("s-1",), ("work", "-c", other), ("s-1", "-c", other)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda words: box.mj("exec", *words, "--", "true"), launches))
    assert len(issuer.requests) == 1
    assert world.everywhere(issuer.latest(due))
    assert world.staged("s-1", "second").follows(issuer.latest(due))


@each(*RENEWED)
@pytest.mark.parametrize("status", [429, 503])
def test_busy_issuer_is_asked_again_later(world, issuer, due, status):
    issuer.intercept = lambda request: (status, {})
    assert world.renew() == ["MJ309"]
    assert world.states() == ["signed in"] * 3
    issuer.intercept = lambda request: None
    world.renew()
    assert len(issuer.requests) == 1
    assert world.renew(later=60) == []
    assert len(issuer.requests) == 2
    assert world.everywhere(issuer.latest(due))


def test_unreachable_issuer_does_not_stop_a_launch_and_is_asked_again(world, box, issuer, due):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        box.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "MJ309" in world.launch().stderr
    box.env |= issuer.environment
    assert world.renew(later=60) == []
    assert len(issuer.requests) == 1


@each(*RENEWED)
@pytest.mark.parametrize("reply", [(502, {}), (200, "<html>")], ids=["gateway", "garbled"])
def test_token_of_unknown_fate_is_never_replayed(world, issuer, due, reply):
    issuer.intercept = lambda request: reply
    assert world.renew() == ["MJ308", "MJ309"]
    assert world.renew(later=DAY) == ["MJ308"]
    assert len(issuer.requests) == 1
    assert world.states() == ["suspect"] * 3
    assert world.everywhere(due)


@pytest.mark.parametrize(
    ("form", "reply"),
    [
        *((form, (400, {"error": "invalid_grant"})) for form in RENEWED),
        (Codex, (400, {"error": {"code": "refresh_token_reused"}})),
        (Codex, (401, "")),
        (Kimi, (403, "")),
    ],
)
def test_rejection_is_reported_until_the_next_sign_in(world, issuer, due, reply):
    issuer.intercept = lambda request: reply
    assert world.renew() == ["MJ308", "MJ309"]
    world.renew(later=DAY)
    assert len(issuer.requests) == 1
    assert world.states() == ["expired"] * 3
    world.home.put(issuer.sign_in())
    assert codes(world.apply()) == []
    assert world.states() == ["signed in"] * 3


@each(*RENEWED)
@pytest.mark.parametrize(("revoked", "state"), [(False, "signed in"), (True, "expired")])
def test_renewal_finds_out_what_a_logout_in_a_session_did(world, issuer, login, revoked, state):
    world.second.log_out()
    if revoked:
        issuer.revoked.add(login.grant)
    world.renew()
    assert world.states() == [state] * 3


def test_kill_between_reply_and_write_is_reported(world, box, issuer, due):
    def spend_then_kill(request):
        reply = issuer.spend(due.refresh)
        process.kill()
        process.wait()
        return reply

    issuer.intercept = spend_then_kill
    with background(box, "exec", "work", "--", "true") as process:
        assert process.wait() == -signal.SIGKILL
    assert "a renewal was interrupted" in world.launch().stderr
    assert (len(issuer.requests), issuer.revoked) == (1, set())
    assert world.states() == ["suspect"] * 3
    assert not list(world.home.folder.glob(".*"))


def test_kill_before_the_rename_loses_nothing(world, box, issuer, due):
    dying = with_prelude("""
        import os
        rename = os.rename
        def die(old, new, **folders):
            return os._exit(9) if str(new).endswith("/auth.json") else rename(old, new, **folders)
        os.rename = die
    """)
    box.run(*dying, "exec", "work", "--", "true", status=9)
    assert world.home.holds(due)
    assert codes(world.apply()) == []
    assert world.everywhere(issuer.latest(due))


def test_interrupt_during_a_renewal_keeps_the_reply(world, box, issuer, due):
    def interrupt(request):
        process.send_signal(signal.SIGINT)
        time.sleep(0.2)

    issuer.intercept = interrupt
    with background(box, "exec", "work", "--", "true") as process:
        process.wait()
    assert len(issuer.requests) == 1
    assert world.everywhere(issuer.latest(due))


@pytest.mark.parametrize("writes", [0, 1], ids=["reserving", "recording"])
def test_nothing_is_spent_on_a_full_disk(world, issuer, due, monkeypatch, writes):
    write_all, room = safe.write_all, threading.Semaphore(writes)

    def filling(descriptor, data):
        if not room.acquire(blocking=False):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_all(descriptor, data)

    with monkeypatch.context() as patched:
        patched.setattr(safe, "write_all", filling)
        assert "MJ309" in world.renew()
    assert issuer.requests == []
    assert world.renew(later=60) == []
    assert len(issuer.requests) == 1


def test_nothing_is_spent_where_git_would_track_the_result(world, box, issuer, due):
    box.run("git", "init", world.home.folder)
    assert (world.renew(), issuer.requests) == (["MJ309"], [])


@each(Muse)
def test_reply_without_a_refresh_token_keeps_the_old_one(world, issuer, due):
    issuer.intercept = lambda request: (200, {"access_token": "made-up-access"})
    assert world.renew() == []
    expected = world.home.record(due)["providers"]["meta"] | {"access_token": "made-up-access"}
    del expected["expires_at"]
    assert world.third.read()["providers"]["meta"] == expected


@pytest.mark.parametrize("change", [{}, {"enabled": False}], ids=["enabled", "disabled"])
def test_issuer_that_the_profile_names_gets_the_token(world, issuer, due, change):
    with Provider() as own:
        variables = {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{own.url}/oauth/token"}
        world.profile |= {"environment": variables}
        world.apply()
        world.profile |= change
        world.renew()
    assert (len(own.requests), issuer.requests) == (1, [])


def test_running_session_has_its_login_renewed_again_and_again(world, box, issuer, due):
    issuer.life = 2
    with background(box, "exec", "work", "--", "sleep", "60"):
        until(lambda: issuer.latest(due).generation > 3)
    assert not issuer.revoked
    assert world.everywhere(issuer.latest(due))
