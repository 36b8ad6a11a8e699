"""Where homes lie. Those of a target other than this machine itself make up a *site*.

A home on a site has the id `SESSION@SITE`, and its paths are *addresses*, `SITE:homes/...`.
The address of anything else is its absolute path.
"""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from mj.reconciler.host import safe
from mj.reconciler.host.fingerprints import digest, hasher
from mj.reconciler.hosts import HERE, Host, Unreachable, attempt, side_by_side
from mj.reconciler.state import HomeId
from mj.schema.diagnostics import Diagnostic, Rule
from mj.schema.targets import RemoteMachine, machine_model
lazy from mj.reconciler.project import Project
lazy from mj.reconciler.ssh.remote import SshHost

# Below the user's home on a host. No project of an mj that is installed there starts with a dot.
_SITES = ".local/share/mj/.sites"
# Ends the site of a container on this machine. A home that an unconstrained agent has had is never
# taken up by a session outside it.
_HERE = ".local"


def home_id(session: str, kind: str, site: str) -> HomeId:
    return HomeId(f"{session}@{site}" if site else session, kind)


def session_in(home: HomeId) -> str:
    return home.session.partition("@")[0]


def site_of(home: HomeId) -> str:
    return home.session.partition("@")[2]


def site_in(address: str) -> str:
    return "" if address.startswith("/") or ":" not in address else address.partition(":")[0]


class Route(NamedTuple):
    """How to reach a site. It is stored, since a home can outlive its target."""

    name: str
    machine: RemoteMachine
    instance: str | None = None
    user_home: str | None = None


class Connections:
    """Kept when a config is loaded again."""

    def __init__(self) -> None:
        self._hosts: dict[object, list[SshHost]] = {}
        self._lock = threading.Lock()

    def to(self, route: Route, environ: Mapping[str, str]) -> SshHost:
        with self._lock:
            alike = self._hosts.setdefault(route.machine.identity, [])
            for host in alike:
                if host.machine == route.machine and route.instance in (None, host.instance):
                    return host
            alike.append(SshHost(route.name, route.machine, route.instance, environ))
            return alike[-1]


class _Unknown(Host):
    """Of a site whose route has been lost."""

    is_local = is_at_hand = False

    def __init__(self, site: str) -> None:
        self._site = site

    def connect(self) -> None:
        remedy = "Declare its target again as it was, or give its homes up with `mj gc --lost`."
        raise Unreachable(self._site, "is neither in the config nor in mj's records", remedy)


