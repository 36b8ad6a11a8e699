"""What is particular to one harness's logins."""

import hashlib
import json
import sys

import pytest

from tests.logins.homes import Claude, Kimi, OpenCode
from tests.logins.world import codes, each
from tests.support.sandbox import write

TRACKER = {"mcpOAuth": {"tracker": {"accessToken": "made-up-tracker"}}}


def test_codex_login_in_the_keyring_is_reported_with_its_remedy(world):
    write(world.home.folder / "config.toml", 'cli_auth_credentials_store = "keyring"')
    [found] = world.apply(status=1)["diagnostics"]
    assert (found["code"], found["line"]) == ("MJ310", 1)
    assert "codex login" in str(found)


@each(Kimi)
def test_kimi_login_is_found_by_the_name_in_its_config(world, issuer):
    settings = '[providers."managed:kimi-code".oauth]\nkey = "oauth/kimi-code-env-ab12"'
    write(world.home.folder / "config.toml", settings)
    for place in (world.home, *world.sessions):
        place.path = place.path.with_name("kimi-code-env-ab12.json")
    world.apply()
    world.second.put(tokens := issuer.sign_in())
    world.apply()
    assert world.everywhere(tokens)
    assert world.states() == ["signed in"] * 3


@each(Claude)
class TestClaude:
    def test_server_logins_stay_through_a_rotation_and_a_logout(self, world, issuer, login):
        world.second.overwrite(world.second.read() | TRACKER)
        world.home.put(rotated := issuer.rotate(login))
        world.apply()
        assert world.everywhere(rotated)
        assert "mcpOAuth" not in world.home.read() | world.first.read()
        world.home.log_out()
        world.apply()
        assert world.second.read() == TRACKER

    def test_sign_in_inside_a_session_goes_home_without_its_server_logins(self, world, issuer):
        world.apply()
        world.second.overwrite(TRACKER)
        world.second.put(tokens := issuer.sign_in())
        world.apply()
        assert world.everywhere(tokens)
        assert "mcpOAuth" not in world.home.read() | world.first.read()
        assert world.second.read()["mcpOAuth"] == TRACKER["mcpOAuth"]

    def test_second_sign_in_to_the_same_account_replaces_the_first(self, world, issuer, login):
        world.second.put(again := issuer.sign_in())
        assert codes(world.apply()) == ["MJ311"]
        assert world.everywhere(again)
        assert login.refresh in world.set_aside()

    def test_stripped_copy_never_replaces_the_home(self, world, login):
        world.home.overwrite(Claude.blank)
        world.apply()
        assert world.home.read() == Claude.blank

    @pytest.mark.parametrize(("side", "user"), [("home", "work"), ("session", "other")])
    def test_account_name_moves_with_the_login(self, world, issuer, login, side, user):
        write(world.home.folder / ".claude.json", world.home.state() | {"numStartups": 7})
        world.second.put(issuer.sign_in("other"))
        world.mj("login", "--keep", side)
        world.apply()
        places = (world.home, *world.sessions)
        assert {place.state()["oauthAccount"]["accountUuid"] for place in places} == {user}
        assert world.home.state()["numStartups"] == 7


