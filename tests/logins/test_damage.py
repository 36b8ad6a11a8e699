"""A damaged login never wins over a good one, is not lost, and is not quoted."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mj.providers.oauth import NotRenewed, request_tokens
from mj.reconciler.logins.store import Store
from mj.reconciler.project import Project
from mj.schema.logins import Slot
from tests.logins.homes import Claude, Codex, Grok, Kimi, Muse, OpenCode, rfc3339, settled
from tests.logins.world import codes, each
from tests.support.mutations import capped, mutations, quick
from tests.support.sandbox import write

EXAMPLES = int(os.environ.get("MJ_FUZZ_EXAMPLES", "8"))


def without_refresh_token(record, tokens):
    return json.loads(json.dumps(record).replace(tokens.refresh, ""))


@each(Codex, Claude, Kimi, Grok, Muse, OpenCode)
def test_live_token_outlasts_any_damage_to_one_file(world, box, login, form):
    saved = box.root / "saved"
    for folder in (box.home, box.data):
        shutil.copytree(folder, saved / folder.name)

    @quick(EXAMPLES)
    @given(mutations(world.home.record(login)), st.booleans())
    def check(raw, in_home):
        for folder in (box.home, box.data):
            shutil.rmtree(folder)
            shutil.copytree(saved / folder.name, folder)
        # Claude's copies hold no refresh token, so its home has nothing to be repaired from.
        place = world.home if in_home and form is not Claude else world.second
        place.overwrite(raw.decode())
        replies = [world.apply(status=None), world.mj("status", status=None)]
        assert login.access not in json.dumps(replies)
        # Well-formed and empty is how some harnesses log out.
        if place is not world.home or world.first.path.exists():
            kept = world.home.path.read_bytes().decode(errors="replace") + world.set_aside()
            assert login.refresh in kept

    check()


@each(Kimi, Grok, Muse, OpenCode)
@pytest.mark.parametrize("where", ["home", "second"])
def test_login_that_lost_its_refresh_token_is_repaired(world, login, where):
    getattr(world, where).overwrite(without_refresh_token(world.home.record(login), login))
    assert codes(world.apply()) == []
    assert world.everywhere(login)


@each(Kimi, Grok, Muse, OpenCode)
def test_new_token_with_no_refresh_token_is_a_conflict(world, issuer, login):
    newer = issuer.rotate(login)
    world.second.overwrite(without_refresh_token(world.home.record(newer), newer))
    assert world.states(None)[1] == "in conflict"
    world.apply(status=None)
    assert world.home.holds(login)


@each(Kimi)
def test_token_that_names_no_account_does_not_replace_one_that_does(world, login):
    world.second.overwrite({"access_token": "redacted", "refresh_token": "redacted"})
    world.apply(status=None)
    assert world.home.holds(login)
    assert world.states(None)[1] == "in conflict"


@pytest.mark.parametrize("where", ["home", "second"])
def test_login_whose_refresh_token_was_edited_can_be_put_back(world, login, where):
    place = getattr(world, where)
    place.overwrite(place.path.read_text().replace(login.refresh, "redacted"))
    assert codes(world.apply()) == ["MJ311"]
    world.home.overwrite(world.set_aside())
    world.apply()
    assert world.everywhere(login)


def test_later_login_with_the_same_access_token_is_a_renewal(world, login):
    old = world.home.read()
    renewed = old | {"tokens": old["tokens"] | {"refresh_token": "the-next-one"}}
    world.home.overwrite(renewed | {"last_refresh": rfc3339(login.issued + 60)})
    assert codes(world.apply()) == []
    world.home.overwrite(old)
    world.apply()
    assert world.home.read()["tokens"] == renewed["tokens"]


@pytest.mark.parametrize("damage", [{"tokens": "gone"}, {"tokens": None, "note": 1}])
def test_remains_of_a_chatgpt_login_are_no_api_key(world, login, damage):
    world.home.overwrite(world.home.read() | damage)
    world.apply()
    assert world.everywhere(login)


def test_home_in_a_form_that_mj_cannot_use_is_set_aside(world, issuer, login):
    newer = issuer.rotate(login)
    world.home.overwrite({"auth_mode": "chatgpt", "tokens": {"refresh_token": newer.refresh}})
    assert codes(world.apply()) == ["MJ311"]
    assert newer.refresh in world.set_aside()


@each(Codex, Kimi, Muse)
def test_any_reply_that_holds_a_new_refresh_token_keeps_it(world, box, issuer, login, form):
    world.declare()
    slot = Slot(form.kind, str(world.home.folder), str(world.home.path), form.file)
    store = Store(Project.open(None, box.env), slot)
    before, newer = store.read_home().login, issuer.rotate(login)
    request = store.format.renewal(before, slot, box.env)
    tokens = {"access_token": newer.access, "id_token": newer.access}
    tokens |= {"refresh_token": newer.refresh, "expires_in": 900, "scope": "all"}

    @quick(5 * EXAMPLES)
    @given(mutations(tokens))
    def check(raw):
        issuer.intercept = lambda _: (200, raw)
        try:
            reply = request_tokens(request, ())
        except NotRenewed as failure:
            fate = failure.fate.name
        else:
            record = store.format.renewed(before, reply, newer.issued)
            after = store.held(json.dumps(record).encode(), None).login
            assert after
            assert after.refresh_token == newer.refresh or newer.refresh.encode() not in raw
            return
        assert fate == "UNKNOWN"

    check()


@each(OpenCode)
class TestDatabase:
    def test_value_that_is_not_utf8_is_repaired_and_not_quoted(self, world, login):
        broken = json.dumps(world.home.record(login)).encode() + b"\xff"
        world.second.sql("update credential set value = cast(? as text), label = x'ff'", broken)
        assert codes(world.apply()) == []
        assert world.everywhere(login)

    def test_error_of_a_trigger_is_not_quoted(self, world, issuer, login):
        refusal = f"select raise(abort, '{login.refresh}')"
        world.second.sql(f"create trigger no before insert on credential begin {refusal}; end")
        world.home.put(issuer.rotate(login))
        assert codes(world.apply(status=1)) == ["MJ307"]

    def test_view_that_never_ends_is_given_up(self, world, login, monkeypatch):
        monkeypatch.setattr("mj.reconciler.host.credentials._QUERY_SECONDS", 0.1)
        world.second.sql("select 1")
        with closing(sqlite3.connect(world.second.path)) as database:
            database.executescript("""
                alter table credential rename to real;
                create view credential as
                with recursive n(i) as (select 1 union all select i + 1 from n)
                select real.* from real, (select max(i) from n);
            """)
        assert codes(world.apply(status=1)) == ["MJ307"]

    @pytest.mark.parametrize("rows", ["[" * 5000, '[{"id": "cred_1"}]'], ids=["deep", "bare"])
    def test_damaged_file_of_waiting_rows_is_repaired(self, world, login, rows):
        settled(write(world.second.path.with_name("mjolnir-credentials.json"), rows))
        world.apply()
        assert world.everywhere(login)


@pytest.mark.parametrize("kind", ["pipe", "loop", "huge"])
def test_copy_that_is_no_ordinary_file_is_replaced(world, box, login, kind):
    (path := world.second.path).unlink()
    if kind == "pipe":
        os.mkfifo(path)
    elif kind == "loop":
        path.symlink_to(path.name)
    else:
        path.touch()
        os.truncate(path, 8 << 30)
    capped(box, "apply", "--yes")
    assert world.everywhere(login)


def test_renewal_locks_more_sessions_than_the_usual_limit_on_open_files(world, box, issuer, due):
    world.config["sessions"]["s"]["count"] = 70
    world.apply()
    assert "MJ309" not in capped(box, "exec", "work", "--", "true", files=256).stderr
    assert issuer.latest(due).generation == 2
    assert world.staged("s-70").holds(issuer.latest(due))
