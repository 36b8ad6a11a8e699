"""A Python process on an SSH host, by Mitogen. No other module knows of Mitogen."""

import logging
import pkgutil
import resource
import shlex
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import mitogen.core
import mitogen.master
import mitogen.parent

from mj.reconciler import host
from mj.reconciler.host import serve

_DESCRIPTORS_EACH = 6
# Mitogen starts Python a second time, without its flags. With them, nothing that is installed or
# set on the host gets into the process that handles logins.
_STAY_ISOLATED = "import os;os.execl=lambda *words:os.execv(words[0],[words[1],'-I','-S']);"
_starting = threading.Lock()


class _Options(mitogen.parent.Options):  # type: ignore[misc]
    def __init__(self, ssh: Sequence[str], environ: Mapping[str, str], **options: Any) -> None:
        super().__init__(**options)
        self.ssh, self.environ = ssh, environ


class _Connection(mitogen.parent.Connection):  # type: ignore[misc]
    """Mitogen's own SSH method puts its options before the user's, and so overrides them."""

    options_class = _Options
    child_is_immediate_subprocess = False

    def get_boot_command(self) -> list[str]:
        command: list[str] = super().get_boot_command()
        command[command.index("-c") + 1] = _STAY_ISOLATED + command[command.index("-c") + 1]
        return command

    def start_child(self) -> Any:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [*self.options.ssh, shlex.join(self.get_boot_command())],
            env=self.options.environ,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            # Ctrl-C in a session must not cut the connection that brings its login home.
            start_new_session=True,
        )
        return mitogen.parent.PopenProcess(process, process.stdin, process.stdout, process.stderr)


@cache
def _router() -> Any:
    # Mitogen logs arguments and results, which hold logins.
    log = logging.getLogger("mitogen")
    log.setLevel(logging.CRITICAL + 1)
    log.addHandler(logging.NullHandler())
    log.propagate = False
    # Its thread is a daemon if the one that starts it is. The hosts hang up when mj ends.
    brokers: list[Any] = []
    starter = threading.Thread(
        target=lambda: brokers.append(mitogen.master.Broker(install_watcher=False)), daemon=True
    )
    starter.start()
    starter.join()
    router = mitogen.master.Router(brokers[0])
    router.unidirectional = True
    router.responder.whitelist_prefix("mj")
    # A host has no business writing to mj's log, reading its files or routing for others.
    for handle in ("FORWARD_LOG", "GET_RESOURCE", "ADD_ROUTE", "DEL_ROUTE", "DETACHING"):
        router.del_handler(getattr(mitogen.core, handle))
    return router


def _make_room(connections: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (needed := 200 + _DESCRIPTORS_EACH * connections):
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard)
            )


class Link:
    """Raises TimeoutError, or ConnectionError with what ssh or the host's shell printed."""

    _opened = 0

    def __init__(
        self, ssh: Sequence[str], python: str, environ: Mapping[str, str], seconds: float
    ) -> None:
        with _starting:
            self._router = _router()
            Link._opened += 1
            _make_room(Link._opened)
        try:
            self._context = self._router._connect(
                _Connection,
                ssh=ssh,
                environ=environ,
                python_path=[python, "-I", "-S"],
                remote_name="mj",
                connect_timeout=seconds,
                unidirectional=True,
            )
        except (mitogen.core.Error, OSError) as error:
            timed_out = str(error) == self._router.connection_timeout_msg
            raise (TimeoutError if timed_out else ConnectionError)(str(error)) from None
        # Unasked, or each import there would be a round trip.
        names = [f"{host.__name__}.{found.name}" for found in pkgutil.iter_modules(host.__path__)]
        self._router.responder.forward_modules(self._context, names)

    def ask(self, request: bytes, seconds: float) -> object:
        try:
            pending = self._context.call_async(serve.answer, mitogen.core.Blob(request))
            message = pending.get(timeout=seconds)
        except mitogen.core.TimeoutError:
            raise TimeoutError from None
        except mitogen.core.Error:
            raise ConnectionError from None
        with suppress(Exception):  # Unpickling can raise anything.
            return message.unpickle(find_class=mitogen.core.find_deny)
        return None

    def close(self) -> None:
        if stream := self._router.stream_by_id(self._context.context_id):
            self._router.disconnect_stream(stream)
            # A stalled ssh would keep its other pipe open, and never be reaped.
            with suppress(OSError):
                stream.conn.proc.proc.terminate()
