"""Steps in before each call that writes, in mj's process and on every host that it reaches."""

import inspect
import os
import pickle
import socket
import threading
from contextlib import suppress

from mj.reconciler.ssh import transport
from tests.support import writes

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

skip_flushes()
step_in(ADDRESS and ask_the_test, exchange=EXCHANGE)
"""


def step_in(on_write, *, exchange):
    writes.step_in(on_write, exchange=exchange)
    address = on_write and _relay_to(on_write)
    source = inspect.getsource(writes) + RELAY
    request = pickle.dumps((exec, [(source, {"ADDRESS": address, "EXCHANGE": exchange})]))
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
