"""Reads and writes one login, in its profile's home and in staged homes."""

import errno
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from mj.reconciler.host import credentials, locks, safe
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.hosts import Host, unwrap
from mj.reconciler.project import Project
from mj.reconciler.sites import site_in
from mj.renderers.harnesses import harness_for
from mj.renderers.logins import load_record
from mj.schema.desired import Desired
from mj.schema.diagnostics import Rule, fault
from mj.schema.logins import Login, Slot
from mj.schema.values import Table
lazy from mj.providers.git import would_track
lazy from mj.providers.keychain import read_item, write_item

# How long Claude may take to name the account of a login that it has just written.
_NAMING_SECONDS = 5
_NAME_LOCK_SECONDS = 10


@dataclass(frozen=True)
class Held:
    """What one place holds. With no login and not absent, it is blanked or cut short."""

    raw: bytes | None = field(default=None, repr=False)
    record: Table = field(default_factory=dict, repr=False)
    login: Login | None = None
    absent: bool = True
    # Keyed digests of the generation, its refresh token and its account.
    version: str | None = None
    token: str | None = None
    account: str | None = None
    modified: float = 0
    exposed: bool = False
    # A sign-in so recent that its account is not written down yet.
    unnamed: bool = False
    # The staged home itself is gone.
    homeless: bool = False
    # The file that names the account, for a login that does not.
    account_record: Table = field(default_factory=dict, repr=False)


def pinned(slot: Slot) -> Slot:
    """With links resolved: a copy returns to the very file that it came from."""
    return replace(slot, path=os.path.realpath(slot.path))


def allows(pattern: str | None, login: Login) -> bool:
    names = (login.label, login.account)
    return (
        not pattern
        or login.is_key
        or any(name and fnmatchcase(name.lower(), pattern.lower()) for name in names)
    )


