"""Renews a login ahead of its expiry. Under the login's lock, mj is its only refresher."""

import errno
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mj.reconciler.host import credentials, safe
from mj.reconciler.hosts import Host, Unreachable, side_by_side
from mj.reconciler.logins.grant import Grant, session_of
from mj.reconciler.logins.store import Held, encode
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.sites import site_in
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule
from mj.schema.logins import Login, RenewalCommand, Slot, TokenRequest
lazy from mj.providers.oauth import Fate, NotRenewed, request_tokens, run_renewal
lazy from mj.reconciler.runtimes import installed_program
lazy from mj.renderers.runtimes import pins_of

_RETRY_SECONDS = 30
_LOCK_SECONDS = 15
# Seldom, since the login's lock is held meanwhile. A loop looks after its own hosts sooner.
_RECONNECT_SECONDS = 120
_NEVER = float("inf")
_PUT_RIGHT = "Put that right, and mj will try again."
_REACH_IT = "mj will try again. If that host is gone for good, run `mj gc --lost`."
_INTERRUPTED = "a renewal was interrupted, and the issuer may have replaced the token"


def due_at(grant: Grant, home: Held) -> float:
    ledger, login = grant.ledger, home.login
    if not login or not home.token or not (lead := grant.store.format.lead(login)):
        return _NEVER
    if home.version != ledger.current or home.token == ledger.sent or home.token in ledger.spent:
        return _NEVER
    if grant.contested:
        return _NEVER
    if ledger.suspect:
        return ledger.retry_at
    if login.expires_at is None:
        return _NEVER
    due = login.expires_at - lead
    if ledger.renewed_at:
        # A short-lived token, or a clock that is off, must not make every pass a renewal.
        life = login.expires_at - ledger.renewed_at
        due = max(due, ledger.renewed_at + (life / 3 if life > 0 else _RETRY_SECONDS))
    return max(due, ledger.retry_at)


def renew(grant: Grant, environ: Mapping[str, str]) -> None:
    """Call it after a sync. The new login is pushed before any harness can take its own lock."""
    ledger = grant.ledger
    try:
        grant.store.check_home_is_writable()
        _summon(grant)
        with _every_lock(grant):
            # A session may have renewed it while mj waited for that session's lock.
            current, copies, _ = grant.sync()
            due = due_at(grant, current) <= time.time()
            if due and (silent := grant.exposed() - copies.keys()):
                raise _unheard(min(silent))
            if due and current.login and _spend(grant, current, current.login, environ):
                # The sync could take a reply that changed little for damage, and spare the token.
                if current.token and grant.store.read_home().token != current.token:
                    ledger.spent.append(current.token)
                grant.sync()
                ledger.suspect, ledger.sent, ledger.renewed_at = None, None, time.time()
                grant.report.renewed.append(grant.store.slot.home)
    except OSError as error:
        ledger.retry_at = time.time() + _RETRY_SECONDS
        where = f"{error.filename}: " if isinstance(error.filename, str) else ""
        remedy = _REACH_IT if error.errno == errno.EHOSTUNREACH else _PUT_RIGHT
        _warn(grant, f"{where}{error.strerror}", remedy)
    grant.save()


def _summon(grant: Grant) -> None:
    sites, grant.summoned = grant.store.project.sites, grant.exposed()
    hosts = {sites.host(site_in(path)): path for path in grant.summoned}

    def reach(host: Host) -> None:
        host.revive(_RECONNECT_SECONDS)
        try:
            host.connect()
        except Unreachable:
            raise _unheard(hosts[host]) from None

    side_by_side(reach, hosts)


def _unheard(home: str) -> OSError:
    why = f"`{session_of(home)}` may have renewed it, and its copy on another host cannot be read"
    return OSError(errno.EHOSTUNREACH, why)


@contextmanager
def _every_lock(grant: Grant) -> Iterator[None]:
    store, host = grant.store, grant.store.project.sites.host
    homes = [path for path in grant.ledger.copies if host(site_in(path)).is_at_hand]
    with store.home_locked(_LOCK_SECONDS), store.copies_locked(homes, _LOCK_SECONDS):
        grant.all_locked = True
        try:
            yield
        finally:
            grant.all_locked = False


def _warn(grant: Grant, why: str, remedy: str) -> None:
    slot = grant.store.slot
    cause = f"the login of {slot.home} was not renewed: {why}"
    found = Diagnostic(Rule.LOGIN_NOT_RENEWED, cause, remedy, Place(Path(slot.path)))
    grant.report.diagnostics.append(found)


