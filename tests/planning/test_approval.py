"""A yes covers the provider's URL that the plan showed, and no other."""

import os
import subprocess

import pytest

from tests.support.paths import MJ
from tests.support.provider import Provider
from tests.support.sandbox import write
from tests.support.terminal import on_terminal

_SETTINGS = """
    model_provider = "x"
    model_providers.x = {{ name = "x", base_url = "{}", env_key = "KEY" }}
    """


@pytest.fixture
def provider(box):
    """With a profile that has been applied at its /old."""
    box.env["KEY"] = "made-up-key"
    box.config('[profiles.p]\nkind = "codex"\nhome = "~/p"\n')
    with Provider() as provider:
        move_to(box, f"{provider.url}/old")
        box.apply()
        provider.requests.clear()
        yield provider


def move_to(box, url):
    write(box.home / "p/config.toml", _SETTINGS.format(url))


@pytest.mark.parametrize("saved", [False, True])
def test_url_of_a_blocked_session_was_never_shown_and_gets_no_key(box, provider, saved):
    home = box.staged("p")
    home.rename(home.with_name("moved"))
    home.write_text("not a folder")
    box.mj("plan", "--out", "plan.json", status=1)
    move_to(box, f"{provider.url}/new")
    box.mj("apply", *["--plan", "plan.json"] * saved, status=1)
    assert not provider.requests


def test_url_that_changes_while_the_question_is_open_gets_no_key(box, provider):
    move_to(box, f"{provider.url}/new")
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([MJ, "exec", "p", "--", "true"], env=box.env, **streams) as process:
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 65536)
        move_to(box, f"{provider.url}/other")
        os.write(ours, b"y\n")
    os.close(ours)
    assert process.returncode == 1
    assert "/other/models" not in [request["path"] for request in provider.requests]


@pytest.mark.parametrize("mark", ["?", "#"])
def test_url_that_only_ends_like_the_known_one_is_new(box, provider, mark):
    with Provider() as other:
        move_to(box, f"{other.url}{mark}@{provider.url.removeprefix('http://')}/old")
        box.mj("exec", "p", "--refresh", "--", "true", status=1)
        assert not other.requests


def test_session_that_moves_to_a_new_profile_sends_no_key_before_a_yes(box, provider):
    config = '[profiles.{0}]\nkind = "codex"\nhome = "~/p"\n[sessions.s]\nprofile = "{0}"\n'
    box.config(config.format("p"))
    box.apply()
    box.config(config.format("q"))
    move_to(box, f"{provider.url}/new")
    assert "MJ505" in box.mj("exec", "s", "--", "true", status=1).stderr
    box.mj("plan")
    assert not provider.requests
    on_terminal(box, "apply", typed="y\n")
    assert [request["path"] for request in provider.requests] == ["/new/models"]
    box.mj("plan", "--check")


@pytest.mark.parametrize("mark", ["?", "#", "\\"])
def test_plan_shows_no_host_that_a_url_does_not_lead_to(box, mark):
    url = f"https://other.example{mark}@known.example/v1"
    box.config(f"""
        [profiles.c]
        kind = "claude"
        environment.ANTHROPIC_BASE_URL = '{url}'
        settings.address = '{url}'
        """)
    assert "known.example" not in box.mj("plan").stdout
