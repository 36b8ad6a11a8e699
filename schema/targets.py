"""`[machines.*]` and `[targets.*]`: where sessions run."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from mj.schema.secrets import Environment
from mj.schema.validation import Model, Text, Word, invalid, must
from mj.schema.values import Table

LOCAL = "local"
IMPLICIT_TARGETS = {
    "localhost": "bare",
    "podman": "podman",
    "docker": "docker",
    "apple-container": "apple-container",
}
# Up to config version 11 a target named its machine's kind too, and held the machine's keys.
FUSED_KINDS = {
    "local-bare": ("local", "bare"),
    "local-podman": ("local", "podman"),
    "local-docker": ("local", "docker"),
    "ssh-bare": ("ssh", "bare"),
    "ssh-podman": ("ssh", "podman"),
    "ssh-docker": ("ssh", "docker"),
    "aws-ec2": ("aws-ec2", "bare"),
}


class Lenient(Model):
    """Mjolnir passes over unknown keys in these tables, so here they are only a warning."""

    model_config = ConfigDict(extra="ignore")


class Machine(Lenient):
    kind: Literal["local", "ssh", "aws-ec2"]
    build_cache: Table | None = None


class RemoteMachine(Machine):
    identity_file: Text | None = None
    python: Text = "python3"
    # Seconds.
    timeout: float = Field(20, gt=0, le=3600)
    workspace_prefix: Annotated[
        Text,
        must(
            lambda path: path.rstrip("/") not in ("", ".", "~") and ".." not in path.split("/"),
            "is not a folder of its own",
            "Name a folder below the home directory, without `..`.",
        ),
    ] = ".local/share/hel/workspaces"

    @property
    def identity(self) -> tuple[str | None, ...]:
        """The keys that say which account on which machine it is."""
        raise NotImplementedError

    def ssh_options(self) -> list[str]:
        return ["-i", self.identity_file] if self.identity_file else []


class SshMachine(RemoteMachine):
    host: Word
    user: (
        Annotated[Word, must(lambda user: "@" not in user, "holds `@`", "Put the host in `host`.")]
        | None
    ) = None
    extra_args: list[Text] = []

    @property
    def identity(self) -> tuple[str | None, ...]:
        # Several machines can lie behind one address, on forwarded ports.
        port = re.search(r"(?:^| )(?:-p ?|-o ?(?i:port)[= ])(\d+)", " ".join(self.extra_args))
        return self.host, self.user, port[1] if port else "22"

    def ssh_options(self) -> list[str]:
        return [*self.extra_args, *super().ssh_options(), *(["-l", self.user] if self.user else [])]


class Ec2Machine(RemoteMachine):
    region: Text
    launch_template: Text
    ssh_user: Word
    aws_profile: Text | None = None
    launch_template_version: Text | None = None
    address_source: Literal["public-dns", "public-ip", "private-dns", "private-ip"] = "public-dns"
    ssh_args: list[Text] = []

    @property
    def identity(self) -> tuple[str | None, ...]:
        return self.region, self.launch_template, self.ssh_user

    def ssh_options(self) -> list[str]:
        return [*self.ssh_args, *super().ssh_options(), "-l", self.ssh_user]


def machine_model(table: Any) -> type[Machine]:
    models: Mapping[str, type[Machine]] = {"ssh": SshMachine, "aws-ec2": Ec2Machine}
    return models.get(str(table.get("kind")), Machine) if isinstance(table, dict) else Machine


class Storage(Lenient):
    kind: Literal["podman-volume", "container-layer", "host-helper"] = "podman-volume"
    root: Text | None = None
    helper: str | list[str] | None = None

    @model_validator(mode="after")
    def _helper_is_named(self) -> Self:
        if self.kind == "host-helper" and not (self.root and self.helper):
            raise invalid("is a host helper without `root` and `helper`", "Add both.")
        return self


class Target(Lenient):
    kind: Literal["bare", "podman", "docker", "apple-container"]
    machine: Text = LOCAL
    enabled: bool = True
    permissions: Literal["guardian", "yolo"] | None = None
    image: Text | None = None
    pull_policy: Literal["auto", "always", "newer", "missing", "never"] = "auto"
    platform: Text | None = None
    cpus: Text | None = None
    memory: Text | None = None
    environment: Environment = {}
    github_token: bool = False
    workspace_storage: Storage | None = None
    build_cache: Table | None = None
    subagents: Any = None

    @property
    def is_local(self) -> bool:
        return self.kind == "bare" and self.machine == LOCAL

    @property
    def variable_names(self) -> set[str]:
        """Those that it sets in a session. A bare target's `environment` has no effect."""
        return set() if self.kind == "bare" else set(self.environment)

    def misfit(self, machine: Machine) -> tuple[str, str] | None:
        """The key that does not suit this kind of target on `machine`, and why."""
        bare = self.kind == "bare"
        if self.permissions and not (bare and machine.kind == "ssh"):
            return "permissions", "applies only to a bare target on an SSH machine"
        if self.github_token and self.is_local:
            return "github_token", "applies only to a container or another machine"
        if not bare and machine.kind == "aws-ec2":
            return "machine", "is an EC2 machine, which runs no containers"
        if not bare and self.build_cache is not None:
            return "build_cache", "belongs to the machine, not to a container"
        storage = self.workspace_storage
        if storage and storage.kind != "podman-volume" and self.kind != "podman":
            return "workspace_storage", "applies only to Podman"
        return None
