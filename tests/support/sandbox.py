"""A scratch machine: its own HOME, config, data dir and an otherwise empty environment."""

import atexit
import json
import socket
import subprocess
import textwrap
import threading
from pathlib import Path

from tests.support import forking
from tests.support.paths import MJ

_TIMEOUT = 120
# Bound and never listening, so every connection to it is refused.
_CLOSED = socket.socket()
_CLOSED.bind(("127.0.0.1", 0))
atexit.register(_CLOSED.close)
# With these, a made-up login cannot reach a real provider.
LOOPBACK_ONLY = {
    "HTTPS_PROXY": f"http://127.0.0.1:{_CLOSED.getsockname()[1]}",
    "NO_PROXY": "127.0.0.1,localhost",
}


def write(path, content, mode=None):
    """Write text (dedented), bytes, or a dict or list as JSON, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    if mode is not None:
        path.chmod(mode)
    return path


def _checked(done, status):
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
    return done


class Sandbox:
    # Whether `mj` may be a fork. The tests turn it on; a benchmark has to pay for start-up.
    forks = False

    def __init__(self, root):
        self.root = root.resolve()
        self.home = self.root / "home"
        self.repo = self.root / "repo"
        self.data = self.root / "data"
        self.bin = self.root / "bin"
        self.cwd = self.root / "cwd"
        for folder in (self.home, self.repo, self.bin, self.cwd, self.root / "tmp"):
            folder.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": str(self.bin),
            **forking.LOCALE,
            "MJ_CONFIG_DIR": str(self.repo),
            "MJ_DATA_DIR": str(self.data),
            **LOOPBACK_ONLY,
        }
        # Only named system tools are on PATH, so that no agent of this machine can be found.
        for tool in ("sh", "bash", "env", "git", "cat", "sleep", "touch", "true"):
            found = next(p for d in ("/usr/bin", "/bin") if (p := Path(d, tool)).exists())
            (self.bin / tool).symlink_to(found)

    def config(self, text):
        return write(self.repo / "config.toml", text)

    def run(self, *command, env=None, status=0, stdin="", cwd=None):
        """Run a program in the sandbox and check its exit status, unless `status` is None."""
        done = subprocess.run(
            [str(word) for word in command],
            env=self.env | (env or {}),
            cwd=cwd or self.cwd,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT,
        )
        return _checked(done, status)

    def mj(self, *args, env=None, status=0, stdin="", cwd=None, before=None):
        """Run mj like `run`, in a fork where that makes no difference.

        `before` is called in mj's process first, which takes a fork.
        """
        env, cwd = self.env | (env or {}), cwd or self.cwd
        # A fork server runs one command at a time.
        is_alone = threading.current_thread() is threading.main_thread()
        can_fork = is_alone and forking.can_fork(env)
        assert can_fork or not before
        if not (before or (self.forks and can_fork)):
            return self.run(MJ, *args, env=env, status=status, stdin=stdin, cwd=cwd)
        done = forking.run(args, env=env, cwd=cwd, stdin=stdin, timeout=_TIMEOUT, before=before)
        return _checked(done, status)

    def json(self, *args, **options):
        return json.loads(self.mj(*args, "--json", **options).stdout)

    def apply(self, *args, **options):
        return self.mj("apply", "--yes", *args, **options)

    def staged(self, session):
        sessions = self.json("status", status=None)["sessions"]
        return Path(next(row["home"] for row in sessions if row["id"] == session))
