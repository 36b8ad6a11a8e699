"""A host at the other end of an SSH connection, which is opened when it is first needed."""

import pickle
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from typing import Any, cast

from mj.reconciler.host import credentials, serve, staging
from mj.reconciler.hosts import Host, Unreachable
from mj.reconciler.programs import find_program
from mj.reconciler.ssh import replies
from mj.schema.targets import Ec2Machine, RemoteMachine, SshMachine
lazy from mj.providers.ec2 import NoInstance, find_instance
lazy from mj.reconciler.ssh.transport import Link

# A request's size is a measure of the work it asks for. Each such share gets the timeout again.
_SHARE_BYTES = 1 << 16
_MAX_SHARES = 30
# Waiting for a lock there is not the host's silence. These may wait for several in a row.
_TAKE_LOCKS = (serve.enter, staging.recover, staging.Staging.publish)
_LOCK_SECONDS = 60
_NEEDS_PYTHON = "has no Python 3.9 or newer", "Install it there, or name it in `python`."
_GARBLED = "sent a reply that makes no sense", "Check what runs as `python` there."
# What ssh or a shell prints is never passed on: the host can make it say anything.
_CAUSES = {
    "Host key verification failed": (
        "has a host key that ssh does not know, or a changed one",
        "Connect once with `{ssh}`, and check the key.",
    ),
    r"Permission denied \(|Too many authentication": (
        "refused the login",
        "Make `{ssh}` work without a prompt: load the key into ssh-agent, or set `identity_file`.",
    ),
    "Could not resolve hostname": ("has a name that does not resolve", "Correct `host`."),
    "Connection refused": ("refused the connection", "Check that `{ssh}` works."),
    r"(?m)command not found|: not found|^\S+: (line \d+: )?\S+: No such file": _NEEDS_PYTHON,
    "Unknown option: -I": _NEEDS_PYTHON,
}
_numbers = count()


class _Held:
    """Arrives on the host as the value of a context that is held there."""

    def __init__(self) -> None:
        self.number = next(_numbers)

    def __reduce__(self) -> tuple[object, ...]:
        return serve.held, (self.number,)


