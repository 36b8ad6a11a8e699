"""Runs mj in a fork of `fork_server`, which saves starting Python and importing mj each time."""

import atexit
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

import cloudpickle

from tests.support.paths import MJ, ROOT

LOCALE = {"LANG": "C.UTF-8"}
_SERVER = (sys.executable, "-Pm", "tests.support.fork_server")
# Forks share their server's hash seed. Two servers take turns, so that a result which depends on
# the order of a set differs from one command to the next, as it would for a user.
_HASH_SEEDS = (1, 2)
_servers = deque()
# These have imported mcp too, which would make every other fork slower.
_idle_mcp_servers = []


def can_fork(environment):
    """False if it has settings that Python reads only as it starts."""
    prefixes = ("PYTHON", "LANG", "LC_")
    return {name: text for name, text in environment.items() if name.startswith(prefixes)} == LOCALE


def run(args, *, env, cwd, stdin, timeout, before=None):
    """Like `subprocess.run` of mj. `before` is called first in its process, as a copy."""
    if not _servers:
        _servers.extend(map(_Server, _HASH_SEEDS))
    _servers.rotate()
    argv = [MJ, *map(str, args)]
    job = cloudpickle.dumps((argv, env, cwd, before))
    status, stdout, stderr = _servers[0].run(job, stdin.encode(), timeout)
    return subprocess.CompletedProcess(argv, status, _as_text(stdout), _as_text(stderr))


@contextmanager
def serve_mcp(args, *, env, cwd):
    """Yields the input and the output of a command that serves MCP, and kills it afterwards."""
    server = _idle_mcp_servers.pop() if _idle_mcp_servers else _Server(1, "mcp.server.mcpserver")
    try:
        with server.start(cloudpickle.dumps(([MJ, *args], env, cwd, None))) as pipes:
            yield pipes
    finally:
        _idle_mcp_servers.append(server)


@atexit.register
def _close_servers():
    for server in (*_servers, *_idle_mcp_servers):
        server.close()


def _as_text(raw):
    """As `text=True` reads it."""
    return raw.decode().replace("\r\n", "\n").replace("\r", "\n")


class _Server:
    def __init__(self, hash_seed, *modules):
        """`modules` are imported beside the usual ones."""
        self._channel, theirs = socket.socketpair()
        self._connection = Connection(os.dup(self._channel.fileno()))
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-Pm",
                    "tests.support.fork_server",
                    str(theirs.fileno()),
                    *modules,
                ],
                env=LOCALE
                | {"HOME": os.devnull, "PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": str(ROOT)},
                pass_fds=[theirs.fileno()],
                # Pipes, like those that a child's streams will be.
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )

    def run(self, job, stdin, timeout):
        (their_in, our_in), (our_out, their_out), (our_err, their_err) = (os.pipe() for _ in "ioe")
        with (
            open(our_in, "wb", buffering=0) as input_pipe,
            open(our_out, "rb", buffering=0) as output_pipe,
            open(our_err, "rb", buffering=0) as error_pipe,
        ):
            child = self._fork(job, (their_in, their_out, their_err))
            try:
                deadline = time.monotonic() + timeout
                output = _communicate(input_pipe, stdin, (output_pipe, error_pipe), deadline)
                if not self._connection.poll(deadline - time.monotonic()):
                    raise TimeoutError("mj closed its output, and did not end")
            except BaseException:
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                raise
            finally:
                status = self._connection.recv()
        return status, *output

    @contextmanager
    def start(self, job):
        (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
        with open(our_in, "w") as input_pipe, open(our_out) as output_pipe:
            child = self._fork(job, (their_in, their_out, os.dup(2)))
            try:
                yield input_pipe, output_pipe
            finally:
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                self._connection.recv()

    def _fork(self, job, streams):
        try:
            socket.send_fds(self._channel, [b"."], streams)
            self._connection.send_bytes(job)
            return self._connection.recv()
        except ConnectionError, EOFError:
            said = self._process.stderr.read().decode()
            raise RuntimeError(f"the fork server has ended:\n{said}") from None
        finally:
            for stream in streams:
                os.close(stream)

    def close(self):
        with self._process:
            self._connection.close()
            self._channel.close()


def _communicate(input_pipe, data, output_pipes, deadline):
    """Write `data`, and read each output to its end."""
    received = {pipe: bytearray() for pipe in output_pipes}
    os.set_blocking(input_pipe.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(input_pipe, selectors.EVENT_WRITE)
        for pipe in output_pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise TimeoutError(f"mj did not end. It wrote {[*received.values()]}")
            for key, _ in selector.select(deadline - time.monotonic()):
                if (pipe := key.fileobj) is input_pipe:
                    try:
                        data = remains = data[pipe.write(data) :]
                    except BrokenPipeError:
                        remains = b""
                else:
                    received[pipe] += (remains := pipe.read(1 << 16))
                if not remains:
                    selector.unregister(pipe)
                    pipe.close()
    return received.values()
