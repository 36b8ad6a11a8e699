"""Which copy of a login wins, for every harness."""

import errno
import shutil
import stat

import pytest

from mj.reconciler.logins.store import Store
from tests.logins.homes import Claude, Codex, Grok, Kimi, KimiGlobal, Muse, OpenCode
from tests.logins.world import codes, each
from tests.support.issuer import DAY
from tests.support.sandbox import write

ROTATING = (Codex, Kimi, KimiGlobal, Grok, Muse, OpenCode)
ALL = (Claude, *ROTATING)
IN_FILES = ALL[:-1]


@each(*ALL)
def test_rotation_in_the_home_reaches_every_session(world, issuer, login):
    assert world.everywhere(login)
    world.home.put(rotated := issuer.rotate(login, skew=-DAY))
    world.mj("plan", "--check", status=3)
    assert world.first.follows(login)
    world.apply()
    assert world.everywhere(rotated)
    assert codes(world.mj("plan", "--check")) == []


@each(*ROTATING)
def test_rotation_in_a_session_wins_by_descent_even_with_a_slow_clock(world, issuer, login):
    world.second.put(rotated := issuer.rotate(login, skew=-DAY))
    assert codes(world.apply("work")) == []
    assert world.everywhere(rotated)
    world.mj("plan", "--check")


@each(*ROTATING)
@pytest.mark.parametrize("place", ["home", "third"])
def test_replaced_token_never_wins_again(world, issuer, login, place):
    world.second.put(rotated := issuer.rotate(login, skew=-DAY))
    world.apply()
    getattr(world, place).put(login)
    world.apply()
    assert world.everywhere(rotated)


@each(*ROTATING)
def test_time_breaks_a_tie_and_the_loser_is_set_aside(world, issuer, login):
    world.first.put(earlier := issuer.sign_in(left=11 * DAY))
    world.second.put(later := issuer.sign_in(left=12 * DAY))
    assert codes(world.apply()) == ["MJ311"]
    assert world.everywhere(later)
    assert earlier.refresh in world.set_aside()


@each(*ALL)
def test_damaged_copies_are_repaired(world, form, login):
    for copy, content in zip(world.sessions, (form.blank, '{"tokens": {"acc', ""), strict=True):
        copy.overwrite(content)
    assert codes(world.apply()) == []
    assert world.everywhere(login)


@each(*ROTATING)
@pytest.mark.parametrize("damage", [None, '{"tokens": {"acc'], ids=["blank", "cut"])
def test_damaged_home_is_repaired_from_a_copy(world, form, login, damage):
    world.home.overwrite(damage or form.blank)
    world.apply()
    assert world.everywhere(login)


@pytest.mark.parametrize(
    ("form", "user", "workspace"),
    [(form, "other", "main") for form in ALL]
    + [(form, "work", "other") for form in (Codex, Claude, Grok, OpenCode)],
)
@pytest.mark.parametrize("side", ["home", "session"])
def test_other_account_in_a_session_is_a_conflict_until_one_is_kept(
    world, issuer, login, user, workspace, side
):
    world.second.put(other := issuer.sign_in(user, workspace, left=20 * DAY))
    assert codes(world.apply()) == ["MJ306"]
    assert world.home.holds(login)
    assert world.first.follows(login)
    assert world.second.holds(other)
    assert world.states() == ["signed in", "in conflict", "signed in"]

    assert world.mj("login", "--keep", side)["sessions"] == ["s-1"]
    kept, lost = (login, other) if side == "home" else (other, login)
    assert world.everywhere(kept)
    assert lost.refresh in world.set_aside()
    assert world.states() == ["signed in"] * 3


def test_keeping_a_session_needs_its_name_when_several_conflict(world, issuer, login):
    world.second.put(one := issuer.sign_in("one"))
    world.third.put(two := issuer.sign_in("two"))
    assert codes(world.mj("login", "--keep", "session", status=1)) == ["MJ508"]
    world.mj("login", "--keep", "session", "s-2")
    assert world.home.holds(two)
    assert world.second.holds(one)


@each(*ALL)
def test_sessions_follow_the_home_to_another_account_and_back(world, issuer, login):
    for tokens in (issuer.sign_in("other", left=5 * DAY), login):
        world.home.put(tokens)
        assert codes(world.apply()) == []
        assert world.everywhere(tokens)


