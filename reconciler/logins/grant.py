"""One pass over one login and all its copies, under that login's lock."""

import errno
import os
import time
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from mj.reconciler.host import safe
from mj.reconciler.hosts import Unreachable
from mj.reconciler.logins import rules
from mj.reconciler.logins.ledger import Copy, Ledger, Shelf
from mj.reconciler.logins.report import Condition, LoginReport, LoginState
from mj.reconciler.logins.rules import Verdict
from mj.reconciler.logins.store import Held, Store, allows, encode, set_aside
from mj.reconciler.project import Project
from mj.reconciler.sites import site_in
from mj.schema.diagnostics import Diagnostic, Place, Rule, fault
from mj.schema.logins import Login
from mj.schema.values import Table, strings_in

# A damaged file this young may be one that a harness is rewriting in place.
_SETTLING_SECONDS = 0.3
_LOCK_SECONDS = 10
_ATTEMPTS = 5
# Longer than the names of modes and methods, and shorter than any token.
_TOKEN_LENGTH = 16


class Overtaken(Exception):
    """A harness wrote a login after mj had read it."""


@dataclass
class Grant:
    name: str
    ledger: Ledger
    store: Store
    shelf: Shelf
    report: LoginReport
    # The staged homes that the command is about, and those of them that give the login up.
    selected: set[str]
    leaving: set[str]
    # In a preview, the homes that will first give up another login kept in the same place.
    vacating: set[str] = field(default_factory=set)
    # Copies on other hosts that a renewal has to hear from.
    summoned: set[str] = field(default_factory=set)
    # While a renewal holds every harness lock.
    all_locked: bool = False
    # For a pass that waits for no other host.
    only_here: bool = False
    # As the last sync found it.
    contested: bool = False

    def within_reach(self) -> list[str]:
        """No host is connected to for the sake of a copy that the command is not about."""
        asked, host = self.selected | self.summoned, self.store.project.sites.host
        if self.only_here:
            return [path for path in self.ledger.copies if host(site_in(path)).is_local]
        return [p for p in self.ledger.copies if p in asked or host(site_in(p)).is_at_hand]

    def exposed(self) -> set[str]:
        """The copies on sites that may hold the token in force, and so may have spent it."""
        return set(filter(self._is_exposed, self.ledger.copies))

    def _is_exposed(self, path: str) -> bool:
        ledger, copy = self.ledger, self.ledger.copies[path]
        may_hold = copy.offered == ledger.token or copy.synced == ledger.current
        return bool(site_in(path)) and self.store.format.copies_rotate and may_hold

    def doubt(self, lost: str) -> None:
        """The token that a lost copy held is left for a harness to try."""
        if self.ledger.token and lost in self.ledger.copies and self._is_exposed(lost):
            why = f"`{session_of(lost)}` may have renewed it before its host was lost"
            self.ledger.sent, self.ledger.suspect = self.ledger.token, why

    def look(self, *, prune: bool = False) -> tuple[Held, dict[str, Held], Verdict]:
        slot = self.store.slot
        if self.ledger.housed and not os.path.isdir(slot.home):
            raise OSError(errno.ENOENT, "the profile's home has vanished", slot.home)
        home, copies = self.store.read_home(), {}
        for path, held in self.store.read_copies(self.within_reach()).items():
            if path in self.vacating:
                copies[path] = Held()
            elif isinstance(held, OSError):
                self._fail(path, held)
            elif held.homeless and prune:
                # The host's name may lead to another machine now, and the copy live on.
                self.doubt(path)
                del self.ledger.copies[path]
            else:
                copies[path] = held
        rotates = self.store.format.copies_rotate
        return home, copies, rules.decide(self.ledger, home, copies, rotates=rotates)

    def preview(self) -> None:
        home, copies, verdict = self.look()
        self._notice_logouts(copies, verdict)
        rules.advance(self.ledger, home, copies, verdict)
        if verdict.source:
            self._note_return(verdict.source)
        for path in sorted(verdict.followers):
            self._note(path, copies[path], self._wanted(path, copies[path], verdict))
        self.describe(home, copies, verdict)

    def sync(self) -> tuple[Held, dict[str, Held], Verdict]:
        for _ in range(_ATTEMPTS):
            home, copies, verdict = self.look(prune=True)
            damaged = [
                held for held in (home, *copies.values()) if not held.login and not held.absent
            ]
            age = min((time.time() - held.modified for held in damaged), default=_SETTLING_SECONDS)
            if 0 <= age < _SETTLING_SECONDS:
                time.sleep(_SETTLING_SECONDS - age)
                continue
            try:
                return self._carry_out(home, copies, verdict), copies, verdict
            except Overtaken:
                continue
        raise OSError(errno.EAGAIN, "it keeps changing", self.store.slot.path)

    def save(self) -> None:
        self.shelf.save(self.name, self.ledger)

    def _carry_out(self, home: Held, copies: dict[str, Held], verdict: Verdict) -> Held:
        """Returns what the profile's home holds afterwards."""
        ledger, winner, self.contested = self.ledger, verdict.winner, verdict.contested
        self._notice_logouts(copies, verdict)
        for held in verdict.losers:
            self._set_aside(held, "another login took its place")
        rules.advance(ledger, home, copies, verdict)
        self.save()

        is_home = verdict.source is None and (winner is not None or home.absent)
        if winner and verdict.source:
            try:
                # Siblings get it as the home holds it, without what else that session's file had.
                home = verdict.winner = self._bring_home(home, winner)
                self._note_return(verdict.source)
                is_home = True
            except OSError as error:
                self._fail(self.store.slot.home, error)
                # It is the only whole copy, which a push could strip of its refresh token.
                verdict.followers.discard(verdict.source)
        if not is_home:
            whole = {path for path, held in copies.items() if held.login and not held.login.partial}
            self.report.still_held |= self.leaving & whole
        self.report.still_held |= self.leaving - verdict.followers & copies.keys()

        # First, or after a kill a copy that mj withdrew would look like a logout in the session.
        for path in verdict.followers:
            if self._withdraws(path, verdict):
                ledger.copies[path].synced = None
            elif winner and site_in(path):
                ledger.copies[path].offered = winner.token
        self.save()

        # A session that is renewing holds its lock; the others must not wait for it.
        busy = self._push(sorted(verdict.followers), copies, verdict, 0)
        self._push(busy, copies, verdict, _LOCK_SECONDS)
        self.save()
        return home

    def _notice_logouts(self, copies: dict[str, Held], verdict: Verdict) -> None:
        winner = verdict.winner
        if winner and winner.token and winner.version == self.ledger.current:
            for path, held in copies.items():
                if held.absent and self.ledger.copies[path].synced and not held.homeless:
                    self.ledger.suspect = f"the session `{session_of(path)}` logged out"

    def _bring_home(self, home: Held, winner: Held) -> Held:
        assert winner.login
        store = self.store
        store.check_home_is_writable()
        if store.slot.member and not home.record:
            raise OSError(errno.EINVAL, "it is damaged, and held other logins too", store.slot.path)
        safe.make_private_folders(store.slot.home)
        with nullcontext() if self.all_locked else store.home_locked(_LOCK_SECONDS):
            if store.read_home().raw != home.raw:
                raise Overtaken
            record = store.format.for_home(winner.login, home.record, store.slot)
            if not home.login and not home.absent and _may_hold_a_login(home, record):
                self._set_aside(home, "it could not be read, and was repaired from a copy")
            store.write_home(record, winner)
            self.ledger.housed = True
            if winner.account != home.account and store.slot.account_path:
                store.name_account(os.path.realpath(store.slot.account_path), winner)
            if (stored := store.read_home()).version != winner.version:
                raise Overtaken
        return stored

    def _leaves(self, path: str) -> bool:
        return path in self.leaving and path not in self.report.still_held

    def _withdraws(self, path: str, verdict: Verdict) -> bool:
        return verdict.logged_out or self._leaves(path)

    def _wanted(self, path: str, held: Held, verdict: Verdict) -> Table | None:
        """The record that a copy should become, empty for none at all. None to leave it."""
        winner, login_format = verdict.winner, self.store.format
        if self._withdraws(path, verdict):
            return None if held.absent else login_format.withdrawn(held.record)
        copy = self.ledger.copies[path]
        if not winner or not winner.login or not allows(copy.allows, winner.login):
            return None
        # A session's own choice among several logins stands until the home's changes.
        present = (
            held.record if copy.selected == login_format.is_selected(winner.login.record) else {}
        )
        record = login_format.for_session(winner.login, present, self.store.slot)
        return None if record == held.record and not held.exposed else record

    def _push(
        self, paths: list[str], copies: dict[str, Held], verdict: Verdict, wait: float
    ) -> list[str]:
        """Returns those whose harness holds its lock."""
        records = {path: self._wanted(path, copies[path], verdict) for path in paths}
        changes = {
            path: None
            if record is None
            else (held.raw, encode(record, verdict.winner or held) if record else None)
            for path, record in records.items()
            for held in [copies[path]]
        }
        results = self.store.update_copies(changes, None if self.all_locked else wait)
        busy = []
        for path, result in zip(paths, results, strict=True):
            if isinstance(result, OSError) and result.errno == errno.EBUSY and not wait:
                busy.append(path)
            elif isinstance(result, OSError):
                self._fail(path, result)
            elif result:
                self._note(path, copies[path], records[path])
                self._enter(path, verdict.winner)
        if False in results:
            raise Overtaken
        return busy

    def _enter(self, path: str, winner: Held | None) -> None:
        copy = self.ledger.copies[path]
        if self._leaves(path):
            del self.ledger.copies[path]
        elif winner and winner.login and allows(copy.allows, winner.login):
            copy.synced, copy.account = winner.version, winner.account
            copy.selected = self.store.format.is_selected(winner.login.record)

    def give_up(self, path: str) -> None:
        """Set a session's own login aside, so that it follows the home again."""
        if (held := self.store.read_copy(path)).login:
            self._set_aside(held, f"`{session_of(path)}` gave it up")
            self.ledger.copies[path] = Copy(allows=self.ledger.copies[path].allows)
            self.save()
            self.store.write_copy(path, self.store.format.withdrawn(held.record), Held())
            if (name := self.store.format.account_file) and path not in self.leaving:
                self.store.name_account(f"{path}/{name}", self.store.read_home())

    def forget(self, paths: Collection[str]) -> None:
        for path in paths:
            del self.ledger.copies[path]
        if paths:
            self.save()

    def take_from(self, path: str) -> None:
        """Make a session's login the home's."""
        held, home = self.store.read_copy(path), self.store.read_home()
        if held.login and not held.login.partial and held.version != home.version:
            if not allows(self.ledger.copies[path].allows, held.login):
                cause = f"`{session_of(path)}` signed in as {_who(held)}, which `account` forbids"
                raise fault(Rule.WRONG_ACCOUNT, cause, "Change `account`, or use `--keep home`.")
            if home.login:
                self._set_aside(home, f"the login of `{session_of(path)}` took its place")
            try:
                self._bring_home(home, held)
            except Overtaken:
                raise OSError(errno.EAGAIN, "it keeps changing", self.store.slot.path) from None

    def _set_aside(self, held: Held, why: str) -> None:
        place = set_aside(self.store.project, self.store.slot.kind, held.raw or b"")
        whose = f"of {held.login.label} " if held.login and held.login.label else ""
        cause = f"a login {whose}was set aside in {place}, because {why}"
        remedy = "Delete that file once you are sure that you do not need it."
        self.report.diagnostics.append(Diagnostic(Rule.LOGIN_SET_ASIDE, cause, remedy))

    def _note(self, path: str, held: Held, record: Table | None) -> None:
        if record is None:
            return
        staged = self.store.slot.staged
        if record == self.store.format.withdrawn(held.record):
            self.report.note(path, staged, "delete", "login withdrawn")
        elif (earlier := self.report.changes.get(path, {}).get(staged)) is None:
            self.report.note(path, staged, "create" if held.absent else "update", "login")
        elif earlier[0] == "delete":
            self.report.note(path, staged, "update", "login")

    def _note_return(self, path: str) -> None:
        self.report.note(path, self.store.slot.staged, "update", "login, to the profile's home")

    def _fail(self, home: str, error: OSError) -> None:
        self.report.still_held |= self.leaving & {home}
        if home in self.selected or home == self.store.slot.home:
            self.report.diagnostics.append(sync_failure(self.store.project, home, error))

    def describe(self, home: Held, copies: dict[str, Held], verdict: Verdict) -> None:
        for path in self.selected - self.leaving.difference(verdict.conflicts):
            login = verdict.winner.login if verdict.winner and path in verdict.followers else None
            if not login or not allows(self.ledger.copies[path].allows, login):
                follows_logout = verdict.logged_out and path in verdict.followers
                login = None if follows_logout else copies.get(path, Held()).login
                if login and login.partial:
                    login = self.store.read_copy(path, named=True).login
            state = "in conflict" if path in verdict.conflicts else self._condition(login)
            found = LoginState(state if path in copies else "cannot inspect")
            if login:
                found = LoginState(state, login.label or login.account, login.expires_at)
            self.report.states.setdefault(path, []).append(found)

        place = Place(Path(self.store.slot.path))
        for path in sorted(self.selected.intersection(verdict.conflicts)):
            session, theirs = session_of(path), _who(copies[path])
            ours = f"is signed in as {_who(home)}" if home.login else "is signed out"
            cause = f"`{session}` signed in as {theirs}, and its profile's home {ours}"
            if home.token and not copies[path].token and theirs == _who(home):
                cause = f"`{session}` holds a new login of {theirs}, which has no refresh token"
            remedy = f"Run `mj login --keep home {session}` or `mj login --keep session {session}`."
            self.report.diagnostics.append(Diagnostic(Rule.LOGIN_CONFLICT, cause, remedy, place))
        if self.ledger.suspect and verdict.winner and self.selected - self.leaving:
            cause = f"the login of {self.store.slot.home} may no longer work: {self.ledger.suspect}"
            remedy = "If the agent reports that it is signed out, sign in again in that home."
            self.report.diagnostics.append(Diagnostic(Rule.LOGIN_SUSPECT, cause, remedy, place))

    def _condition(self, login: Login | None) -> Condition:
        if login is None:
            return "signed out"
        if login.is_key:
            return "API key"
        if self.ledger.suspect and not self.ledger.rejected:
            return "suspect"
        lapsed = login.expires_at is not None and login.expires_at < time.time()
        return "expired" if lapsed or self.ledger.rejected else "signed in"


def _may_hold_a_login(damaged: Held, repaired: Table) -> bool:
    """Such as the new half of a renewal, or a sign-in in a form that mj does not know."""
    if not damaged.record:
        return bool(damaged.raw and damaged.raw.strip())
    lost = {text for _, text in strings_in(damaged.record) if len(text) >= _TOKEN_LENGTH}
    return bool(lost.difference(text for _, text in strings_in(repaired)))


def session_of(home: str) -> str:
    return os.path.basename(os.path.dirname(home))


def sync_failure(project: Project, home: str, error: OSError) -> Diagnostic:
    if isinstance(error, Unreachable):
        return project.sites.diagnostic(error)
    home = project.sites.shown(home)
    where = error.filename if isinstance(error.filename, str) and "/" in error.filename else home
    cause = f"a login could not be synced with {where}: {error.strerror}"
    return Diagnostic(Rule.LOGIN_NOT_SYNCED, cause, "Put that right, then run `mj apply`.")


def _who(held: Held) -> str:
    assert held.login
    if held.login.is_key:
        return "an API key"
    label, account = held.login.label, held.login.account
    if label and account and label != account:
        return f"{label} ({account})"
    return label or account or "an unnamed account"
