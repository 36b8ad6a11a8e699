"""What the tests of pinned programs share."""

import subprocess

from tests.support.paths import MJ

GROK = '[profiles.work]\nkind = "grok"\n'
CODEX = '[profiles.work]\nkind = "codex"\n'


def entries(box):
    return sorted((box.data / ".user/runtimes").glob("*"))


def start(box, *args):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    return subprocess.Popen([MJ, *args], env=box.env, cwd=box.cwd, text=True, **pipes)
