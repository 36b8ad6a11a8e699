"""Seeded forgeries of a host's replies. Each must give a result or a diagnostic."""

import base64
import json
import pickle
import random
import shutil
from itertools import count

import pytest

from mj.reconciler.host import conversations, serve
from mj.reconciler.ssh import remote, replies
from tests.support.batch import fill, tree
from tests.support.live import codex_login
from tests.support.sandbox import Sandbox, write

CONFIG = """
[profiles.work]
kind = "codex"
home = "~/work"
[machines.far]
kind = "ssh"
host = "far.invalid"
[targets.far]
kind = "bare"
machine = "far"
"""
SESSION = '[sessions.there]\nprofile = "work"\ntarget = "far"\n'
TEXTS = ["", "/", "..", "../../x", "a//b", "\0x", "\ud800", "\udcff", "\x1b[2J", "\n", "x" * 5000]
NUMBERS = [0, -1, 2, 11, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)]
CONTENTS = [b"", b"\xff", b"[]", b"null", b"[" * 5000, b'{"tokens": 1}', b'"\x1b[2J" = 1']
COMMANDS = [
    *("plan", "apply --yes", "export there", "exec there -- true", "gc --yes"),
]
ROUNDS = 5


def forgeries(value):
    """Each differs from `value` in one place, and most keep its types, to pass their check."""
    if isinstance(value, dict) and serve.BYTES in value:
        yield from ({serve.BYTES: base64.b64encode(raw).decode()} for raw in CONTENTS)
    elif isinstance(value, dict):
        for key in list(value)[:5]:
            yield from (value | {key: forged} for forged in forgeries(value[key]))
        yield from (value | {text: next(iter(value.values()), "a")} for text in TEXTS)
        yield dict(list(value.items())[1:])
    elif isinstance(value, list):
        for n, item in enumerate(value[:3]):
            yield from ([*value[:n], forged, *value[n + 1 :]] for forged in forgeries(item))
        yield from (value[1:], value * 2) if value else ([text] for text in TEXTS)
    elif value is None:
        yield from ([2**31, text, text] for text in TEXTS[4:9])
    else:
        yield from {str: TEXTS, int: NUMBERS}.get(type(value), [not value])


class ForgingSandbox(Sandbox):
    """The host is mj's own process. It logs each reply, and gives the `forged` one in its turn."""

    def __init__(self, root):
        super().__init__(root)
        self.log, self.forged = root.with_name("replies"), {}

    def mj(self, *args, **options):
        log, forged = self.log, self.forged

        class Link:
            def __init__(self, *_):
                self.turns = count()

            def ask(self, request, _):
                reply, name = serve.answer(request), pickle.loads(request)[0].__name__
                with open(log, "a") as file:
                    print(name, reply, file=file)
                return forged.get(next(self.turns), reply)

            def close(self):
                pass

        return super().mj(*args, before=lambda: setattr(remote, "Link", Link), **options)


@pytest.fixture
def box(tmp_path):
    box = ForgingSandbox(tmp_path / "box")
    write(box.bin / "ssh", "#!/bin/sh", 0o755)
    box.env["SHELL"] = str(box.bin / "true")
    files = {"AGENTS.md": "a", "skills/a/SKILL.md": "a", "config.toml": 'model = "a"'}
    source = fill(box.home / "work", files | {"auth.json": codex_login(1), "sessions/a.jsonl": "a"})
    box.config(CONFIG + SESSION)
    box.apply()
    box.mj("new", "old", "--target", "far")
    fill(box.staged("old"), {"sessions/b.jsonl": "b", ".credentials.json": "{}"})
    box.mj("close", "old")
    drift = {"AGENTS.md": "drift", "config.toml": "a = 1", "skills/b/SKILL.md": "b"}
    talk = {"sessions/a.jsonl": "ab", "sessions/b.jsonl": "b", "session_index.jsonl": '{"id":"b"}'}
    fill(box.staged("there"), drift | talk)
    write(source / "AGENTS.md", "new")
    return box


@pytest.mark.parametrize("command", COMMANDS)
def test_a_forged_reply_breaks_nothing_here(box, command):
    shutil.copytree(box.root, saved := box.root.with_name("saved"), symlinks=True)
    source = {p: raw for p, raw in tree(box.home / "work").items() if not p.startswith("session")}

    def run(forged):
        box.forged = forged
        shutil.rmtree(box.root)
        shutil.copytree(saved, box.root, symlinks=True)
        done = box.mj(*command.split(), status=None)
        assert done.returncode in (0, 1)
        assert "\x1b" not in done.stdout + done.stderr
        assert tree(box.home / "work").items() >= source.items()

    box.log.unlink()
    run({})
    genuine = [line.split(" ", 1) for line in box.log.read_text().splitlines()]
    cases = [
        {turn: json.dumps(forged)}
        for turn, (name, reply) in enumerate(genuine)
        # A forged home directory would have this process write anywhere.
        if name != "greet"
        for forged in forgeries(json.loads(reply))
    ]
    for case in random.Random(command).sample(cases, ROUNDS):
        run(case)


def test_a_name_that_is_no_text_becomes_one_that_a_file_could_have():
    reply = json.dumps([[None, {"a\ud800": [1, 2], "b\udcff": [1, 2]}]])
    assert list(replies.read(reply, conversations.listing)[0]) == ["a\ufffd", "b\udcff"]
