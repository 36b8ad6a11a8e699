"""The sandbox of these tests with `localhost` made an SSH host, for `pytest --over-ssh`."""

import inspect
import os
import pickle
import socket
import threading
from contextlib import suppress
from functools import cached_property

from mj.reconciler.project import Project
from mj.reconciler.ssh import remote, transport  # noqa: F401 (once, and not in each forked mj)
from mj.schema import loader
from tests.support import writes
from tests.support.faults import ForkingSandbox
from tests.support.sandbox import write
from tests.targets.sshd import Network

# Runs on the host, after the source of `writes`. It stops dead when mj has, as if cut off there.
RELAY = """
import pickle, socket

def ask_the_test(name, *arguments):
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(ADDRESS)
            line.sendall(pickle.dumps((os.getpid(), name, arguments)))
            line.shutdown(socket.SHUT_WR)
            error = pickle.load(line.makefile("rb"))
        except (OSError, EOFError):
            os._exit(1)
    if error:
        raise error

step_in(ADDRESS and ask_the_test, exchange=EXCHANGE)
"""


class SshSandbox(ForkingSandbox):
    """The host's HOME lies in the data folder, so that what searches one searches both."""

    def __init__(self, root):
        super().__init__(root)
        transport._core()
        self.network = Network(self, quick=True)
        self.host = self.network.add("localhost", self.data / "host")
        self.host.login_bin.rmdir()
        self.host.login_bin.symlink_to(self.bin)
        write(self.repo / "config.local.toml", self.host.tables)

    @cached_property
    def folder(self):
        project = Project.of(loader.load(self.repo / "config.toml", self.home), self.env)
        project.prepare_data()
        return self.host.home / ".local/share/mj/.sites" / project.sites.of_target("localhost")

    def close(self):
        self.network.close()

    def step_in(self, on_write):
        super().step_in(on_write)
        address = on_write and _relay_to(on_write)
        source = inspect.getsource(writes) + RELAY
        request = pickle.dumps((exec, [(source, {"ADDRESS": address, "EXCHANGE": self.exchange})]))
        connect = transport.Link.__init__

        def connect_and_step_in(link, *arguments):
            connect(link, *arguments)
            assert link.ask(request, 60) == "[[null, null]]"

        transport.Link.__init__ = connect_and_step_in


def _relay_to(on_write):
    server = socket.socket(socket.AF_UNIX)
    server.bind("")  # Linux picks a name that is in no folder.
    server.listen()

    def serve():
        while True:
            with server.accept()[0] as line, suppress(EOFError, OSError):
                pid, name, arguments = pickle.load(line.makefile("rb"))
                if name in ("write", "fsync"):
                    arguments = os.open(f"/proc/{pid}/fd/{arguments[0]}", os.O_PATH), *arguments[1:]
                error = None
                try:
                    on_write(name, *arguments)
                except OSError as refusal:
                    error = refusal
                line.sendall(pickle.dumps(error))

    threading.Thread(target=serve, daemon=True).start()
    return server.getsockname()