class Sites:
    def __init__(self, project: Project) -> None:
        self._project = project
        # Per user, like the list of a login's copies.
        self._routes = f"{project.user_folder}/sites"
        self._hosts: dict[str, Host] = {"": HERE}
        self._familiar: set[str] = set()

    @cached_property
    def _declared(self) -> dict[str, tuple[str, Route]]:
        """By target. One that is pointed at another host or user is another site."""
        config, found = self._project.config, {}
        for name, target in config.targets.items():
            machine = config.machines[target.machine]
            if isinstance(machine, RemoteMachine):
                if machine.identity_file:
                    key_file = str(config.expand(machine.identity_file))
                    machine = machine.model_copy(update={"identity_file": key_file})
                # With the key, because two people's mj may share an account on the host.
                identity = machine.identity + (() if target.kind == "bare" else ("container",))
                mark = digest(self._project.key, repr((config.top.project, name, identity)))
                found[name] = f"{name}.{mark[:8]}", Route(target.machine, machine)
        return found

    def of_target(self, target: str) -> str:
        if target in self._declared:
            return self._declared[target][0]
        return target + _HERE if self._is_container(target) else ""

    def _is_container(self, name: str) -> bool:
        target = self._project.config.targets.get(name)
        return bool(target and target.kind != "bare")

    def is_familiar(self, target: str) -> bool:
        """Whether an apply has used the target's machine just as the config has it now.

        A container has to have been used itself, as its image gets the session's logins.
        """
        if (site := self.of_target(target)).endswith(_HERE):
            return os.path.isdir(self.folder(site))
        if target in self._declared and target not in self._familiar:
            own, wanted = self._declared[target][0], self._declared[target][1].machine
            others = (site for site, route in self._declared.values() if route.machine == wanted)
            used = chain([own], () if self._is_container(target) else others)
            if not any(route and route.machine == wanted for route in map(self._stored, used)):
                return False
            self._familiar.add(target)
        return True

    def _stored(self, site: str) -> Route | None:
        with suppress(ValueError, LookupError, TypeError):
            stored = json.loads(safe.read(self._routes, f"{site}.json") or b"")
            machine = machine_model(stored["machine"]).model_validate(stored["machine"])
            return Route(**stored | {"machine": machine})
        return None

    def _route(self, site: str) -> Route | None:
        stored = self._stored(site)
        declared = next((route for name, route in self._declared.values() if name == site), None)
        if declared is None or (stored and self._project.is_cautious):
            return stored
        return Route(declared.name, declared.machine, stored.instance if stored else None)

    def remember(self, site: str) -> None:
        """Call it with the writer's lock, before anything is put there."""
        if site.endswith(_HERE):
            safe.make_private_folders(self.folder(site))
            return
        host = self.remote(site)
        route = Route(host.name, host.machine, host.instance, host.user_home)
        if route != self._stored(site):
            stored = route._asdict() | {"machine": host.machine.model_dump(exclude_none=True)}
            safe.make_private_folders(self._routes)
            safe.replace(self._routes, f"{site}.json", json.dumps(stored).encode())

    def host(self, site: str) -> Host:
        if site.endswith(_HERE):
            return self._hosts.setdefault(site, Host())
        if site not in self._hosts:
            project, route = self._project, self._route(site)
            host = project.connections.to(route, project.environ) if route else _Unknown(site)
            self._hosts[site] = host
        return self._hosts[site]

    def remote(self, site: str) -> SshHost:
        """Connected. Raises Unreachable."""
        (host := self.host(site)).connect()
        assert isinstance(host, SshHost)
        return host

    def connect(self, sites: Iterable[str]) -> None:
        side_by_side(lambda host: attempt(host.connect), map(self.host, set(sites)))

    def key(self, host: Host) -> bytes:
        """For the fingerprints of files. Other hosts never get the key that digests secrets."""
        return self._project.key if host.is_local else self._shared_key

    @cached_property
    def _shared_key(self) -> bytes:
        return hasher(self._project.key, b"\0files on other hosts").digest()

    def folder(self, site: str) -> str:
        """On its host. Raises Unreachable."""
        if not site:
            return str(self._project.folder)
        if site.endswith(_HERE):
            # Among the homes, where no source may lie. No session has an `@` in its id.
            return f"{self._project.folder}/homes/@sites/{site}"
        return f"{self.remote(site).user_home}/{_SITES}/{site}"

    def path(self, address: str) -> str:
        """On its host. Raises Unreachable."""
        site = site_in(address)
        return f"{self.folder(site)}/{address[len(site) + 1 :]}" if site else address

    def last_known_path(self, address: str) -> str | None:
        """Without connecting."""
        if not (site := site_in(address)) or self.host(site).is_at_hand:
            with suppress(Unreachable):
                return self.path(address)
        route = self._stored(site)
        return f"{route.user_home}/{_SITES}/{address.replace(':', '/', 1)}" if route else None

    def shown(self, address: str) -> str:
        path = self.last_known_path(address)
        return self.host(site_in(address)).shown(path) if path else address

    def call[Result](
        self, function: Callable[..., Result], address: str, *arguments: Any
    ) -> Result:
        return self.host(site_in(address)).call(function, self.path(address), *arguments)

    def each[Result](
        self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], addresses: int = 1
    ) -> list[Result | OSError]:
        """One round trip for each host. A call's first arguments are addresses on one site."""
        shares: dict[Host, list[int]] = {}
        for number, arguments in enumerate(calls):
            shares.setdefault(self.host(site_in(arguments[0])), []).append(number)

        def ask(host: Host) -> Iterable[Result | OSError]:
            try:
                share = (calls[number] for number in shares[host])
                there = [(*map(self.path, c[:addresses]), *c[addresses:]) for c in share]
            except Unreachable as error:
                return [error] * len(shares[host])
            return list(host.each(function, there))

        results: dict[int, Result | OSError] = {}
        for host, share in side_by_side(ask, shares).items():
            results.update(zip(shares[host], share, strict=True))
        return [results[number] for number in range(len(calls))]

    def diagnostic(self, error: Unreachable) -> Diagnostic:
        config, name = self._project.config, error.machine.removeprefix("target:")
        section = "machines" if name == error.machine else "targets"
        place = config.place(section, name) if name in getattr(config.top, section) else None
        return Diagnostic(Rule.HOST_UNREACHABLE, str(error.strerror), error.remedy, place)
