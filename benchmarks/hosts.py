"""Rows for SSH hosts: real sshd on loopback ports, sharing this machine's cores with mj.

Run them alone with `python -m benchmarks ssh-first-apply ssh-plan ssh-200`.
"""

import getpass
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from benchmarks.result import Result
from benchmarks.scene import PROGRAMS, TOOLS, Shell, _tree, login, seed_skills
from tests.targets.sshd import Network

PYINFRA_VERSION = "3.10.0"
PYINFRA = TOOLS.parent / "pyinfra/bin/pyinfra"
# The pass that `mj watch` repeats, timed from the second on, when its connections are open.
PASSES = """
import sys, time
from mj.reconciler.apply import Terms, apply
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
import os
project = Project.open(None, os.environ)
for _ in range(int(sys.argv[1]) + 1):
    started = time.perf_counter()
    plan = apply(Survey(project), Terms("watch", unattended=True))
    assert not plan.failed and not plan.pending
    print((time.perf_counter() - started) * 1000)
"""


class Fleet(Shell):
    """One session on each of `count` hosts. Beyond `servers`, hosts share an sshd."""

    def __init__(self, root, count, files, servers):
        super().__init__(root)
        self.network = Network(SimpleNamespace(root=root, bin=root / "bin"))
        self.names = [f"h{number}" for number in range(count)]
        seed_skills(root / "profile", files)
        (root / "profile/auth.json").write_text(login(0))
        config = '[profiles.p]\nkind = "codex"\nhome = "profile"\n'
        for number, name in enumerate(self.names):
            if number < servers:
                host = self.network.add(name, root / "hosts" / name)
                (host.bin / "rsync").symlink_to(PROGRAMS["rsync"])
            else:
                self.network.alias(name, host := self.network.hosts[number % servers])
            config += host.tables.replace(host.name, name)
            config += f'timeout = 120\n[sessions.{name}]\nprofile = "p"\ntarget = "{name}"\n'
        (root / "config.toml").write_text(config)

    def check(self, pattern):
        """Stop unless every host has exactly the profile's skills in the folder that matches."""
        wanted, found = _tree(self.root / "profile/skills"), list(self.root.glob(pattern))
        if len(found) != len(self.names) or any(_tree(folder) != wanted for folder in found):
            sys.exit(f"{pattern} do not hold the profile's skills")

    def apply(self):
        run = self.run("mj apply")
        self.check("hosts/*/.local/share/mj/.sites/*/homes/*/codex/skills")
        return run

    def rsync(self, options):
        one = f"rsync {options} --delete profile/skills/ $host:{self.root}/rsync/$host/"
        (self.root / "rsync").mkdir(exist_ok=True)
        run = self.run(f"for host in {' '.join(self.names)}; do {one} & done; wait")
        self.check("rsync/*")
        return run

    def pyinfra(self):
        if not PYINFRA.exists():
            subprocess.run([sys.executable, "-m", "venv", PYINFRA.parents[1]], check=True)
            pip = [PYINFRA.with_name("pip"), "install", "--quiet", f"pyinfra=={PYINFRA_VERSION}"]
            subprocess.run(pip, check=True)
        keys = self.network.folder
        known = keys / "known_by_port"
        public = (keys / "host.pub").read_text()
        known.write_text("".join(f"[127.0.0.1]:{h.port} {public}" for h in self.network.hosts))
        shared = {"ssh_hostname": "127.0.0.1", "ssh_user": getpass.getuser()}
        shared |= {"ssh_key": f"{keys}/user", "ssh_known_hosts_file": str(known)}
        shared |= {"ssh_config_file": os.devnull, "ssh_allow_agent": False}
        shared |= {"ssh_look_for_keys": False, "ssh_strict_host_key_checking": "yes"}
        for host in self.network.hosts:
            for tool in ("find", "stat", "mkdir", "chmod", "sha1sum", "uname", "ls", "test"):
                (host.bin / tool).symlink_to(shutil.which(tool))
        hosts = [(host.name, shared | {"ssh_port": host.port}) for host in self.network.hosts]
        (self.root / "inventory.py").write_text(f"hosts = {hosts!r}\n")
        (self.root / "deploy.py").write_text(
            "from pyinfra import host\nfrom pyinfra.operations import files\n"
            f"files.sync('profile/skills', '{self.root}/pyinfra/' + host.name, delete=True)\n"
        )
        run = self.run(f"{PYINFRA} -y inventory.py deploy.py")
        self.check("pyinfra/*")
        return run


@contextmanager
def _fleet(bench, count=20, files=400):
    fleet = Fleet(Path(tempfile.mkdtemp(dir=bench.root)), count, files, min(count, 20))
    try:
        yield fleet
    finally:
        fleet.network.close()


def first_apply(bench):
    with _fleet(bench) as fleet:
        ours, theirs = fleet.apply(), ("pyinfra files.sync", fleet.pyinfra().ms)
    what = "First apply, 20 SSH hosts of 400 files"
    yield Result(what, ours.ms, peak_mb=ours.peak_mb, beside=theirs, must=1 / 10)


def plan(bench):
    with _fleet(bench) as fleet:
        fleet.apply()
        fleet.rsync("-a")
        pairs = [(fleet.run("mj plan"), fleet.rsync("-an")) for _ in range(bench.repeat)]
        command = [sys.executable, "-c", PASSES, str(bench.repeat)]
        passes = subprocess.run(command, env=fleet.env, capture_output=True, check=True).stdout
    rsync = "rsync -an --delete, side by side", median(theirs.ms for _, theirs in pairs)
    ms, peak = map(median, zip(*((ours.ms, ours.peak_mb) for ours, _ in pairs), strict=True))
    what = "Plan with nothing to do, 20 SSH hosts of 400 files"
    yield Result(what, ms, peak_mb=peak, beside=rsync, must=2.5)
    later = median(map(float, passes.split()[1:]))
    yield Result("Watch: a later pass over those hosts", later, beside=rsync, must=1)


def many(bench):
    with _fleet(bench, 200, 40) as fleet:
        applied, planned = fleet.apply(), fleet.run("mj plan")
        yield Result("First apply, 200 SSH hosts of 40 files", applied.ms, peak_mb=applied.peak_mb)
        yield Result("Plan with nothing to do, those hosts", planned.ms, peak_mb=planned.peak_mb)
        (fleet.root / "profile/AGENTS.md").write_text("Shows that the first pass is over.")
        staged = "hosts/*/.local/share/mj/.sites/*/homes/*/codex/AGENTS.md"
        command = [PROGRAMS["mj"], "watch"]
        with subprocess.Popen(command, env=fleet.env, stdout=subprocess.DEVNULL) as watch:
            try:
                while len(list(fleet.root.glob(staged))) < 200:
                    if watch.poll() is not None:
                        sys.exit("`mj watch` has ended")
                    time.sleep(1)
                time.sleep(10)
                descriptors = len(os.listdir(f"/proc/{watch.pid}/fd"))
                status = Path(f"/proc/{watch.pid}/status").read_text()
            finally:
                watch.terminate()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    yield Result("Watch: open descriptors at 200 connections", descriptors, "descriptors", peak)


ROWS = {"ssh-first-apply": first_apply, "ssh-plan": plan, "ssh-200": many}
