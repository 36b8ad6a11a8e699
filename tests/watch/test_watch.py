import json
import re
import shutil
import signal
import subprocess
import time

import pytest

from tests.support.live import codex_login, read, until
from tests.support.paths import MJ
from tests.support.sandbox import write

CONFIG = """
[profiles.work]
kind = "codex"
home = "~/work"
[profiles.other]
kind = "codex"
home = "~/other"
[sessions.batch]
profile = "work"
count = 2
"""
WORK = ["work", "batch-1", "batch-2"]
SKILL = "skills/a/SKILL.md"
NO_INOTIFY = """
def watch(*paths, **options):
    raise OSError(28, "OS file watch limit reached")
"""


class Watch:
    def __init__(self, box):
        self.box, self.process = box, None
        self.work, self.other = box.home / "work", box.home / "other"
        box.config(CONFIG)
        write(self.work / "auth.json", codex_login(0))
        for home in (self.work, self.other):
            write(home / SKILL, "first")

    def start(self, *args):
        self.out, self.err = self.box.root / "out", self.box.root / "err"
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                [MJ, "watch", *args], env=self.box.env, cwd=self.box.cwd, stdout=out, stderr=err
            )
        until(lambda: "created" in read(self.out))

    def settle(self):
        """Returns once the passes that follow the start are over, and events alone are at work."""
        for text in ("settling", "settled"):
            write(self.work / "AGENTS.md", text)
            self.reaches("AGENTS.md", text)

    def staged(self, session):
        return self.box.data / "default/homes" / session / "codex"

    def reaches(self, path, text, sessions=WORK):
        until(lambda: all(read(self.staged(name) / path) == text for name in sessions))

    def events(self, kind):
        lines = map(json.loads, read(self.out).split("\n")[:-1])
        return [line for line in lines if line["event"] == kind]

    def codes(self):
        return [line["code"] for line in self.events("diagnostic")]

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert (self.process.wait(30), read(self.err)) == (0, "")


@pytest.fixture
def watch(box, provider):
    box.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{provider.url}/oauth/token"
    watch = Watch(box)
    yield watch
    try:
        watch.stop()
    finally:
        watch.process.kill()


@pytest.fixture(params=["events", "polling"])
def polling(request, box):
    if request.param == "polling":
        box.env["PYTHONPATH"] = str(write(box.root / "broken/watchfiles.py", NO_INOTIFY).parent)
    return request.param == "polling"


def test_skills_follow_their_source(watch, polling):
    watch.start("--json")
    watch.settle()
    for path, text in [(SKILL, "other"), ("skills/b/deep/x.md", "1"), ("skills/b/deep/x.md", "2")]:
        write(watch.work / path, text)
        watch.reaches(path, text)
    shutil.rmtree(watch.work / "skills")
    watch.reaches(SKILL, None)
    for text in ("back", "and edited"):
        write(watch.work / SKILL, text)
        watch.reaches(SKILL, text)
    assert watch.codes() == (["MJ511"] if polling else [])


def test_linked_skill_reaches_every_profile_that_links_it(watch, box):
    shared = write(box.home / "shared/SKILL.md", "shared")
    (watch.other / "skills/linked").symlink_to(shared.parent)
    watch.start()
    watch.settle()
    (watch.work / "skills/linked").symlink_to(shared.parent)
    watch.reaches("skills/linked/SKILL.md", "shared")
    for text in ("edited", "again"):
        write(shared.with_name("new"), text).replace(shared)
        watch.reaches("skills/linked/SKILL.md", text, [*WORK, "other"])


def test_only_the_touched_profile_is_reconciled(watch, polling):
    watch.start()
    watch.settle()
    drifted = write(watch.staged("other") / SKILL, "drift")
    for path in (SKILL, "skills/new/SKILL.md", "skills/new/more.md"):
        write(watch.work / path, "edited")
        watch.reaches(path, "edited")
    assert read(drifted) == "drift"
    write(watch.other / "AGENTS.md", "touched")
    watch.reaches(SKILL, "first", ["other"])


def test_file_saved_in_pieces_ends_up_whole(watch):
    watch.start()
    with (watch.work / SKILL).open("wb", buffering=0) as file:
        for _ in range(20):
            file.write(b"piece ")
            time.sleep(0.02)
    watch.reaches(SKILL, "piece " * 20)