class SshHost(Host):
    is_local = False

    def __init__(
        self, name: str, machine: RemoteMachine, instance: str | None, environ: Mapping[str, str]
    ) -> None:
        self.name, self.machine, self._environ = name, machine, environ
        # Of an EC2 machine: the instance that holds its homes.
        self.instance = instance
        self.address = machine.host if isinstance(machine, SshMachine) else name
        # Known once it has been reached.
        self.user_home = ""
        self._link: Link | None = None
        self._failure: tuple[str, str] | None = None
        self._failed_at = 0.0
        # The far end answers in turn, and a timeout must not run while a call waits for its turn.
        self._turn = threading.RLock()

    @property
    def is_at_hand(self) -> bool:  # type: ignore[override]
        return self._link is not None

    def ssh(self, *options: str) -> list[str]:
        """The command line up to the remote command. ssh obeys the first value of an option."""
        if (program := find_program("ssh", self._environ.get("PATH", ""))) is None:
            raise self._fail("needs `ssh`, which is not on PATH", "Install OpenSSH's client.")
        machine, seconds = self.machine, max(1, round(self.machine.timeout))
        settings = f"ServerAliveInterval={seconds}", "RemoteCommand=none", "LogLevel=ERROR"
        return [
            *(program, *machine.ssh_options(), *options),
            *(f"-o{setting}" for setting in settings),
            *("--", self.address),
        ]

    def connect(self) -> None:
        # Not in turn, so that nobody waits for an attempt to reach a host that has failed.
        if self._failure:
            raise Unreachable(self.name, *self._failure)
        with self._turn:
            if self._failure:
                raise Unreachable(self.name, *self._failure)
            if not self._link:
                self._open()

    def revive(self, after: float = 0) -> None:
        if self._failure and time.monotonic() - self._failed_at >= after:
            with self._turn, suppress(Unreachable):
                if self._failure:
                    self._open()
                    self._failure = None

    def make_sure(self) -> None:
        # Only a call shows that the connection has been cut.
        with suppress(OSError):
            self.call(serve.greet)
        self.revive()

    def _open(self) -> None:
        machine = self.machine
        if isinstance(machine, Ec2Machine):
            self.address = self._look_up(machine)
        ssh = self.ssh("-T", "-a", "-x", "-oBatchMode=yes", "-oClearAllForwardings=yes")
        try:
            link = Link(ssh, machine.python, self._environ, machine.timeout)
        except (TimeoutError, ConnectionError) as lost:
            raise self._lose(lost, "could not be reached") from None
        try:
            (greeting,) = self._ask(link, serve.greet, [()], _NEEDS_PYTHON)
            if isinstance(greeting, OSError) or greeting[0] < (3, 9):
                raise self._fail(*_NEEDS_PYTHON)
            if not (greeting[1].startswith("/") and greeting[1].isprintable()):
                raise self._fail(*_GARBLED)
        except Unreachable:
            link.close()
            raise
        self.user_home, self._link = greeting[1].rstrip("/"), link

    def _look_up(self, machine: Ec2Machine) -> str:
        try:
            self.instance, address = find_instance(machine, self.instance)
        except NoInstance as failure:
            raise self._fail(*failure.args) from None
        return address

    def each[Result](
        self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[Result | OSError]:
        results: list[Result | OSError] = []
        try:
            while len(results) < len(calls):
                self.connect()
                with self._turn:
                    if self._link:
                        results += self._ask(self._link, function, calls[len(results) :], _GARBLED)
        except Unreachable as error:
            results += [error] * (len(calls) - len(results))
        return iter(results)

    def _ask(
        self,
        link: Link,
        function: Callable[..., object],
        calls: Sequence[tuple[Any, ...]],
        if_garbled: tuple[str, str],
    ) -> list[Any]:
        request = pickle.dumps((function, list(calls)), protocol=4)
        shares = min(1 + len(request) // _SHARE_BYTES, _MAX_SHARES)
        waits = _LOCK_SECONDS if function in _TAKE_LOCKS else 0
        if function is credentials.update:  # Its caller says how long.
            waits = sum(call[-1] for call in calls)
        try:
            reply = link.ask(request, self.machine.timeout * shares + waits)
            results = replies.read(reply, function)
        except (TimeoutError, ConnectionError) as lost:
            raise self._lose(lost, "lost its connection") from None
        except ValueError:
            results = []
        if not 0 < len(results) <= len(calls):
            raise self._fail(*if_garbled)
        return results

    @contextmanager
    def hold[Result, *Arguments](
        self,
        function: Callable[[*Arguments], AbstractContextManager[Result]],
        *arguments: *Arguments,
    ) -> Iterator[Result]:
        held = _Held()
        self.call(serve.enter, held.number, function, arguments)
        try:
            yield cast(Result, held)
        finally:
            # Whatever it holds goes with a connection that has failed.
            with suppress(OSError):
                self.call(serve.leave, held.number)

    def as_many[Item](self, results: list[Item], asked: Sequence[object]) -> list[Item]:
        if len(results) != len(asked):
            raise self._fail(*_GARBLED)
        return results

    def shown(self, path: str) -> str:
        return f"{self.address}:{path}"

    def _lose(self, lost: OSError, why: str) -> Unreachable:
        remedy = "Check that `{ssh}` works, then try again."
        if isinstance(lost, TimeoutError):
            why = f"did not answer within {self.machine.timeout:g} s"
            remedy = "Check that `{ssh}` works, or raise `timeout`."
        known = (cause for said, cause in _CAUSES.items() if re.search(said, str(lost)[-4000:]))
        why, remedy = next(known, (why, remedy))
        return self._fail(why, remedy.format(ssh=f"ssh {self.address}"))

    def _fail(self, why: str, remedy: str) -> Unreachable:
        self._failure, self._failed_at = (why, remedy), time.monotonic()
        link, self._link = self._link, None
        if link:
            link.close()
        return Unreachable(self.name, why, remedy)