def recover(grant: Grant) -> None:
    """Finish or clear away a write to the profile's home that a kill cut short."""
    folder, name = os.path.split(grant.store.slot.path)
    if (raw := safe.read(folder, safe.temporary_name(name))) is None:
        return
    store, received = grant.store, grant.store.held(raw.strip(), None)
    if received.login and grant.ledger.sent and store.read_home().token == grant.ledger.sent:
        os.rename(f"{folder}/{safe.temporary_name(name)}", store.slot.path)
    else:
        safe.unlink(folder, safe.temporary_name(name))


def _spend(grant: Grant, current: Held, login: Login, environ: Mapping[str, str]) -> bool:
    ledger, store = grant.ledger, grant.store
    if (recipe := store.format.renewal(login, store.slot, environ)) is None:
        ledger.retry_at = time.time() + 3600
        return False
    doubt = ledger.suspect
    try:
        if isinstance(recipe, TokenRequest):
            _by_request(grant, current, login, recipe)
        else:
            _by_command(grant, current, recipe, environ)
    except NotRenewed as failure:
        remedy = f"Sign in again in {store.slot.home}."
        if failure.fate is Fate.UNSPENT:
            ledger.sent, ledger.suspect = None, doubt
            ledger.retry_at = time.time() + _RETRY_SECONDS
            remedy = "mj will try again."
        elif failure.fate is Fate.REJECTED:
            ledger.rejected, ledger.suspect = True, str(failure)
        else:
            remedy = "mj will not send this token again. If the agent is signed out, sign in again."
        _warn(grant, str(failure), remedy)
        return False
    return True


def _record_intent(grant: Grant, current: Held) -> None:
    # Saved before it is assumed, so that a full disk leaves the token free for another try.
    grant.shelf.save(grant.name, replace(grant.ledger, sent=current.token, suspect=_INTERRUPTED))
    grant.ledger.sent, grant.ledger.suspect = current.token, _INTERRUPTED


def _by_request(grant: Grant, current: Held, login: Login, request: TokenRequest) -> None:
    store = grant.store
    with credentials.reserved(store.slot.path) as keep:
        _record_intent(grant, current)
        reply = request_tokens(request, store.format.final_statuses)
        record = store.format.renewed(login, reply, time.time())
        try:
            keep(encode(record, current))
        except OSError:
            # The only copy of the new token is in memory. From a session it will find its way home.
            synced = [path for path in grant.within_reach() if grant.ledger.copies[path].synced]
            for path in sorted(synced, key=site_in)[:1]:
                store.write_copy(path, record, current)
            raise


def _by_command(
    grant: Grant, current: Held, command: RenewalCommand, environ: Mapping[str, str]
) -> None:
    store, harness = grant.store, harness_for(grant.store.slot.kind)
    unwanted = {harness.home_variable, *harness.competing_variables}
    name, *arguments = command.argv
    program = _pinned_program(store.project, store.slot) or find_program(
        name, environ.get("PATH", "")
    )
    if program is None:
        raise NotRenewed(f"`{name}` is not on PATH", Fate.UNSPENT)
    command = replace(command, argv=(program, *arguments))
    with credentials.reserved(store.slot.path):
        _record_intent(grant, current)
    failure = NotRenewed(f"`{' '.join(command.argv)}` stored no new login", Fate.UNKNOWN)
    try:
        run_renewal(command, {key: value for key, value in environ.items() if key not in unwanted})
    except NotRenewed as reported:
        # It clears the old login once it has the new: an error after that is about a later call.
        if store.read_home().version == current.version or reported.fate is Fate.REJECTED:
            failure = reported
    after = store.read_home()
    # What else the file held, such as the logins of MCP servers, is cleared with it.
    if (whole := current.record | after.record) != after.record:
        store.write_home(whole, after)
    if not after.login or after.version == current.version:
        raise failure


def _pinned_program(project: Project, slot: Slot) -> str | None:
    """If a profile with this home has its harness installed by mj, there may be none on PATH."""
    around = project.surroundings()
    for name in project.config.profiles:
        with suppress(Fault):
            if str(around.home_of(name)) == slot.home and (
                pin := pins_of(project.config, name).get("harness")
            ):
                return installed_program(project, pin)
    return None
