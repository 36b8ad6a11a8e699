"""Renews a login ahead of its expiry. Under the login's lock, mj is its only refresher."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mj.reconciler.host import credentials, safe
from mj.reconciler.logins.grant import Grant
from mj.reconciler.logins.store import Held, encode
from mj.reconciler.programs import find_program
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Place, Rule
from mj.schema.logins import Login, RenewalCommand, TokenRequest

_RETRY_SECONDS = 30
_LOCK_SECONDS = 15
_NEVER = float("inf")
_INTERRUPTED = "a renewal was interrupted, and the issuer may have replaced the token"


def due_at(grant: Grant, home: Held) -> float:
    ledger, login = grant.ledger, home.login
    if not login or not home.token or not (lead := grant.store.format.lead(login)):
        return _NEVER
    if home.version != ledger.current or home.token == ledger.sent or home.token in ledger.spent:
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
    with ExitStack() as held:
        for home in (grant.store.slot.home, *sorted(grant.ledger.copies)):
            held.enter_context(grant.store.locked(home, _LOCK_SECONDS))
        grant.all_locked = True
        held.callback(setattr, grant, "all_locked", False)
        # A session may have renewed it while mj waited for that session's lock.
        current = grant.sync()[0]
        if current.login and due_at(grant, current) <= time.time():
            if _spend(grant, current, current.login, environ):
                grant.sync()
                grant.ledger.suspect, grant.ledger.sent = None, None
                grant.ledger.renewed_at = time.time()
                grant.report.renewed.append(grant.store.slot.home)
            grant.save()


def recover(grant: Grant) -> None:
    """Finish or clear away a write to the profile's home that a kill cut short."""
    folder, name = os.path.split(grant.store.slot.path)
    if (raw := safe.read(folder, safe.temporary_name(name))) is None:
        return
    store, received = grant.store, grant.store.held(raw.strip(), None, None)
    if received.login and grant.ledger.sent and store.read_home().token == grant.ledger.sent:
        os.rename(f"{folder}/{safe.temporary_name(name)}", store.slot.path)
    else:
        safe.unlink(folder, safe.temporary_name(name))


def _spend(grant: Grant, current: Held, login: Login, environ: Mapping[str, str]) -> bool:
    from mj.providers.oauth import Fate, NotRenewed

    ledger, store = grant.ledger, grant.store
    if (recipe := store.format.renewal(login, store.slot, environ)) is None:
        ledger.retry_at = time.time() + 3600
        return False
    store.check_home_is_writable()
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
        cause = f"the login of {store.slot.home} was not renewed: {failure}"
        place = Place(Path(store.slot.path))
        grant.report.diagnostics.append(Diagnostic(Rule.LOGIN_NOT_RENEWED, cause, remedy, place))
        return False
    return True


def _record_intent(grant: Grant, current: Held) -> None:
    grant.ledger.sent, grant.ledger.suspect = current.token, _INTERRUPTED
    grant.save()


def _by_request(grant: Grant, current: Held, login: Login, request: TokenRequest) -> None:
    from mj.providers.oauth import request_tokens

    store = grant.store
    with credentials.reserved(store.slot.path) as keep:
        _record_intent(grant, current)
        record = store.format.renewed(login, request_tokens(request), time.time())
        try:
            keep(encode(record, current))
        except OSError:
            # The only copy of the new token is in memory. From a session it will find its way home.
            for path in [path for path, copy in grant.ledger.copies.items() if copy.synced][:1]:
                store.write_copy(path, record, current)
            raise


def _by_command(
    grant: Grant, current: Held, command: RenewalCommand, environ: Mapping[str, str]
) -> None:
    from mj.providers.oauth import Fate, NotRenewed, run_renewal

    store, harness = grant.store, harness_for(grant.store.slot.kind)
    unwanted = {harness.home_variable, *harness.competing_variables}
    name, *arguments = command.argv
    if (program := find_program(name, environ.get("PATH", ""))) is None:
        raise NotRenewed(f"`{name}` is not on PATH", Fate.UNSPENT)
    command = replace(command, argv=(program, *arguments))
    with credentials.reserved(store.slot.path):
        _record_intent(grant, current)
    try:
        run_renewal(command, {key: value for key, value in environ.items() if key not in unwanted})
    finally:
        # A sign-in may drop what else the file held, such as the logins of MCP servers.
        after = store.read_home()
        if after.login and (whole := current.record | after.record) != after.record:
            store.write_home(whole, after)
    if not after.login or after.version == current.version:
        raise NotRenewed(f"`{' '.join(command.argv)}` stored no new login", Fate.UNKNOWN)
