"""Random histories of edits, rotations, crashes and applies, checked against a plain model."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import tomlkit
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.promises import homes
from tests.promises.homes import generation, login, stamps, tree
from tests.support.faults import FAULTS, failing
from tests.support.sandbox import write

SECRET = "canary7Zq"
PATHS = st.sampled_from(["AGENTS.md", "skills/a/SKILL.md", "skills/a/run", "skills/b/SKILL.md"])
KEYS = st.sampled_from(["first", "second"])
SESSIONS = st.sampled_from(["work", "extra"])


def staged_files(home):
    return {p: text for p, text in tree(home).items() if p.startswith(("AGENTS.md", "skills/"))}


def skills(files):
    return {path: text for path, text in files.items() if path.startswith("skills/")}


SETTINGS = settings(
    max_examples=10,
    stateful_step_count=30,
    deadline=None,
    database=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)


class Machine(RuleBasedStateMachine):
    def __init__(self, sandbox):
        super().__init__()
        self.box = sandbox(Path(tempfile.mkdtemp()))
        self.box.env["PLANTED_KEY"] = SECRET
        self.serial = count(1)
        self.files = {"AGENTS.md": "first", "skills/a/SKILL.md": "first"}
        self.keys, self.declared, self.newest = {"first": 0}, ["work", "extra"], 0
        # What harnesses wrote: texts that must stay somewhere, and what must stay in its place.
        self.by_hand, self.trusted, self.talk = set(), {}, []
        self.source, _ = homes.profile(self.box, "codex", self.files | {"auth.json": login(0)})
        self.generations = {}
        self.write_config()
        self.apply()

    def teardown(self):
        self.box.close()
        shutil.rmtree(self.box.root)

    def home(self, session):
        return self.box.folder / "homes" / session / "codex"

    def write_config(self):
        profile = {"kind": "codex", "home": "~/work", "settings": self.keys}
        profile["environment"] = {"PLAIN": {"from_env": "PLANTED_KEY"}}
        sessions = {name: {"profile": "work"} for name in self.declared[1:]}
        self.box.config(tomlkit.dumps({"profiles": {"work": profile}, "sessions": sessions}))

    def mj(self, *args, **options):
        done = self.box.mj(*args, **options)
        assert SECRET not in done.stdout + done.stderr
        return done

    @rule(key=KEYS, keep=st.booleans(), extra=st.sampled_from([True, True, False]))
    def edit_config(self, key, keep, extra):
        self.keys.pop(key, None)
        self.keys |= {key: next(self.serial)} if keep else {}
        self.declared = ["work", "extra"][: 1 + extra]
        self.write_config()

    @rule(path=PATHS, keep=st.booleans())
    def edit_source(self, path, keep):
        self.files.pop(path, None)
        (self.source / path).unlink(missing_ok=True)
        if keep:
            self.files[path] = f"source {next(self.serial)}"
            write(self.source / path, self.files[path])

    @rule(session=SESSIONS, path=PATHS.filter(lambda path: path != "AGENTS.md"))
    def harness_writes_a_skill(self, session, path):
        self.by_hand.discard(staged_files(self.home(session)).get(path))
        self.by_hand.add(text := f"by hand {next(self.serial)}")
        write(self.home(session) / path, text)

    @rule(session=SESSIONS)
    def harness_trusts_a_project_and_talks(self, session):
        path, number = self.home(session) / "config.toml", next(self.serial)
        self.trusted.setdefault(session, {})[f"/src/{number}"] = {"trust_level": "trusted"}
        write(path, tomlkit.dumps(homes.settings(path) | {"projects": self.trusted[session]}))
        self.talk.append(write(self.home(session) / f"sessions/{number}.jsonl", "talk"))

    @rule(session=st.sampled_from(["work", "extra", None]))
    def rotate(self, session):
        home = self.home(session) if session else self.source
        # The issuer takes only the newest refresh token.
        if (home / "auth.json").exists() and generation(home) == self.newest:
            self.newest += 1
            write(home / "auth.json", login(self.newest))

    @rule(step=st.sampled_from(range(80)), fault=st.sampled_from(FAULTS))
    def crash(self, step, fault):
        before = {name: staged_files(self.home(name)) for name in self.declared}
        self.mj("apply", "-y", status=None, on_write=failing(step, fault, self.box.cwd / "reached"))
        shutil.rmtree(self.box.cwd / "reached", ignore_errors=True)
        for name, old in before.items():
            now = staged_files(self.home(name))
            assert skills(now) in (skills(old), skills(self.files))
            assert now.get("AGENTS.md") in (old.get("AGENTS.md"), self.files.get("AGENTS.md"))

    @rule()
    def apply(self):
        self.mj("apply", "--yes")
        for name in self.declared:
            trust = {"projects": self.trusted[name]} if name in self.trusted else {}
            wanted = (
                self.keys
                | trust
                | {"features": {"shell_snapshot": False, "daemon_auto_start": False}}
            )
            assert homes.settings(self.home(name) / "config.toml") == wanted
            assert staged_files(self.home(name)) == self.files
            assert generation(self.home(name)) == generation(self.source) == self.newest
        assert not [*self.box.data.rglob("build"), *self.box.root.rglob("*.mj-new")]
        before = stamps(self.box.data)
        assert "No changes" in self.mj("apply", "--yes").stdout
        assert stamps(self.box.data) == before

    @precondition(lambda self: self.files)
    @rule(stale=st.booleans())
    def apply_a_saved_plan(self, stale):
        self.mj("plan", "--out", "plan.json")
        self.rotate("work")
        if stale:
            self.edit_source(min(self.files), keep=True)
        before = stamps(self.box.folder / "homes")
        self.mj("apply", "--plan", "plan.json", status=int(stale))
        if stale:
            assert stamps(self.box.folder / "homes") == before
        else:
            assert staged_files(self.home("work")) == self.files

    @invariant()
    def nothing_is_lost_or_leaked(self):
        kept = tree(self.box.data) | tree(self.box.cwd)
        assert self.by_hand <= set(kept.values())
        assert all(path.read_text() == "talk" for path in self.talk)
        assert SECRET not in str(kept)

    @invariant()
    def sources_are_only_read(self):
        assert {p: t for p, t in tree(self.source).items() if "auth." not in p} == self.files

    @invariant()
    def logins_only_move_forward(self):
        places = (self.source, self.home("work"), self.home("extra"))
        now = {home: generation(home) for home in places if (home / "auth.json").exists()}
        assert max(now.values()) == self.newest
        assert all(held >= self.generations.get(home, 0) for home, held in now.items())
        self.generations |= now


def test_promises_hold_in_any_history(sandbox):
    run_state_machine_as_test(seed(1)(lambda: Machine(sandbox)), settings=SETTINGS)
