"""The real sshd on a loopback port, with keys, an ssh config and a remote HOME of its own."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.live import until
from tests.support.sandbox import write

SSHD = "/usr/sbin/sshd"
# Only these are on a host's PATH, so that no agent of this machine can be found there.
TOOLS = ("sh", "env", "cat", "sleep", "touch", "true", "cp", "mv", "stty")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def signal_descendants(pid, number=signal.SIGKILL):
    for child in descendants(pid):
        with suppress(ProcessLookupError):
            os.kill(child, number)


class Network:
    """Gives the sandbox an `ssh` that knows only the hosts made here."""

    def __init__(self, box, python=None, *, quick=False):
        """`quick` does without the default key exchange, which is most of a connection's cost."""
        assert os.path.exists(SSHD), "Install openssh-server."
        self.folder, self.hosts = box.root / "ssh", []
        self.python = os.path.realpath(python or sys.executable)
        self.folder.mkdir()
        for key in ("host", "user"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]
            subprocess.run([*keygen, self.folder / key], check=True)
        self.known_hosts = write(
            self.folder / "known_hosts", f"scratch {(self.folder / 'host.pub').read_text()}"
        )
        self.config = write(
            self.folder / "config",
            f"""\
            HostName 127.0.0.1
            HostKeyAlias scratch
            UserKnownHostsFile {self.known_hosts}
            GlobalKnownHostsFile /dev/null
            UpdateHostKeys no
            IdentityFile {self.folder}/user
            IdentitiesOnly yes
            IdentityAgent none
            """,
        )
        if quick:
            write(self.config, f"{self.config.read_text()}KexAlgorithms ecdh-sha2-nistp256\n")
        # ssh finds ~/.ssh by the password file, whatever HOME is.
        self.log = self.folder / "commands"
        wrapper = f"""\
            #!/bin/sh
            echo "$*" >> {self.log}
            exec {shutil.which("ssh")} -F {self.config} "$@"
        """
        write(box.bin / "ssh", wrapper, 0o755)

    def add(self, name, home):
        self.hosts.append(host := Sshd(self, name, home))
        self.alias(name, host)
        host.start()
        return host

    def alias(self, name, host):
        with self.config.open("a") as config:
            config.write(f"Host {name}\nPort {host.port}\n")

    def close(self):
        for host in self.hosts:
            host.stop()


class Sshd:
    user = getpass.getuser()

    def __init__(self, network, name, home):
        self.name, self.home, self.port, self.process = name, home, free_port(), None
        self.bin, self.login_bin = (network.folder / name / part for part in ("bin", "login-bin"))
        for folder in (self.bin, self.login_bin):
            folder.mkdir(parents=True)
        for tool in TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        (self.bin / "python3").symlink_to(network.python)
        write(home / ".profile", f"echo Welcome\nPATH={self.login_bin}:{self.bin}\n")
        self.config = write(
            network.folder / name / "sshd_config",
            f"""\
            ListenAddress 127.0.0.1:{self.port}
            HostKey {network.folder}/host
            AuthorizedKeysFile {network.folder}/user.pub
            AuthenticationMethods publickey
            AllowUsers {self.user}
            PidFile none
            StrictModes no
            UsePAM no
            PermitUserRC no
            PrintMotd no
            PrintLastLog no
            MaxStartups 1000
            LogLevel ERROR
            Subsystem sftp internal-sftp
            SetEnv HOME={home} PATH={self.bin} SHELL=/bin/sh LANG=C.UTF-8
            """,
        )

    @property
    def tables(self):
        """A machine and a bare target on it, both under the host's name."""
        name = self.name
        target = f'[targets.{name}]\nkind = "bare"\nmachine = "{name}"\n'
        return f'{target}[machines.{name}]\nkind = "ssh"\nhost = "{name}"\n'

    def start(self):
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # Its empty chroot.
        self.process = subprocess.Popen([SSHD, "-D", "-e", "-f", self.config], env={})
        until(self._listens)

    def _listens(self):
        assert self.process.poll() is None
        return f"0100007F:{self.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()

    def signal_connections(self, number=signal.SIGKILL):
        signal_descendants(self.process.pid, number)

    def stop(self):
        if self.process:
            self.signal_connections()
            self.process.kill()
            self.process.wait()
            self.process = None
