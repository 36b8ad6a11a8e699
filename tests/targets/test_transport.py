"""Hosts that break the rules of the connection itself. A shell stands in for ssh."""

import sys
from pathlib import Path

import pytest

from tests.logins.world import with_prelude
from tests.support.live import until
from tests.support.sandbox import write
from tests.targets.support import PROFILE, session

pytestmark = pytest.mark.targets

FAR = '[targets.far]\nkind = "bare"\nmachine = "far"\n'
FAR += f'[machines.far]\nkind = "ssh"\nhost = "far.invalid"\npython = "{sys.executable}"\n'
CAPPED = """
import pickle, resource
from mj.reconciler.ssh.transport import Link
resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)
connect = Link.__init__
def connect_and_run(link, *arguments):
    connect(link, *arguments)
    link.ask(pickle.dumps((exec, [({code!r}, {{}})])), 20)
Link.__init__ = connect_and_run
"""


def plan(box, before="", code="", here="", **options):
    """The host's shell runs `before`, its Python `code`, and mj `here`."""
    write(box.bin / "ssh", f'#!/bin/sh\n{before}\nfor last; do :; done\neval "exec $last"', 0o755)
    box.config(PROFILE + session("there", "far") + FAR)
    prelude = CAPPED.format(code=f"import mitogen.core as core\n{code}")
    return box.run(*with_prelude(prelude + here), "plan", **options)


def test_a_complaint_that_is_not_utf8_still_names_the_cause(box, source):
    said = plan(box, r"printf 'caf\351\nConnection refused\n\351' >&2; exit 255", status=1)
    assert "refused the connection" in said.stderr


def test_an_endless_line_before_the_start_is_not_kept(box, source):
    flood = f"{sys.executable} -c \"[print('x' * 10**6, end='') for _ in range(200)]\""
    assert "there" in plan(box, f"{flood} >&2; {flood}").stdout


def test_a_child_that_the_hosts_shell_left_is_not_waited_for(box, source):
    plan(box, "(while kill -0 $$; do sleep 0.1; done) </dev/null >/dev/null 2>&1 &")


def test_an_ssh_that_never_connects_does_not_outlive_mj(box, source):
    write(box.repo / "config.local.toml", "machines.far.timeout = 1")
    said = plan(box, "echo $$ > pid; exec sleep 600", status=1)
    assert "did not answer within 1 s" in said.stderr
    until(lambda: not Path("/proc", (box.cwd / "pid").read_text().strip(), "cwd").exists())


def test_a_reply_is_never_unpickled(box, source):
    # It would have 4 GB set aside for the unpickler's own notes.
    bomb = r"core.Message.pickled = lambda _: core.Message(data=b'Nr\0\0\0\x10.')"
    spy = "import mitogen.core, os; mitogen.core.Unpickler = lambda *_: os._exit(9)"
    assert "MJ801" in plan(box, code=bomb, here=spy, status=1).stderr


@pytest.mark.parametrize("handle", ["GET_MODULE", "ALLOCATE_ID", "FORWARD_LOG"])
def test_a_host_can_ask_for_nothing(box, source, handle):
    asking = f"""if True:
        import sys
        context = sys.modules["mj"].__spec__.loader._context
        context.send(core.Message(data=b"mj.cli.main", handle=core.{handle}))
        open("asked", "w").close()
    """
    spy = """if True:
        import mitogen.core, os
        invoke = mitogen.core.Router._invoke
        mitogen.core.Router._invoke = lambda router, message, stream: (
            invoke(router, message, stream) if message.handle >= 1000 else os._exit(9)
        )
    """
    plan(box, code=asking, here=spy)
    assert (box.cwd / "asked").exists()
