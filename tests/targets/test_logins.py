"""Logins whose copies lie on an SSH host."""

import fcntl
import signal
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from mj.reconciler.logins.sync import Logins
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from tests.logins.homes import Claude, Codex, Kimi, OpenCode
from tests.logins.world import SESSIONS, World, codes, each, until
from tests.support.acp_agent import StandIn
from tests.support.sandbox import write
from tests.targets.support import held_for

pytestmark = pytest.mark.targets


@pytest.fixture
def world(box, far, issuer, form):
    """`work` is here, and its two siblings are on the host."""
    world = World(box, form)
    world.config |= tomllib.loads(far.tables)
    world.config["sessions"]["s"]["target"] = "far"
    world.apply()
    world.sessions = [form(box.staged(name)) for name in SESSIONS]
    world.first, world.second, world.third = world.sessions
    return world


@each(Codex, Kimi)
def test_a_rotation_there_reaches_the_home_and_every_sibling(world, issuer, login):
    world.second.put(newer := issuer.rotate(login))
    world.apply()
    assert world.everywhere(newer)


@each(Codex, Claude, OpenCode)
def test_a_logout_in_the_home_withdraws_the_copies_there(world, login):
    assert world.states() == ["signed in"] * 3
    world.home.log_out()
    world.apply()
    assert all(copy.holds(None) for copy in world.sessions)


@each(Codex, Claude)
def test_another_account_there_is_a_conflict_until_it_is_settled(world, issuer, login):
    world.second.put(issuer.sign_in("other"))
    assert world.states(None)[1] == "in conflict"
    world.mj("login", "--keep", "home", "s-1")
    assert world.everywhere(login)


def test_an_unreachable_copy_is_no_logout(world, far, login):
    far.stop()
    assert codes(world.apply(status=1)) == ["MJ801"]
    assert world.states(1) == ["signed in", "cannot inspect", "cannot inspect"]
    far.start()
    assert codes(world.apply()) == []
    assert world.everywhere(login)


@each(Codex, Kimi)
def test_a_launch_here_renews_the_copies_there_too(world, issuer, due):
    world.launch()
    assert len(issuer.requests) == 1
    assert world.everywhere(issuer.latest(due))


def test_a_token_that_was_rotated_there_is_collected_and_not_spent(world, issuer, due):
    world.second.put(newer := issuer.rotate(due))
    world.launch()
    assert issuer.requests == []
    assert world.everywhere(newer)


def test_a_token_that_an_unreachable_copy_holds_is_not_spent(world, far, issuer, due):
    world.second.put(newer := issuer.rotate(due))
    far.stop()
    assert "`s-1` may have renewed it" in world.launch().stderr.replace("s-2", "s-1")
    assert issuer.requests == []
    far.start()
    world.apply()
    assert world.everywhere(newer)


def test_a_token_that_never_went_there_is_renewed_without_the_host(world, far, issuer, login):
    far.stop()
    world.home.put(other := issuer.sign_in(left=550))
    world.launch()
    assert world.home.holds(issuer.latest(other))
    assert issuer.latest(other).generation == 2


@each(Claude)
def test_a_copy_that_cannot_rotate_holds_up_no_renewal(world, far, issuer, due):
    far.stop()
    world.launch()
    assert issuer.latest(due).generation == 2


def test_a_renewal_holds_the_harness_lock_there(world, issuer, due):
    held = []

    def try_the_lock(_):
        with open(world.second.folder / "auth.lock") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                held.append(True)

    issuer.intercept = try_the_lock
    world.launch()
    assert held == [True]


def test_waiting_for_the_harness_lock_there_is_not_silence(world, issuer, login):
    world.config["machines"]["far"]["timeout"] = 2
    world.home.put(newer := issuer.rotate(login))
    with held_for(3, world.second.folder / "auth.lock"):
        assert codes(world.apply()) == []
    assert world.everywhere(newer)


def test_a_token_is_not_spent_once_its_hosts_name_leads_elsewhere(
    box, network, world, far, issuer, due
):
    world.second.put(issuer.rotate(due))
    other = network.add("other", box.root / "other")
    config = network.config.read_text()
    network.config.write_text(config.replace(f"Port {far.port}", f"Port {other.port}"))
    world.apply()
    assert "may have renewed it" in world.launch().stderr
    assert issuer.requests == []


def test_a_host_that_stalls_does_not_keep_a_rotation_from_this_machine(
    box, world, far, issuer, login
):
    world.config["machines"]["far"]["timeout"] = 100
    world.apply()
    survey = Survey(Project.open(None, box.env)).compile()
    claims = survey.claims(survey.plan())
    world.first.put(newer := issuer.rotate(login))
    far.signal_connections(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        # As the loop does on a file event.
        synced = pool.submit(Logins(survey.project).sync, claims, only=[str(world.first.path)])
        try:
            until(lambda: world.home.holds(newer), 30)
        finally:
            far.signal_connections(signal.SIGCONT)
    assert synced.result().diagnostics == []
    assert world.everywhere(newer)


def test_models_are_listed_while_the_profiles_host_is_down(box, world, far, login):
    StandIn(box, "codex-acp", home="CODEX_HOME")
    write(world.home.folder / "hooks.json", "{}")
    world.profile["settings"] = {"notify": ["reviewed"]}
    world.config["targets"]["localhost"] = world.config["targets"]["far"]
    world.apply()
    far.stop()
    reply = world.mj("models", "--profile", "work")
    assert (codes(reply), reply["profiles"][0]["model"]) == (["MJ805"], "big")

    world.profile["settings"] = {"notify": ["unreviewed"]}
    for command in ("models", "login"):
        [refusal] = world.mj(command, "--profile", "work", status=1)["diagnostics"]
        assert "would get a new hook" in str(refusal)
