"""Twenty sessions share one grant through expiry after expiry, and none is logged out.

The issuer, the sessions and `mj watch` read a clock that the test moves, so that days take no time.
"""

import fcntl
import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from mj.renderers.logins import claims
from tests.logins.homes import Codex, rfc3339
from tests.logins.world import background, until, with_prelude
from tests.support.issuer import DAY, Issuer
from tests.support.sandbox import write

HOUR = 3600
HTTP = build_opener(ProxyHandler({}))


class LoggedOut(Exception):
    pass


class Clock:
    def __init__(self, path):
        self.path = path
        self.set(time.time())
        self.mj = with_prelude(f"""
            import pathlib, time
            real, offset = time.time, pathlib.Path("{path}")
            time.time = lambda: real() + float(offset.read_text())
        """)

    def __call__(self):
        return time.time() + self.offset

    def set(self, moment):
        self.offset = moment - time.time()
        write(self.path.with_suffix(".new"), str(self.offset)).rename(self.path)


@dataclass
class Session:
    """Refreshes as Codex does: when due or refused, it takes its locks, reads again, and asks."""

    home: Codex
    issuer: Issuer
    skew: float

    def turn(self, refused=False):
        used = self.home.read()["tokens"]["access_token"]
        if refused or claims(used)["exp"] - self.now() < 300:
            with ExitStack() as held:
                for name in ("auth.lock", "auth.json.lock"):
                    lock = held.enter_context(open(self.home.folder / name, "a"))
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if (record := self.home.read())["tokens"]["access_token"] == used:
                    self.home.overwrite(self.refreshed(record))
        return self.home.read()["tokens"]["access_token"]

    def now(self):
        return self.issuer.clock() + self.skew

    def refreshed(self, record):
        url = self.issuer.environment["CODEX_REFRESH_TOKEN_URL_OVERRIDE"]
        body = json.dumps({"refresh_token": record["tokens"]["refresh_token"]}).encode()
        try:
            with HTTP.open(Request(url, body, {"User-Agent": "session"})) as reply:
                tokens = record["tokens"] | json.load(reply)
        except HTTPError as error:
            error.close()
            raise LoggedOut from None
        return record | {"tokens": tokens, "last_refresh": rfc3339(self.now())}


class Fleet:
    def __init__(self, world, issuer, projects, skew):
        self.world, self.issuer, self.random = world, issuer, random.Random(1)
        self.clock = issuer.clock = Clock(world.box.root / "clock")
        self.login = issuer.sign_in()
        world.home.put(self.login)
        self.configs, self.sessions = [], []
        count = 20 // len(projects) - 1
        world.config["sessions"]["s"]["count"] = count
        for project in projects:
            world.config["project"] = project
            world.declare()
            self.configs.append(world.box.repo / f"{project}.toml")
            (world.box.repo / "config.toml").rename(self.configs[-1])
            world.apply("-c", str(self.configs[-1]))
            for name in ("work", *(f"s-{n + 1}" for n in range(count))):
                off = self.random.uniform(-skew, skew)
                self.sessions.append(Session(world.staged(name, project), issuer, off))

    def all_take_a_turn(self):
        with ThreadPoolExecutor(20) as pool:
            used = list(pool.map(Session.turn, self.sessions))
        assert all(self.issuer.accepts(self.login, token) for token in used)

    def wait_for_the_sync(self):
        places = [self.world.home, *(session.home for session in self.sessions)]
        until(lambda: all(place.holds(self.issuer.latest(self.login)) for place in places))

    def mj_renews(self, expires):
        """While its request is under way the token runs out, and every session wants a new one."""
        asked, answer = threading.Event(), threading.Event()

        def hold(request):
            if not asked.is_set():
                asked.set()
                answer.wait(60)

        self.issuer.intercept = hold
        self.clock.set(expires - DAY / 2)
        os.utime(self.world.home.path)  # In place of mj's timer, which runs on the real clock.
        assert asked.wait(60)
        self.clock.set(expires + DAY / 2)
        threading.Timer(0.02, answer.set).start()
        self.all_take_a_turn()

    def one_session_is_due(self, expires):
        """The machine wakes with the token expired, and a session may get there before mj."""
        self.clock.set(expires + DAY / 2)
        self.random.choice(self.sessions).turn()
        self.wait_for_the_sync()
        self.all_take_a_turn()

    def one_session_is_refused(self, expires):
        """No time has passed, so a slow clock dates the new token before the old one."""
        self.random.choice(self.sessions).turn(refused=True)
        self.wait_for_the_sync()
        self.all_take_a_turn()


@pytest.mark.parametrize(
    ("expiries", "projects", "skew"),
    [(8, ["one"], 0), (200, ["one", "two"], 2 * HOUR)],
    ids=["plain", "two configs and skewed clocks"],
)
def test_no_session_is_logged_out(world, box, issuer, expiries, projects, skew):
    fleet = Fleet(world, issuer, projects, skew)
    rounds = [fleet.mj_renews, fleet.one_session_is_due] * 4 + [fleet.one_session_is_refused]
    rounds *= expiries // 8
    with ExitStack() as running:
        for config in fleet.configs:
            running.enter_context(background(box, "watch", "-c", config, program=fleet.clock.mj))
        for play in rounds:
            play(issuer.latest(fleet.login).expires)

    by_sessions = sum(request["headers"]["user-agent"] == "session" for request in issuer.requests)
    assert not issuer.revoked
    assert len(issuer.requests) == len(rounds)
    assert rounds.count(fleet.one_session_is_refused) <= by_sessions
    assert rounds.count(fleet.mj_renews) <= len(rounds) - by_sessions
    assert world.set_aside() == ""


def test_without_mj_the_first_expiry_ends_the_grant(world, issuer):
    fleet = Fleet(world, issuer, ["one"], 0)
    fleet.clock.set(fleet.login.expires)
    fleet.sessions[0].turn()
    with pytest.raises(LoggedOut):
        fleet.all_take_a_turn()
    assert issuer.revoked == {fleet.login.grant}
