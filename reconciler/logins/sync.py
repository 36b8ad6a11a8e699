"""Finds the logins that a set of staged homes holds or should hold, and syncs each."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
lazy from concurrent.futures import ThreadPoolExecutor

from mj.reconciler.host import locks
from mj.reconciler.host.credentials import Seed
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.logins import renewal
from mj.reconciler.logins.grant import Grant, sync_failure
from mj.reconciler.logins.ledger import Copy, Ledger, Shelf
from mj.reconciler.logins.report import LoginReport, LoginState
from mj.reconciler.logins.store import Held, Store, encode, pinned
from mj.reconciler.project import Project
from mj.reconciler.sites import site_in
from mj.schema.logins import Slot


@dataclass(frozen=True)
class Claim:
    """The logins that a staged home is to hold. With `slots` None, those that it holds now."""

    slots: tuple[Slot, ...] | None
    account: str | None = None
    # The profile's own variables, which may name its issuer or the PATH to its harness.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # A retiring home keeps a login that exists nowhere else. Any other sets it aside.
    retiring: bool = False


@dataclass
class _Members:
    slot: Slot
    staying: set[str] = field(default_factory=set)
    leaving: set[str] = field(default_factory=set)

    def files(self) -> Iterator[str]:
        for path in (self.slot.path, *(f"{home}/{self.slot.staged}" for home in self.staying)):
            yield from (path, f"{path}-wal") if self.slot.row else (path,)


class Logins:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.shelf = Shelf(project.user_folder / "logins")
        self._seeds: dict[Slot, Held] = {}
        # The homes that the login's ledger listed when its seed was taken.
        self._listed: dict[Slot, set[str]] = {}

    def preview(self, claims: Mapping[str, Claim]) -> LoginReport:
        """What `sync` would do. It writes nothing and takes no lock."""
        report = LoginReport()
        vacating: dict[tuple[str, str | None], set[str]] = {}
        for batch in _in_order(self._members(claims)):
            for name, members in batch.items():
                place = vacating.setdefault((members.slot.staged, members.slot.row), set())
                with self._reporting(members, report):
                    grant = self._grant(name, members, claims, report)
                    grant.vacating = members.staying & place
                    grant.preview()
                place |= members.leaving
        return report

    def sync(
        self, claims: Mapping[str, Claim], *, renew: bool = False, only: Iterable[str] | None = None
    ) -> LoginReport:
        """With `only`, just the logins that have a file among those paths."""
        report = LoginReport()
        found = self._members(claims)
        if only is not None:
            touched = set(only)
            found = {n: m for n, m in found.items() if m.leaving or touched.intersection(m.files())}
            self._sync_here_first(found, claims, report)

        def sync_one(name: str, members: _Members) -> None:
            with self._locked(name, members, claims, report) as grant:
                self._sync_grant(grant, claims, renew)

        for batch in _in_order(found):
            if renew and batch:
                # Off the main thread, so that Ctrl-C cannot fall between a reply and its write.
                with ThreadPoolExecutor(16) as pool:
                    list(pool.map(sync_one, batch, batch.values()))
            else:
                for name, members in batch.items():
                    sync_one(name, members)
        report.diagnostics = list(dict.fromkeys(report.diagnostics))
        return report

    def files(self, claims: Mapping[str, Claim]) -> set[str]:
        """The files in which these homes' logins can change."""
        return {path for members in self._members(claims).values() for path in members.files()}

    def seeds(self, slots: Iterable[Slot], home: str) -> list[Seed]:
        """The logins for a home that is about to be built, so that it appears whole."""
        seeds = []
        for slot in map(pinned, slots):
            if (held := self._seed(slot, home)).login:
                record = Store(self.project, slot).format.for_session(held.login, {}, slot)
                seeds += [(slot.staged, slot.row, encode(record, held))] if record else []
        return seeds

    def abandon(self, home: str) -> LoginReport:
        """Forget the copies in a home that will never be reached again."""
        report, claims = LoginReport(), {home: Claim(())}
        for name, members in self._members(claims).items():
            with self._locked(name, members, claims, report) as grant:
                grant.doubt(home)
                grant.forget(grant.leaving)
        return report

    def keep(self, claims: Mapping[str, Claim], *, from_home: bool) -> LoginReport:
        """Settle the conflicts of these homes. The login that loses is set aside."""
        report = LoginReport()
        for name, members in self._members(claims).items():
            with self._locked(name, members, claims, report) as grant:
                vanished = not os.path.isdir(members.slot.home)
                for path in sorted(grant.selected if vanished else grant.sync()[2].conflicts):
                    if path in grant.selected:
                        (grant.give_up if from_home else grant.take_from)(path)
                if os.path.isdir(members.slot.home):
                    grant.describe(*grant.sync())
                else:
                    grant.forget(grant.selected)
        return report

    def install(
        self, slot: Slot, source: str, report: LoginReport
    ) -> tuple[str | None, str | None]:
        """Take a new sign-in from a scratch home. Returns the versions before and after."""
        claims, before, after = {source: Claim((slot,))}, None, None
        [(name, members)] = self._members(claims).items()
        with self._locked(name, members, claims, report) as grant:
            # The scratch home is no copy: nothing is pushed to it, and no ledger lists it.
            copy = grant.ledger.copies.pop(source)
            renewal.recover(grant)
            # A session may hold a later generation of the old login, which is the one to keep.
            before = grant.sync()[0].version
            grant.ledger.copies[source] = copy
            grant.take_from(source)
            del grant.ledger.copies[source]
            after = grant.store.read_home().version
            grant.sync()
        return before, after

    def _sync_here_first(
        self, found: Mapping[str, _Members], claims: Mapping[str, Claim], report: LoginReport
    ) -> None:
        """A host that has stalled must not keep a new token from the sessions on this machine."""
        sites = self.project.sites
        for name, members in found.items():
            here = {home for home in members.staying if sites.host(site_in(home)).is_local}
            if here and here != members.staying and not members.leaving:
                with self._locked(name, _Members(members.slot, here), claims, report) as grant:
                    grant.only_here = True
                    with suppress(OSError):  # The pass that follows reports it.
                        renewal.recover(grant)
                        grant.sync()

    def _seed(self, slot: Slot, home: str) -> Held:
        # Once the generation is in the ledger, a later sync knows this copy for what it is.
        name = _name(slot)
        if slot not in self._seeds or home in self._listed[slot]:
            self._seeds[slot], self._listed[slot] = Held(), set()
            with self._locked(name, _Members(slot), {}, LoginReport()) as grant:
                # Setting a login aside is left to the sync that follows, which can report it.
                if not grant.look()[2].losers:
                    self._seeds[slot] = grant.sync()[2].winner or Held()
                self._listed[slot] = set(grant.ledger.copies)
        return self._seeds[slot]

    def _sync_grant(self, grant: Grant, claims: Mapping[str, Claim], renew: bool) -> None:
        renewal.recover(grant)
        report, staying = grant.report, sorted(grant.selected - grant.leaving)
        displaced = [path for path in grant.leaving if not claims[path].retiring]
        try:
            home, copies, verdict = grant.sync()
        finally:
            stuck = [path for path in displaced if path in grant.ledger.copies]
            for path in stuck:
                grant.give_up(path)
            grant.forget(stuck)
        in_use = any(path in verdict.followers for path in staying)
        if renew and in_use and renewal.due_at(grant, home) <= time.time():
            renewal.renew(grant, {**self.project.environ, **claims[staying[0]].variables})
            home, copies, verdict = grant.sync()
        if in_use:
            report.next_due = min(report.next_due, renewal.due_at(grant, home))
        if any(held.unnamed for held in copies.values()):
            report.next_due = min(report.next_due, time.time() + 1)
        grant.selected -= set(stuck)
        grant.describe(home, copies, verdict)

    def _members(self, claims: Mapping[str, Claim]) -> dict[str, _Members]:
        found: dict[str, _Members] = {}
        real: dict[Slot, tuple[str, Slot]] = {}
        for home, claim in claims.items():
            for slot in claim.slots or ():
                if slot not in real:
                    real[slot] = _name(pinned(slot)), pinned(slot)
                name, origin = real[slot]
                found.setdefault(name, _Members(origin)).staying.add(home)
        for name in self.shelf.names():
            ledger = self.shelf.load(name)
            for home in ledger.copies.keys() & claims.keys() if ledger else ():
                assert ledger
                members = found.setdefault(name, _Members(ledger.slot))
                if home not in members.staying:
                    (members.staying if claims[home].slots is None else members.leaving).add(home)
        return found

    def _grant(
        self, name: str, members: _Members, claims: Mapping[str, Claim], report: LoginReport
    ) -> Grant:
        ledger = self.shelf.load(name) or Ledger(members.slot)
        if ledger.slot.home == members.slot.home or not os.path.isdir(ledger.slot.home):
            ledger.slot = members.slot
        for home in members.staying:
            if claims[home].slots is not None:
                ledger.copies.setdefault(home, Copy())
            if home in ledger.copies and (claims[home].slots is not None or claims[home].account):
                ledger.copies[home].allows = claims[home].account
        store, selected = Store(self.project, ledger.slot), members.staying | members.leaving
        leaving = members.leaving & ledger.copies.keys()
        return Grant(
            name, ledger, store, self.shelf, report, selected & ledger.copies.keys(), leaving
        )

    @contextmanager
    def _locked(
        self, name: str, members: _Members, claims: Mapping[str, Claim], report: LoginReport
    ) -> Iterator[Grant]:
        # Rows share their files with other rows, so they share a lock too.
        lock = self.shelf.lock_path(members.slot.kind if members.slot.row else name)
        with locks.exclusive(lock), self._reporting(members, report):
            yield self._grant(name, members, claims, report)

    @contextmanager
    def _reporting(self, members: _Members, report: LoginReport) -> Iterator[None]:
        """One login that cannot be reached does not stop the others."""
        try:
            yield
        except OSError as error:
            report.diagnostics.append(sync_failure(self.project, members.slot.home, error))
            report.still_held |= members.leaving
            for home in members.staying | members.leaving:
                report.states.setdefault(home, []).append(LoginState("cannot inspect"))


def _in_order(found: Mapping[str, _Members]) -> list[dict[str, _Members]]:
    """Every home gives up its old login before any gets another in the same file."""
    return [
        {name: _Members(m.slot, leaving=m.leaving) for name, m in found.items() if m.leaving},
        {name: _Members(m.slot, staying=m.staying) for name, m in found.items() if m.staying},
    ]


def _name(slot: Slot) -> str:
    return f"{slot.kind}-{digest(b'', f'{slot.path} {slot.staged} {slot.row}')[:16]}"