class Store:
    def __init__(self, project: Project, slot: Slot) -> None:
        self.project = project
        self.slot = slot
        self.format = harness_for(slot.kind).login
        self._folder, self._name = os.path.split(slot.path)
        self._origin_row = slot.row if slot.member is None else None
        self._in_keychain = False
        self._parsed: dict[tuple[bytes, bytes | None], Held] = {}

    def read_home(self) -> Held:
        raw = None
        if self.slot.keychain:
            raw = read_item(self.slot.keychain, self.project.environ)
            self._in_keychain = raw is not None
        if raw is None:
            raw = credentials.read(self._folder, self._name, self._origin_row)
        named = os.path.split(os.path.realpath(self.slot.account_path or "/"))
        account = safe.read(*named) if self.slot.account_path and raw else None
        info = safe.lstat(self._folder, self._name)
        return self.held(raw, account, *((info.st_mtime, info.st_mode) if info else ()))

    def read_copy(self, home: str, *, named: bool = False) -> Held:
        return unwrap(self.read_copies([home], named=named)[home])

    def read_copies(self, homes: list[str], *, named: bool = False) -> dict[str, Held | OSError]:
        """A partial copy's account is looked up only if `named`, since that file can be large."""
        sites, staged, name = self.project.sites, self.slot.staged, self.format.account_file
        found: dict[str, Held | OSError] = {}
        nameless: dict[str, tuple[bytes | None, float, int]] = {}
        inspected = sites.each(credentials.inspect, [(h, staged, self.slot.row) for h in homes])
        for home, seen in zip(homes, inspected, strict=True):
            if seen is None or isinstance(seen, OSError):
                found[home] = seen or Held(homeless=True)
                continue
            raw, modified, mode = seen[0], time.time() - seen[1], seen[2]
            held = found[home] = self.held(raw, None, modified, mode)
            if name and held.login and (named or not held.login.partial):
                nameless[home] = raw, modified, mode
        accounts = sites.each(credentials.read_account, [(h, name, staged) for h in nameless])
        for (home, (raw, modified, mode)), account in zip(nameless.items(), accounts, strict=True):
            if isinstance(account, OSError):
                found[home] = account
                continue
            recent = abs(time.time() - modified) < _NAMING_SECONDS
            held = self.held(raw, account[0], modified, mode)
            found[home] = replace(held, unnamed=account[1] and recent)
        return found

    def held(
        self, raw: bytes | None, account: bytes | None, modified: float = 0, mode: int = 0
    ) -> Held:
        if raw is None:
            return Held()
        # Nearly all copies are alike.
        if (found := self._parsed.get((raw, account))) is None:
            found = self._parsed[raw, account] = self._parse(raw, account)
        exposed = bool(found.login and mode & 0o077) and self.slot.row is None
        return replace(found, modified=modified, exposed=exposed)

    def _parse(self, raw: bytes, account: bytes | None) -> Held:
        record = load_record(raw)
        account_record = load_record(account)
        login = self.format.parse(record, self.slot, account_record)
        if login is None or _is_garbled(login):
            whole = bool(record) or raw.strip() == b"{}"
            absent = whole and not login and self.format.is_absent(record, self.slot)
            return Held(raw, record, absent=absent)
        version = self._digest(f"{login.access_token} {login.refresh_token}")
        return Held(
            raw,
            record,
            login,
            absent=False,
            version=version,
            token=self._digest(login.refresh_token),
            # One key never replaces another, so each counts as an account of its own.
            account=version if login.is_key else self._digest(login.account),
            account_record=account_record,
        )

    def _digest(self, text: str | None) -> str | None:
        return digest(self.project.key, text)[:16] if text else None

    def check_home_is_writable(self) -> None:
        if not self._in_keychain and would_track(Path(self.slot.path), self.project.environ):
            raise OSError(errno.EPERM, "git would track it; add it to .gitignore", self.slot.path)

    def write_home(self, record: Table, source: Held) -> None:
        self.check_home_is_writable()
        if self.slot.keychain and self._in_keychain:
            write_item(self.slot.keychain, json.dumps(record).encode(), self.project.environ)
            return
        safe.make_private_folders(self._folder)
        data = encode(record, source)
        credentials.write(self._folder, self._name, self._origin_row, data, durable=True)

    def write_copy(self, home: str, record: Table, source: Held) -> None:
        data = encode(record, source) if record else None
        self.project.sites.call(credentials.write_copy, home, self.slot.staged, self.slot.row, data)

    def update_copies(
        self, changes: Mapping[str, tuple[bytes | None, bytes | None] | None], wait: float | None
    ) -> list[bool | OSError]:
        """See `credentials.update`. With no `wait`, the harnesses' locks are held already."""
        place = self.slot.staged, self.slot.row
        calls = [
            (home, *place, change, [] if wait is None else self._locks(home), wait or 0)
            for home, change in changes.items()
        ]
        return self.project.sites.each(credentials.update, calls)

    def name_account(self, address: str, source: Held) -> None:
        """The account's name moves with its login, or the login would pass for someone else's."""
        if (key := self.format.account_key) is None or key not in source.account_record:
            return
        host = self.project.sites.host(site_in(address))
        folder, name = os.path.split(self.project.sites.path(address))
        seconds = _NAME_LOCK_SECONDS
        with host.hold(locks.harness_lock, folder, f"{name}.lock", seconds, seconds):
            raw = host.call(safe.read, folder, name)
            if (record := load_record(raw)) or (raw or b"").strip() in (b"", b"{}"):
                named = record | {key: source.account_record[key]}
                host.call(safe.replace, folder, name, encode(named, Held()))

    def _locks(self, home: str) -> credentials.Locks:
        """Those that the harness takes in `home` when it renews the login."""
        return [(lock.path, lock.stale_after) for lock in self.format.locks(self.slot, home)]

    def home_locked(self, wait: float) -> AbstractContextManager[None]:
        home = self.slot.home
        return credentials.locked(os.path.realpath(home), self._locks(home), wait)

    @contextmanager
    def copies_locked(self, homes: Iterable[str], wait: float) -> Iterator[None]:
        sites = self.project.sites
        shares: dict[Host, list[tuple[str, credentials.Locks]]] = {}
        for home in sorted(homes):
            if needed := self._locks(home):
                shares.setdefault(sites.host(site_in(home)), []).append((sites.path(home), needed))
        with ExitStack() as held:
            for host, share in shares.items():
                held.enter_context(host.hold(credentials.all_locked, share, wait))
            yield


def _is_garbled(login: Login) -> bool:
    """No service takes a token with a control character."""
    return not f"{login.access_token}{login.refresh_token}".isprintable()


def encode(record: Table, source: Held) -> bytes:
    """A login that moves whole keeps its bytes."""
    if source.raw is not None and record == source.record:
        return source.raw
    return json.dumps(record, indent=2).encode() + b"\n"


def set_aside(project: Project, kind: str, login: bytes) -> str:
    """Keep a login that has to make way, where not even `mj gc` deletes it."""
    folder, name = f"{project.user_folder}/aside", f"{kind}-{digest(project.key, login)[:16]}.json"
    safe.make_private_folders(folder)
    safe.replace(folder, name, login)
    return f"{folder}/{name}"


def check_account(project: Project, desired: Desired) -> None:
    """Raises Fault if the home is signed in to an account that the profile does not allow."""
    if not (pattern := project.config.profiles[desired.profile].account):
        return
    for slot in desired.logins or ():
        try:
            login = Store(project, pinned(slot)).read_home().login
        except OSError:
            continue  # The sync reports it, and copies nothing.
        if login and not allows(pattern, login):
            who = login.label or login.account or "an account that the login does not name"
            cause = f"{desired.home} is signed in as {who}, which `account` does not allow"
            remedy = "Sign in there with the right account, or change `account`."
            place = project.config.place("profiles", desired.profile, "account")
            raise fault(Rule.WRONG_ACCOUNT, cause, remedy, place)