@each(*ROTATING)
def test_rotation_of_an_account_that_the_home_left_is_set_aside(world, issuer, login):
    world.second.put(rotated := issuer.rotate(login))
    world.home.put(other := issuer.sign_in("other"))
    world.config["sessions"]["s"]["count"] = 3
    assert codes(world.apply()) == ["MJ311"]
    assert world.everywhere(other)
    assert world.staged("s-3").holds(other)
    assert rotated.refresh in world.set_aside()


@each(*ALL)
def test_logout_in_the_home_withdraws_every_copy(world, issuer, login):
    world.home.log_out()
    for _ in range(2):
        world.apply()
        assert all(place.holds(None) for place in (world.home, *world.sessions))
    assert world.states() == ["signed out"] * 3
    world.home.put(again := issuer.sign_in())
    assert codes(world.apply()) == []
    assert world.everywhere(again)


@each(*ROTATING)
def test_rotated_copy_does_not_undo_a_logout(world, issuer, login):
    world.second.put(issuer.rotate(login))
    world.home.log_out()
    world.apply()
    assert all(place.holds(None) for place in (world.home, *world.sessions))


@each(*ROTATING)
def test_logout_in_a_session_is_suspect_until_a_refresh_succeeds(world, issuer, login):
    world.second.log_out()
    assert codes(world.apply()) == ["MJ308"]
    assert world.everywhere(login)
    assert world.states() == ["suspect"] * 3
    world.third.put(issuer.rotate(login))
    assert codes(world.apply()) == []
    assert world.states() == ["signed in"] * 3


@each(*IN_FILES)
def test_first_sign_in_inside_a_session_is_adopted(world, issuer):
    world.apply()
    world.second.put(tokens := issuer.sign_in())
    assert codes(world.apply()) == []
    assert world.everywhere(tokens)
    assert world.logins()["work"][0]["account"] == "work@example.test"
    modes = {stat.S_IMODE(place.path.stat().st_mode) for place in (world.home, *world.sessions)}
    assert modes == {0o600}


@each(Codex, Claude)
def test_adoption_that_fails_is_tried_again(world, issuer, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    world.apply()
    world.second.put(tokens := issuer.sign_in())
    with monkeypatch.context() as patched:
        patched.setattr(Store, "write_home", full)
        for _ in range(2):
            assert codes(world.apply(status=1)) == ["MJ307"]
            assert world.second.holds(tokens)
    world.apply()
    assert world.everywhere(tokens)


def test_symlinked_login_is_written_through(world, box, issuer):
    target = write(box.root / "vault/codex.json", {})
    world.home.path.symlink_to(target)
    world.home.put(login := issuer.sign_in())
    world.apply()
    world.second.put(rotated := issuer.rotate(login))
    world.apply()
    assert world.home.path.readlink() == target
    assert world.everywhere(rotated)
    assert not world.first.path.is_symlink()


def test_link_in_a_session_is_neither_read_nor_written_through(world, box, issuer, login):
    (outside := Codex(box.root)).put(rotated := issuer.rotate(login))
    world.second.log_out()
    world.second.path.symlink_to(outside.path)
    world.apply()
    assert world.everywhere(login)
    assert outside.holds(rotated)


def test_no_login_is_written_where_git_would_track_it(world, box, issuer, login):
    box.run("git", "init", world.home.folder)
    world.second.put(rotated := issuer.rotate(login))
    assert codes(world.apply(status=1)) == ["MJ307"]
    assert world.home.holds(login)
    assert all(copy.holds(rotated) for copy in world.sessions)
    write(world.home.folder / ".gitignore", "auth.json")
    world.apply()
    assert world.everywhere(rotated)


def test_vanished_home_is_no_logout(world, login):
    shutil.rmtree(world.home.folder)
    assert "MJ201" in codes(world.apply(status=1))
    assert all(copy.holds(login) for copy in world.sessions)


def test_staged_home_deleted_by_hand_is_no_logout(world, login):
    shutil.rmtree(world.second.folder)
    assert codes(world.apply()) == []
    assert world.everywhere(login)


def test_state_holds_no_token(world, box, issuer, login):
    world.second.put(rotated := issuer.rotate(login))
    world.apply()
    holders = {
        path
        for path in box.data.rglob("*")
        for token in (login.refresh, login.access, rotated.refresh, rotated.access)
        if path.is_file() and token.encode() in path.read_bytes()
    }
    assert holders == {copy.path for copy in world.sessions}
