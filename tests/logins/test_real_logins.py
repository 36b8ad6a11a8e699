"""Logins that move while the real harnesses use them."""

import json

import pytest

from tests.logins import homes
from tests.logins.app_server import conversation, refresh_in_codex
from tests.logins.world import until
from tests.support.agents import Turn
from tests.support.batch import cases

pytestmark = pytest.mark.harnesses


@pytest.fixture
def staged():
    return True


def test_rotation_by_codex_reaches_the_home_and_a_running_sibling(codex, box, issuer):
    codex.configure(custom_provider=False)
    (home := homes.Codex(codex.home)).put(login := issuer.sign_in())
    codex.declare()
    box.apply()
    box.mj("new", "sibling")
    places = [home, *(homes.Codex(box.staged(name)) for name in ("work", "sibling"))]
    with (
        conversation(box, "run", "work", "--", "app-server") as one,
        conversation(box, "run", "sibling", "--", "app-server") as two,
    ):
        first, second = refresh_in_codex(one), refresh_in_codex(two)
        # Each still has the token of its start in memory when the other has spent it.
        for refresh in (first, second, second, first, first):
            refresh()
            until(lambda: all(place.holds(issuer.latest(login)) for place in places))
    assert not issuer.revoked
    assert len(issuer.requests) >= 3
    assert not any(r["headers"].get("user-agent", "").startswith("mj/") for r in issuer.requests)
    box.mj("plan", "--check")


def test_codex_accepts_a_login_that_mj_renewed(codex, box, issuer):
    codex.configure(custom_provider=False)
    homes.Codex(codex.home).put(login := issuer.sign_in(left=600))
    codex.declare()
    with conversation(box, "run", "work", "--", "app-server") as ask:
        refresh_in_codex(ask)()
    by_mj = [r["headers"].get("user-agent", "").startswith("mj/") for r in issuer.requests]
    assert by_mj[:2] == [True, False]
    assert not issuer.revoked
    assert homes.Codex(codex.home).holds(issuer.latest(login))


@cases(
    ("left", "reply", "state"),
    due=(600, None, "signed in"),
    expired=(-600, None, "signed in"),
    busy=(600, (429, {}), "signed in"),
    rejected=(600, (400, {"error": "invalid_grant"}), "expired"),
)
def test_claude_renews_for_mj(claude, box, issuer, tunnel, left, reply, state):
    (home := homes.Claude(claude.home)).put(login := issuer.sign_in(left=left))
    home.overwrite(home.read() | {"mcpOAuth": {"tracker": {}}})
    issuer.intercept = lambda request: reply
    claude.declare()
    box.mj("exec", "work", "--", "true")
    assert (len(issuer.requests), issuer.latest(login).generation) == (1, 1 if reply else 2)
    assert home.holds(issuer.latest(login))
    assert home.read()["mcpOAuth"] == {"tracker": {}}
    assert homes.Claude(box.staged("work")).follows(issuer.latest(login))
    [shown] = box.json("status")["sessions"][0]["logins"]
    assert (shown["account"], shown["state"]) == (login.email, state)


def test_claude_takes_up_a_renewed_login_mid_conversation(claude, box, provider, issuer, tunnel):
    (home := homes.Claude(claude.home)).put(login := issuer.sign_in())
    claude.declare()
    box.apply()
    copy = homes.Claude(box.staged("work"))
    streams = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")

    with conversation(box, "run", "work", "--", "-p", *streams) as ask:

        def turn(text):
            result = ask(
                {"type": "user", "message": {"role": "user", "content": text}}, type="result"
            )
            assert not result["is_error"], result
            return Turn(claude.model_requests()[-1], result)

        def refuse_old_tokens(request):
            if not issuer.accepts(login, request["headers"]["authorization"].split()[1]):
                return 401, {"type": "error", "error": {"type": "authentication_error"}}
            return None

        provider.routes["/messages"] = refuse_old_tokens
        assert turn("mark-before").keys == [login.access]
        record = home.read()
        record["claudeAiOauth"]["expiresAt"] = int(issuer.clock() + 3600) * 1000
        home.overwrite(record)
        until(lambda: issuer.latest(login) != login and copy.follows(issuer.latest(login)))
        after = turn("mark-after")
    assert (after.keys, after.marks) == ([issuer.latest(login).access], {"before", "after"})
    assert len(issuer.requests) == 1


def test_opencode_uses_a_row_that_another_session_rotated(opencode, box, issuer):
    del box.env["MOCK_KEY"]
    login = issuer.sign_in()
    value = homes.OpenCode(box.root).record(login) | {"methodID": "oauth"}
    row = {"id": "cred_1", "integrationID": "mock", "label": "a", "active": True, "value": value}
    opencode.direct("auth", "import", "--standalone", stdin=json.dumps([row]))
    assert opencode.turn().keys == [login.access]

    box.mj("new", "sibling")
    box.mj("exec", "sibling", "--", "true")
    rotated = issuer.rotate(login)
    sibling = homes.OpenCode(box.staged("sibling"))
    sibling.overwrite(sibling.record(rotated) | {"methodID": "oauth"})
    assert opencode.turn().keys == [rotated.access]
    assert rotated.refresh in opencode.direct("auth", "export", "--standalone").stdout
