"""Logins as sessions and profiles come, go and change."""

import shutil

import pytest

from tests.logins.homes import Claude, Codex, Grok, Kimi, Muse, OpenCode
from tests.logins.world import codes, each
from tests.support.issuer import DAY
from tests.support.sandbox import write


@pytest.mark.parametrize("options", [(), ("--no-apply",)])
def test_launch_starts_with_the_current_login_and_collects_afterwards(
    world, box, issuer, login, options
):
    world.home.put(second := issuer.rotate(login))
    third = write(box.root / "third", world.home.record(last := issuer.rotate(second)))
    script = f'cat "$CODEX_HOME/auth.json"; cat {third} > "$CODEX_HOME/auth.json"'
    assert second.refresh in box.mj("exec", "s-1", *options, "--", "sh", "-c", script).stdout
    assert world.everywhere(last)


@pytest.mark.parametrize(
    ("form", "variable"),
    [(Codex, "OPENAI_API_KEY"), (Claude, "ANTHROPIC_API_KEY"), (Grok, "XAI_API_KEY")],
)
def test_exported_key_does_not_outrank_a_subscription(box, login, variable):
    assert "made-up" not in box.mj("exec", "work", "--", "env", env={variable: "made-up"}).stdout


@each(Codex, Claude, Kimi, Grok, Muse)
def test_account_blocks_a_home_that_signed_in_elsewhere(world, issuer, login):
    world.profile["account"] = "WORK@*.test"
    world.apply()
    world.home.put(issuer.sign_in("other"))
    assert "MJ305" in codes(world.apply(status=1))
    assert all(copy.follows(login) for copy in world.sessions)
    assert world.logins(status=1)["work"][0]["account"] == login.email


def test_rotation_survives_the_home_being_on_a_forbidden_account(world, issuer, login):
    world.profile["account"] = login.email
    world.home.put(issuer.sign_in("other"))
    world.second.put(rotated := issuer.rotate(login))
    world.apply(status=1)
    world.home.put(login)
    world.apply()
    assert world.everywhere(rotated)


def test_forbidden_account_is_neither_adopted_nor_kept(world, issuer):
    world.profile["account"] = "work@*"
    world.apply()
    world.second.put(other := issuer.sign_in("other"))
    assert codes(world.apply()) == ["MJ306"]
    assert codes(world.mj("login", "--keep", "session", status=1)) == ["MJ305"]
    assert world.home.holds(None)
    assert world.second.holds(other)


def test_status_names_the_account_and_the_state(world, box, issuer):
    world.apply()
    assert world.states() == ["signed out"] * 3
    world.home.overwrite({"auth_mode": "apikey", "OPENAI_API_KEY": "made-up-key"})
    assert world.states() == ["API key"] * 3
    for left, state in ((-1, "expired"), (DAY, "signed in")):
        world.home.put(tokens := issuer.sign_in(left=left))
        shown = {"state": state, "account": tokens.email, "expires_at": tokens.expires}
        assert world.logins()["work"] == [shown]
    assert "work@example.test (signed in)" in box.mj("status").stdout
    world.apply()
    shutil.rmtree(world.home.folder)
    assert world.states(status=1) == ["cannot inspect"] * 3


def test_key_in_a_session_never_replaces_a_subscription(world, login):
    world.second.overwrite({"auth_mode": "apikey", "OPENAI_API_KEY": "made-up-key"})
    assert codes(world.apply()) == ["MJ306"]
    assert world.home.holds(login)


@each(Codex, Kimi, OpenCode)
@pytest.mark.parametrize("user", ["work", "other"])
def test_sessions_that_swap_profiles_return_each_login_to_its_own_home(world, issuer, login, user):
    (elsewhere := world.new_home("other")).put(other := issuer.sign_in(user))
    world.config["profiles"]["other"] = world.profile | {"home": str(elsewhere.folder)}
    world.config["sessions"] = {"a": {"profile": "work"}, "b": {"profile": "other"}}
    world.apply()
    a, b = world.staged("a"), world.staged("b")
    a.put(login := issuer.rotate(login))
    b.put(other := issuer.rotate(other))

    world.config["sessions"] = {"a": {"profile": "other"}, "b": {"profile": "work"}}
    assert codes(world.mj("plan")) == []
    assert codes(world.apply()) == []
    assert all(place.holds(login) for place in (world.home, world.first, b))
    assert all(place.holds(other) for place in (elsewhere, a))
    world.mj("plan", "--check")


def test_sign_in_is_adopted_by_the_profile_that_it_was_made_under(world, issuer):
    elsewhere = world.new_home("other")
    world.config["profiles"]["other"] = world.profile | {"home": str(elsewhere.folder)}
    world.apply()
    world.second.put(tokens := issuer.sign_in())
    world.config["sessions"]["s"]["profile"] = "other"
    world.apply()
    assert world.home.holds(tokens)
    assert elsewhere.holds(None)
    assert world.second.holds(None)


@each(Codex, Kimi, OpenCode)
def test_retiring_session_sends_its_rotation_home(world, issuer, login):
    world.third.put(rotated := issuer.rotate(login))
    world.config["sessions"]["s"]["count"] = 1
    world.apply()
    assert world.home.holds(rotated)
    assert world.third.holds(None)
    world.config["sessions"]["s"]["count"] = 2
    assert codes(world.apply()) == []
    assert world.everywhere(rotated)


@pytest.mark.parametrize("side", ["home", "session"])
def test_session_in_conflict_retires_only_once_that_is_settled(world, issuer, login, side):
    world.third.put(other := issuer.sign_in("other"))
    world.config["sessions"]["s"]["count"] = 1
    assert "MJ507" in codes(world.apply())
    assert world.mj("gc", "--yes")["deleted"] == []
    assert world.mj("login", "--keep", side, "s-2")["sessions"] == ["s-2"]
    world.apply()
    assert [row["id"] for row in world.mj("gc", "--yes")["deleted"]] == ["s-2"]
    assert world.home.holds(login if side == "home" else other)
    assert (other if side == "home" else login).refresh in world.set_aside()


def test_gc_sends_a_rotation_home_and_spares_a_conflict(world, issuer, login):
    world.second.put(rotated := issuer.rotate(login))
    world.third.put(other := issuer.sign_in("other"))
    deleted = world.mj("gc", "--all", "--yes", status=1)["deleted"]
    assert {row["id"] for row in deleted} == {"work", "s-1"}
    assert world.home.holds(rotated)
    assert world.third.holds(other)


@pytest.mark.parametrize(
    ("change", "status"),
    [({"enabled": False}, 0), ({"files": "missing"}, 1), ({"no_such_key": 1}, 1)],
    ids=["disabled", "blocked", "invalid"],
)
def test_profile_that_cannot_apply_keeps_syncing(world, issuer, login, change, status):
    world.profile |= change
    world.second.put(rotated := issuer.rotate(login))
    world.apply(status=status)
    assert world.everywhere(rotated)


def test_rotation_reaches_the_sessions_of_another_config(world, box, issuer, login):
    world.config["project"] = "second"
    world.apply()
    world.second.put(rotated := issuer.rotate(login))
    world.apply()
    assert world.everywhere(rotated)
    assert world.staged("work", "second").holds(rotated)
