"""The command line that runs a session's process in a container, for each runtime."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mj.reconciler.host import commands
from mj.reconciler.host.supervisor import Command
from mj.reconciler.hosts import Host
from mj.reconciler.project import Project
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Rule, fault
from mj.schema.targets import Target
from mj.schema.values import lookup

# The runtimes read a file of variables line by line, into a buffer of 64 KiB.
_LINE_BYTES = 65_000
# What a runtime, the helpers that it starts or their loader would obey, outside the container.
_STEERING = re.compile(
    r"(?i)_?(containers?|podman|buildah|buildkit|docker|registry|registries|storage|oci|libcontainer"
    r"|ld|dyld|glibc|malloc|gconv|bash|xdg|dbus|systemd|python|node|perl\d?|ruby|cloudsdk)_.*"
    r"|python.*|perl\d.*|go(debug|flags)|env|ifs|shell(opts)?|ps4"
    r"|(.*_)?(home|host|url|proxy|file|sock|socket|askpass|command|conf|opts|options)|.*(path|dirs?)"
)
# Below the user's home: what a session gets only by asking, or never.
_CREDENTIALS = (".aws", ".config/gh", ".ssh")


@dataclass(frozen=True)
class Dialect:
    program: str
    options: tuple[str, ...]
    remove: tuple[str, ...]
    # The option that takes one of the image's own variables away.
    unset: str | None
    # mj's pull policies, in its words. With none of these it pulls an image that it lacks.
    pulls: Mapping[str, str]


_PULLS = {name: name for name in ("always", "missing", "never")}
# Process 1 would ignore signals, and a log would keep all that the session prints.
# Each runtime's own keys for detaching would hold back Ctrl-P, and end the session on Ctrl-Q.
_OPTIONS = ("--init", "--log-driver=none")
_DIALECTS = {
    "podman": Dialect(
        "podman",
        # By itself it copies the caller's proxy variables, and SELinux would hide the mounts.
        (*_OPTIONS, "--http-proxy=false", "--security-opt=label=disable", "--detach-keys="),
        ("rm", "--force", "--time=0"),
        "--unsetenv",
        _PULLS | {"newer": "newer"},
    ),
    "docker": Dialect(
        "docker",
        # It has to have such keys.
        (*_OPTIONS, "--detach-keys=ctrl-^,ctrl-^,ctrl-^"),
        ("rm", "--force"),
        "--env",
        _PULLS | {"newer": "always"},
    ),
    "apple-container": Dialect("container", (), ("delete", "--force"), None, {}),
}


class Runtime:
    """A target's container runtime on its host. `outside` is how a process is started there."""

    def __init__(self, host: Host, target: Target, session: str, outside: Command) -> None:
        self._host, self._target, self._session, self._outside = host, target, session, outside
        self._dialect = _DIALECTS[target.kind]
        name, search_path = self._dialect.program, outside["variables"].get("PATH", "")
        if not (program := host.call(commands.which, name, search_path, "/")):
            cause = f"`{name}` is not on PATH on the machine `{target.machine}`"
            raise fault(Rule.CANNOT_LAUNCH, cause, "Install it there, or use another target.")
        self._program = program
        self._user = self._as_the_user()

    def _as_the_user(self) -> list[str]:
        """So that what the container writes belongs to the user on the host."""
        user, group = self._host.call(commands.user_ids)
        if user and self._target.kind == "docker":
            asked = [self._program, "info", "--format={{.SecurityOptions}}"]
            if "rootless" in self._host.call(commands.printed, self._outside | {"argv": asked}):
                user = group = 0  # Its root is the user.
        mapped = ["--userns=keep-id"] if user and self._target.kind == "podman" else []
        return [*mapped, f"--user={user}:{group}"]

    @contextmanager
    def running(
        self, inside: Command, mounts: Sequence[str], streams: Sequence[str] = ()
    ) -> Iterator[Command]:
        """The command that runs `inside` in a new container, once."""
        target, dialect = self._target, self._dialect
        name = f"mj-{self._session}-{os.urandom(4).hex()}"
        pipe = f"{os.path.dirname(inside['leases'][0])}/{name}"
        # The image has no home for this user.
        variables = {"HOME": "/tmp", **inside["variables"]}
        lines, long = _handed_over(variables)
        removed = [n for n in inside["removed"] if n not in variables]
        limits = {
            "pull": dialect.pulls.get(target.pull_policy),
            "platform": target.platform,
            "cpus": target.cpus,
            "memory": target.memory,
        }
        argv = [
            *(self._program, "run", "--rm", f"--name={name}", *streams),
            *dialect.options,
            *self._user,
            *(f"--{option}={value}" for option, value in limits.items() if value),
            *(f"--volume={_mountable(path)}:{path}" for path in mounts),
            f"--workdir={inside['cwd']}",
            f"--env-file={pipe}",
            *(f"--env={variable}" for variable in long),
            *(f"{dialect.unset}={variable}" for variable in removed if dialect.unset),
            f"--entrypoint={inside['argv'][0]}",
            target.image or "",
            *inside["argv"][1:],
        ]
        own = {n: v for n, v in self._outside["variables"].items() if n not in removed}
        with self._host.hold(commands.piped, pipe, lines):
            yield self._outside | {
                "argv": argv,
                "variables": own | long,
                "removed": [*self._outside["removed"], *removed],
                "sweep": [self._program, *dialect.remove, name],
            }


