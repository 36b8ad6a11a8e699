"""A process that has imported all of mj, and forks to run each command line that it is sent.

pytest's own process cannot fork safely, since it has threads. This one has none.
"""

import atexit
import gc
import io
import os
import pickle
import pkgutil
import socket
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from multiprocessing.connection import Connection

import mj
from mj.cli.main import build_app, main
from mj.reconciler.ssh import transport
from mj.schema.validation import Model
from tests.support import writes
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples/solo"
# mj imports these lazily.
LIBRARIES = ("ctypes", "dotenv", "pyjson5", "rich.console", "httpcore", "httpx")
# The mcp and boto3 that these load would make every fork slower.
SELDOM_USED = (
    *("mj.__main__", "mj.providers.aws", "mj.providers.ec2", "mj.providers.sts"),
    *("mj.workflows.seats.server", "mj.workflows.seats.memory."),
)


def preload(more):
    modules = [found.name for found in pkgutil.walk_packages(mj.__path__, "mj.")]
    for name in (*LIBRARIES, *modules):
        if not name.startswith(SELDOM_USED):
            import_module(name)
    for name in more:
        import_module(name)
    transport._core()
    models = [Model]
    for model in models:
        model.model_rebuild()
        models += model.__subclasses__()


def rehearse():
    """Fill the caches of compiled patterns and of types, which each fork would fill again."""
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        os.environ["HOME"] = scratch
        for command in (["apply", "--yes"], ["status"]):
            build_app([command[0]])([*command, "-c", str(EXAMPLE)], standalone_mode=False)


def serve(channel):
    """Returns only in a child, with its job. Answers each job with a pid, and then a status."""
    connection = Connection(os.dup(channel.fileno()))
    while streams := socket.recv_fds(channel, 1, 3)[1]:
        job = connection.recv_bytes()
        if not (child := os.fork()):
            connection.close()
            channel.close()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            return job
        for stream in streams:
            os.close(stream)
        connection.send(child)
        connection.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def run(job):
    """Become the process that the job describes, and run mj's own entry point in it."""
    sys.argv, environment, cwd, before = pickle.loads(job)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    time.tzset()
    tempfile.tempdir = None
    if before:
        before()
    status = 1

    @atexit.register
    def leave():
        """Runs after mj's threads and exit handlers, and spares tearing down every module."""
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    try:
        main()
    except SystemExit as stop:
        status = stop.code or 0


if __name__ == "__main__":
    warnings.simplefilter("error", DeprecationWarning)
    warnings.filterwarnings("ignore", "os.path.commonprefix", module="mitogen")
    writes.skip_flushes()
    preload(sys.argv[2:])
    rehearse()
    gc.freeze()
    run(serve(socket.socket(fileno=int(sys.argv[1]))))