@each(Claude)
class TestKeychain:
    @pytest.fixture
    def item(self, box, world, monkeypatch):
        """The file in which a stand-in for `security` keeps the item of the profile's home."""
        monkeypatch.setattr(sys, "platform", "darwin")
        script = f"""\
            #!{sys.executable} -IS
            import pathlib, shlex, sys
            items = pathlib.Path("{box.root}/keychain")
            words = shlex.split(input()) if sys.argv[1:] == ["-i"] else sys.argv
            item = items / words[words.index("-s") + 1]
            if (items / "locked").exists():
                sys.exit(36)
            if "-X" in words:
                assert "-X" not in sys.argv
                item.write_bytes(bytes.fromhex(words[-1]))
            else:
                print(item.read_text()) if item.exists() else sys.exit(44)
        """
        write(box.bin / "security", script, 0o755)
        suffix = hashlib.sha256(world.profile["home"].encode()).hexdigest()[:8]
        return box.root / f"keychain/Claude Code-credentials-{suffix}"

    def test_login_is_read_from_the_item_and_returns_to_it(self, world, issuer, item):
        write(item, world.home.record(tokens := issuer.sign_in()) | TRACKER)
        world.apply()
        assert all(copy.follows(tokens) for copy in world.sessions)
        world.second.put(again := issuer.sign_in())
        world.apply()
        assert json.loads(item.read_text()) == world.home.record(again) | TRACKER
        assert not world.home.path.exists()

    def test_only_the_default_home_gets_the_default_item(self, world, box, issuer, item):
        write(item.with_name("Claude Code-credentials"), world.home.record(issuer.sign_in()))
        assert world.states() == ["signed out"] * 3
        (box.home / ".claude").mkdir()
        (box.home / "linked").symlink_to(".claude")
        world.profile["home"] = "~/linked"
        assert world.states() == ["signed in"] * 3

    def test_locked_keychain_is_no_logout(self, world, issuer, item):
        write(item, world.home.record(tokens := issuer.sign_in()))
        world.apply()
        write(item.with_name("locked"), "")
        assert codes(world.apply(status=1)) == ["MJ307"]
        assert all(copy.follows(tokens) for copy in world.sessions)
        assert world.states(status=1) == ["cannot inspect"] * 3


@each(OpenCode)
class TestOpenCode:
    def test_each_row_moves_by_itself(self, world, issuer, login):
        OpenCode(world.home.folder, "cred_2").put(spare := issuer.sign_in("other"))
        world.apply()
        world.home.put(login := issuer.rotate(login))
        OpenCode(world.second.folder, "cred_2").put(spare := issuer.rotate(spare))
        assert codes(world.apply()) == []
        assert world.everywhere(login)
        assert all(OpenCode(p.folder, "cred_2").holds(spare) for p in (world.home, world.first))

    def test_sessions_follow_the_home_to_another_row(self, world, issuer, login):
        spare = OpenCode(world.home.folder, "cred_2")
        spare.put(issuer.sign_in("other"))
        for chosen in (spare, world.home, spare):
            chosen.select()
            world.apply()
            assert world.second.selected() == chosen.row

    def test_row_that_a_session_added_stays_selected(self, world, issuer, login):
        own = OpenCode(world.second.folder, "cred_own")
        own.put(other := issuer.sign_in("other"))
        own.select()
        world.home.put(rotated := issuer.rotate(login))
        world.apply()
        assert world.everywhere(rotated)
        assert own.selected() == "cred_own"
        world.mj("plan", "--check")
        world.mj("gc", "--all", "--yes")
        assert other.refresh in world.set_aside()

    @pytest.fixture
    def legacy(self, world, issuer):
        tokens = issuer.sign_in()
        entry = {"type": "oauth", "access": tokens.access, "refresh": tokens.refresh}
        entry |= {"expires": tokens.expires * 1000, "accountId": tokens.workspace}
        entries = {"openai": entry, "mock": {"type": "api", "key": "made-up-key"}}
        path = write(world.home.path.with_name("auth.json"), entries)
        world.apply()
        return path, tokens, OpenCode(world.second.folder, f"cred_mjolnir_{b'openai'.hex()}")

    def test_legacy_file_is_carried_and_takes_a_rotation(self, world, issuer, legacy):
        path, tokens, copy = legacy
        assert copy.holds(tokens)
        [(key,)] = copy.sql("select value from credential where integration_id = 'mock'")
        assert json.loads(key) == {"type": "key", "key": "made-up-key"}
        expected = json.loads(path.read_text())
        copy.put(new := issuer.rotate(tokens))
        world.apply()
        expected["openai"] |= {"access": new.access, "refresh": new.refresh}
        expected["openai"]["expires"] = new.expires * 1000
        assert json.loads(path.read_text()) == expected
        world.mj("plan", "--check")

    def test_damaged_legacy_file_is_no_logout(self, world, legacy):
        path, tokens, copy = legacy
        path.write_text('{"openai": {"ty')
        world.apply(status=1)
        assert copy.holds(tokens)
        assert path.read_text() == '{"openai": {"ty'