def _handed_over(variables: Mapping[str, str]) -> tuple[bytes, dict[str, str]]:
    """A file of variables, and those that fit in none and go in the runtime's own environment.

    There XDG_CONFIG_HOME, for one, would have the runtime take its settings from the staged home.
    """
    lines, long = [], {}
    for name, value in variables.items():
        # A runtime takes a lone name, or one with `*`, as an order to copy variables of its own.
        if re.search(r"[\s*#]", name) or not name.isprintable():
            cause = f"a container cannot be given a variable named {name!r}"
            raise fault(Rule.CANNOT_LAUNCH, cause, "Use a name with no white space, `*` or `#`.")
        line = f"{name}={value}"
        if line.replace("\t", " ").isprintable() and len(line.encode()) < _LINE_BYTES:
            lines.append(f"{line}\n".encode())
        elif _STEERING.fullmatch(name):
            cause = f"{name} does not fit on one line, and would steer the container's runtime"
            remedy = f"Give it one line of printable text, of under {_LINE_BYTES:,} bytes."
            raise fault(Rule.CANNOT_LAUNCH, cause, remedy)
        else:
            long[name] = value
    return b"".join(lines), long


def _mountable(path: str) -> str:
    if ":" in path:
        cause = f"{path} cannot be mounted in a container, because of the `:`"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Use a folder without one.")
    return path


def shared_directory(project: Project) -> str:
    """The current one, unless it would show the container logins or secrets that are not its."""
    here, around, config = Path.cwd(), project.surroundings(), project.config
    private = [config.user_home, project.data, around.secrets.path]
    private += [config.user_home / folder for folder in _CREDENTIALS]
    # From the tables as written, so that a typo in one does not hand its login to the others.
    homes = (lookup(table, "home") for table in config.top.profiles.values())
    private += [config.expand(home) for home in homes if home and isinstance(home, str)]
    for name, profile in (config.salvaged | config.profiles).items():
        harness = harness_for(profile.kind)
        private += [config.folder / key.format(profile=name) for key in harness.keys_beside_config]
        if profile.home:  # A login may be a link to somewhere else.
            private += [config.expand(profile.home) / file for file in harness.login_files]
    shown = [p for p in private if os.path.exists(p) and p.resolve().is_relative_to(here)]
    if shown or here.is_relative_to(project.data.resolve()):
        cause = f"the container would get the current directory, and with it {[*shown, here][0]}"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Start it from a folder that holds only work.")
    return str(here)
