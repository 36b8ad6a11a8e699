"""Rotations that change only some of a login's fields."""

import pytest

from tests.logins.homes import Codex, Kimi, Muse
from tests.logins.world import codes, each


def answer_with(issuer, change):
    def reply(request):
        status, tokens = issuer.spend(request["fields"]["refresh_token"])
        return status, change(tokens) if status == 200 else tokens

    issuer.intercept = reply


@pytest.mark.parametrize(
    ("form", "change"),
    [
        (Codex, lambda tokens: {"refresh_token": tokens["refresh_token"]}),
        (Kimi, lambda tokens: tokens | {"access_token": "names-no-account"}),
    ],
    ids=["only a refresh token", "no account"],
)
def test_token_that_mj_spent_is_never_sent_again(world, issuer, due, change):
    answer_with(issuer, change)
    assert "set aside" not in world.launch().stderr
    world.home.put(due)
    world.launch()
    assert (len(issuer.requests), issuer.revoked) == (1, set())
    for place in (world.home, *world.sessions):
        assert issuer.latest(due).refresh in place.path.read_text()


@each(Codex, Kimi, Muse)
def test_renewal_that_keeps_the_refresh_token(world, issuer, due):
    reply = {"access_token": (new := issuer.rotate(due)).access, "expires_in": issuer.life}
    issuer.intercept = lambda request: (200, reply)
    assert "set aside" not in world.launch().stderr
    for place in (world.home, *world.sessions):
        assert new.access in place.path.read_text()
        assert due.refresh in place.path.read_text()


@each(Codex, Kimi, Muse)
def test_rotation_with_big_or_odd_json_wins(world, issuer, login):
    odd = {"big": 10**30, "half": "\ud800", "long": "é" * 2_000_000, "": [[{}]], "small": 1e-320}
    world.second.overwrite(world.second.record(new := issuer.rotate(login)) | odd)
    assert codes(world.apply()) == []
    assert world.everywhere(new)


@each(Kimi)
def test_token_that_a_session_in_conflict_may_have_spent_is_not_sent(world, issuer, due):
    new = issuer.rotate(due)
    world.second.overwrite(world.second.record(new) | {"access_token": "names-no-account"})
    world.launch()
    assert issuer.requests == []
    assert world.states(None)[1] == "in conflict"
    world.mj("login", "--keep", "session")
    assert new.refresh in world.home.path.read_text()
    assert world.states() == ["signed in"] * 3


@each(Muse)
def test_renewal_goes_on_once_the_home_is_kept(world, issuer, due):
    record = world.second.record(issuer.sign_in())
    del record["providers"]["meta"]["refresh_token"]
    world.second.overwrite(record)
    assert "has no refresh token" in str(world.mj("status", status=None)["diagnostics"])
    world.mj("login", "--keep", "home")
    world.launch()
    assert (len(issuer.requests), world.everywhere(issuer.latest(due))) == (1, True)