def test_half_saved_settings_never_reach_a_session(watch):
    settings = write(watch.work / "config.toml", 'model = "old"\n')
    watch.start("--json")
    write(settings, 'model = "ne')
    until(watch.codes)
    assert read(watch.staged("work") / "config.toml").startswith('model = "old"\n')
    write(settings, 'model = "new"\n')
    until(lambda: 'model = "new"' in read(watch.staged("work") / "config.toml"))
    assert watch.codes() == ["MJ102"]


@pytest.mark.parametrize("broken", ["[profiles.work", "", None], ids=["syntax", "empty", "gone"])
def test_last_good_config_stays_in_force(watch, box, broken):
    watch.start("--json")
    if broken is None:
        (box.repo / "config.toml").unlink()
    else:
        box.config(broken)
    until(lambda: "The last good config stays in force" in read(watch.out))
    write(watch.work / SKILL, "edited")
    watch.reaches(SKILL, "edited")
    box.config(CONFIG.replace("count = 2", "count = 3"))
    watch.reaches(SKILL, "edited", ["batch-3"])
    assert not any("retired" in line["message"] for line in watch.events("applied"))


def test_failing_profile_is_retried_by_itself_and_reported_once(watch, box, provider):
    box.env["KEY"] = "made-up"
    settings = f"""
        model_provider = "mock"
        model_providers.mock = {{ name = "Mock", base_url = "{provider.url}", env_key = "KEY" }}
    """
    write(watch.other / "config.toml", settings)
    provider.routes["/models"] = lambda request: (401, {})
    watch.start("--json")
    watch.settle()
    asked = len(provider.requests)
    until(lambda: len(provider.requests) > asked)
    provider.routes.clear()
    watch.reaches(SKILL, "first", ["other"])
    assert [(line["code"], line["profile"]) for line in watch.events("diagnostic")] == [
        ("MJ401", "other")
    ]


def test_rotation_reaches_the_home_and_siblings(watch, provider, polling):
    watch.start("--json")
    homes = [watch.work, *map(watch.staged, WORK)]
    for generation, home in enumerate(homes, 1):
        login = codex_login(generation)
        write(home / "auth.json", login)
        until(lambda login=login: all(read(each / "auth.json") == login for each in homes))
    assert read(watch.staged("other") / "auth.json") is None
    assert watch.events("login")
    assert not provider.requests


def test_first_sign_in_inside_a_session_goes_home(watch):
    watch.start()
    watch.settle()
    write(watch.staged("other") / "auth.json", codex_login("other"))
    until(lambda: read(watch.other / "auth.json") == codex_login("other"))


def test_session_made_meanwhile_is_kept_in_step_until_it_is_closed(watch, box):
    watch.start()
    watch.settle()
    box.mj("new", "extra", "--profile", "work")
    write(watch.staged("extra") / "auth.json", codex_login(1))
    watch.reaches("auth.json", codex_login(1))
    write(watch.work / SKILL, "edited")
    watch.reaches(SKILL, "edited", ["extra"])
    box.mj("close", "extra")
    write(watch.work / "auth.json", codex_login(2))
    watch.reaches("auth.json", codex_login(2))
    assert read(watch.staged("extra") / "auth.json") is None


def test_session_that_leaves_the_config_keeps_no_login(watch, box):
    watch.start()
    watch.settle()
    box.config(CONFIG.replace("count = 2", "count = 1"))
    until(lambda: "retired" in read(watch.out))
    watch.stop()
    assert read(watch.staged("batch-2") / "auth.json") is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_signal_stops_it_with_logins_home(watch, box, number):
    watch.start()
    write(watch.staged("work") / "auth.json", codex_login(1))
    watch.stop(number)
    assert read(watch.work / "auth.json") == codex_login(1)
    assert read(watch.out).endswith(" stopped\n")
    box.mj("plan", "--check")


def test_text_lines_say_when_who_and_what(watch, box):
    watch.start("batch")
    write(watch.work / SKILL, "edited")
    until(lambda: "updated" in read(watch.out))
    watch.stop()
    assert re.findall(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)", read(watch.out)) == [
        f"watching {box.repo}/config.toml",
        "batch-1, batch-2: created",
        f"batch-1, batch-2: updated {SKILL}",
        "stopped",
    ]


def test_json_lines_name_the_event_and_sessions(watch):
    watch.start("--json", "batch")
    watch.stop()
    lines = list(map(json.loads, read(watch.out).splitlines()))
    assert all(line["time"] and line["message"] for line in lines)
    assert [(line["event"], line.get("sessions")) for line in lines] == [
        ("started", None),
        ("applied", ["batch-1", "batch-2"]),
        ("stopped", None),
    ]
