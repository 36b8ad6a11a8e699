"""What a newcomer gets wrong is answered with the step that puts it right."""

import pytest

from tests.support.sandbox import write

TWO = '[profiles.a]\nkind = "codex"\n[profiles.b]\nkind = "kimi"\n'


@pytest.fixture
def two(box):
    box.config(TWO)
    box.apply()


def test_new_without_a_profile_names_the_option(box, two):
    assert "Pass --profile with one of a, b" in box.mj("new", "a", status=1).stderr


def test_a_session_is_closed_before_gc_and_made_again_after(box, two):
    box.mj("new", "spike", "--profile", "a")
    assert "`mj close spike`" in box.mj("gc", "spike", status=1).stderr
    box.mj("close", "spike")
    assert "`mj new spike --profile" in box.mj("exec", "spike", "--", "true", status=1).stderr


def test_a_retiring_session_shows_no_fault(box, two):
    box.config(TWO.replace("profiles.b", "profiles.c"))
    (row,) = [row for row in box.mj("status").stdout.splitlines() if " retiring " in row]
    assert "cannot inspect" not in row


def test_a_blocked_profile_is_not_called_unchanged(box, two):
    box.config(TWO + "hoem = 1")
    assert "No changes" not in box.mj("plan", status=1).stdout


def test_adopt_shows_the_value_that_it_takes(box):
    write(box.home / "c/config.toml", 'model = "old"')
    box.config('[profiles.a]\nkind = "codex"\nhome = "~/c"')
    box.apply()
    write(box.staged("a") / "config.toml", 'model = "chosen"')
    assert 'profiles.a.settings.model = "chosen"' in box.mj("adopt", "a", "--yes").stdout


def test_ci_does_not_guess_how_an_unseen_home_signs_in(box):
    profile = """[profiles.a]
        kind = "codex"
        home = "~/.codex"
        environment.OPENAI_API_KEY = { from_env = "KEY" }
        """
    box.config(profile)
    box.mj("doctor", "--ci", "--strict")
    box.config(profile + 'auth = "login"')
    assert "is not passed on" in box.mj("doctor", "--ci", "--strict", status=1).stdout


def test_an_empty_git_folder_is_no_repository(box, two):
    """Codex's sandbox leaves such folders, and git passes over them."""
    (box.root / ".git").mkdir()
    box.mj("doctor", "--ci", "--strict")
