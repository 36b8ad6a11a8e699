"""A Python process on an SSH host, by Mitogen. No other module knows of Mitogen."""

import inspect
import logging
import pkgutil
import resource
import shlex
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import mitogen.core
import mitogen.master
import mitogen.parent

from mj.reconciler import host
from mj.reconciler.host import serve

_DESCRIPTORS_EACH = 6
_LINE_BYTES = 4000
# Mitogen's own starts Python a second time, and without the flags that keep whatever is installed
# or set on the host out of the process that handles logins. 100 is where Mitogen then reads.
_FIRST_STAGE = (
    'import os,sys,zlib;os.dup2(0,100);print("MITO000",flush=True);'
    "exec(zlib.decompress(sys.stdin.buffer.read(int(sys.argv[1]))))"
)
# Collecting garbage, and pstats for Mitogen's profiler, would be a fifth of the start there.
_BEFORE_CORE = b'import gc; gc.set_threshold(200_000); sys.modules["pstats"] = sys\n'
# There is no first stage to wait for, and the shell may have left a child that never ends.
_AFTER_CORE = """
ExternalContext._reap_first_stage = lambda _: None
ExternalContext({!r}).main()
"""
_MODULES = [f"{host.__name__}.{found.name}" for found in pkgutil.iter_modules(host.__path__)]
_starting = threading.Lock()


class _AnyText(mitogen.core.DelimitedProtocol):  # type: ignore[misc]
    """Mitogen keeps a line of any length, and waits for ever after one that is not UTF-8."""

    def on_line_received(self, line: bytes) -> Any:
        return super().on_line_received(line.decode(errors="replace").encode())

    def on_partial_line_received(self, line: bytes) -> Any:
        self._trailer = line[-_LINE_BYTES:]
        return super().on_partial_line_received(self._trailer.decode(errors="replace").encode())


class _Output(_AnyText, mitogen.parent.BootstrapProtocol):  # type: ignore[misc]
    pass


class _Errors(_AnyText, mitogen.parent.LogProtocol):  # type: ignore[misc]
    pass


class _Options(mitogen.parent.Options):  # type: ignore[misc]
    def __init__(self, ssh: Sequence[str], environ: Mapping[str, str], **options: Any) -> None:
        super().__init__(**options)
        self.ssh, self.environ = ssh, environ


@cache
def _core() -> Any:
    """Not minified, which would take longer than sending the comments does."""
    return mitogen.parent.PartialZlib(_BEFORE_CORE + inspect.getsource(mitogen.core).encode())


class _Connection(mitogen.parent.Connection):  # type: ignore[misc]
    """Mitogen's own SSH method puts its options before the user's, and so overrides them."""

    options_class, stream_protocol_class, diag_protocol_class = _Options, _Output, _Errors
    child_is_immediate_subprocess = False

    @cached_property
    def _preamble(self) -> Any:
        config = self.get_econtext_config() | {"core_src_fd": None}
        return _core().append(_AFTER_CORE.format(config).encode())

    def get_preamble(self) -> Any:
        return self._preamble

    def get_boot_command(self) -> list[str]:
        return [self.options.python_path, "-I", "-S", "-c", _FIRST_STAGE, str(len(self._preamble))]

    def _on_timer_expired(self) -> None:
        # Mitogen would end it later, when mj may be gone. ssh alone waits for a greeting for ever.
        if self.proc:
            self.proc.proc.terminate()
        super()._on_timer_expired()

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


class _Router(mitogen.master.Router):  # type: ignore[misc]
    def _async_route(self, message: Any, stream: Any = None) -> None:
        """A host may only answer. Mitogen would let it import modules, or fail others' calls."""
        if stream is None or (
            message.dst_id == mitogen.context_id
            and message.handle in self._handles_by_respondent.get(stream.conn.context, ())
        ):
            super()._async_route(message, stream)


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
    router = _Router(brokers[0])
    router.responder.whitelist_prefix("mj")
    # All that a host needs is sent unasked, so no module has to be searched for its imports.
    router.responder._finder.find_related = lambda _: ()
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
                python_path=python,
                remote_name="mj",
                connect_timeout=seconds,
            )
        except (mitogen.core.Error, OSError) as error:
            timed_out = str(error) == self._router.connection_timeout_msg
            raise (TimeoutError if timed_out else ConnectionError)(str(error)) from None
        self._router.responder.forward_modules(self._context, _MODULES)

    def ask(self, request: bytes, seconds: float) -> str:
        try:
            pending = self._context.call_async(serve.answer, mitogen.core.Blob(request))
            message = pending.get(timeout=seconds)
        except mitogen.core.TimeoutError:
            raise TimeoutError from None
        except mitogen.core.Error:
            raise ConnectionError from None
        # It is the pickle of a string. Unpickling a few forged bytes could take all the memory.
        return bytes(message.data[7:-3]).decode(errors="replace")

    def close(self) -> None:
        if stream := self._router.stream_by_id(self._context.context_id):
            self._router.disconnect_stream(stream)
            # A stalled ssh would keep its other pipe open, and never be reaped.
            with suppress(OSError):
                stream.conn.proc.proc.terminate()
