"""The real harnesses on an SSH host, and their logins there and in a container."""

import tomllib

import pytest
import tomlkit

from tests.logins import homes
from tests.logins.app_server import conversation, refresh_in_codex
from tests.support.agents import KEY, PROGRAMS, Codex, Turn, skill
from tests.support.issuer import Issuer
from tests.support.live import until
from tests.support.paths import TOOLS
from tests.support.provider import REPLY

pytestmark = pytest.mark.targets


@pytest.fixture
def declare(box, far):
    for name in PROGRAMS:
        (far.login_bin / name).symlink_to(TOOLS / name)

    def declare(profile):
        sessions = {"there": {"profile": "work", "target": "far"}}
        config = {"profiles": {"work": profile}, "sessions": sessions}
        box.config(tomlkit.dumps(config | tomllib.loads(far.tables)))
        box.mj("apply", "--yes", "there")

    return declare


@pytest.fixture(params=[("there", "declare"), ("boxed", "in_container")], ids=["host", "container"])
def away(request):
    """The name of a session, and the function that applies it with a profile."""
    session, fixture = request.param
    return session, request.getfixturevalue(fixture)


def test_codex_completes_a_turn_there(box, far, provider, declare):
    codex = Codex(box, provider, True)
    codex.files({"AGENTS.md": "mark-house", "skills/one/SKILL.md": skill("one")})
    declare(codex.profile)
    done = box.mj("run", "there", "--", *codex.prompt)
    assert REPLY in done.stdout
    turn = Turn(codex.model_requests()[-1], done)
    assert (turn.marks, turn.keys) == ({"house", "one"}, [KEY])
    assert str(far.home / ".local/share/hel/workspaces/there") in turn.text
    assert not [p for p in far.home.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]
    box.mj("plan", "--check", "there")


def test_a_login_that_codex_rotates_there_comes_home(box, provider, away):
    session, declare = away
    codex, issuer = Codex(box, provider, True), Issuer(provider)
    codex.configure(custom_provider=False)
    (home := homes.Codex(codex.home)).put(login := issuer.sign_in())
    declare(codex.profile | {"environment": issuer.environment})
    with conversation(box, "run", session, "--", "app-server") as ask:
        refresh = refresh_in_codex(ask)
        refresh()
        assert issuer.latest(login).generation == 2
        until(lambda: home.holds(issuer.latest(login)))
        refresh()
    assert (issuer.latest(login).generation, issuer.revoked) == (3, set())
    assert home.holds(issuer.latest(login))


def test_opencode_there_takes_its_logins_into_its_database(box, provider, away):
    session, declare = away
    (folder := box.home / "work/opencode").mkdir(parents=True)
    homes.OpenCode(folder).put(login := Issuer(provider).sign_in())
    quiet = {"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    declare({"kind": "opencode", "home": str(folder), "environment": quiet})
    warned = "MJ804" in box.mj("run", session, "--", "--version").stderr
    assert warned == (session == "there")
    staged = box.staged(session)
    assert homes.OpenCode(staged).holds(login)
    assert list(staged.rglob("opencode.db"))
    assert not list(staged.rglob("mjolnir-credentials.json"))
