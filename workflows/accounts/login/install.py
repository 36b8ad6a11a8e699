"""Moves a new login from its scratch home into the profile's, and on to every copy."""

from contextlib import suppress
from pathlib import Path

from mj.providers import keychain
from mj.reconciler.host import credentials, safe
from mj.reconciler.logins.report import LoginReport
from mj.reconciler.logins.store import Held, Store, allows, pinned, set_aside
from mj.reconciler.logins.sync import Logins
from mj.reconciler.project import Project
from mj.renderers.draft import Draft
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault
from mj.schema.logins import Slot
from mj.workflows.accounts.login.flow import Flow, not_signed_in


def destinations(draft: Draft) -> list[Path]:
    """The files that a sign-in may write."""
    if database := draft.needs.login_database:
        # Until the harness has made its database, a login waits in a file beside it.
        return [database] if database.exists() else [database, database.with_name("logins.json")]
    return [Path(slot.path) for slot in draft.logins or ()]


def install(project: Project, flow: Flow) -> tuple[bool, list[str], LoginReport]:
    """Returns whether a login changed, the accounts that signed in, and what became of copies."""
    draft, home = flow.draft, str(flow.home)
    if not (made := _new_logins(project, flow)):
        raise not_signed_in(f"{flow.harness.title} ended without storing a login")
    accounts = []
    for held in made.values():
        assert held.login
        who = held.login.label or held.login.account
        if not allows(draft.profile.account, held.login):
            cause = f"you signed in as {who or 'an unnamed account'}, which `account` forbids"
            remedy = "Sign in with the right account. The profile's login is as it was."
            raise fault(Rule.WRONG_ACCOUNT, cause, remedy, draft.place("account"))
        accounts += [who] if who else []

    report, changed = LoginReport(), False
    for slot, held in made.items():
        before, after = Logins(project).install(slot, home, report)
        if after != held.version:
            place = set_aside(project, slot.kind, held.raw or b"")
            cause = f"the new login could not be stored in {slot.home}, and is kept in {place}"
            failed = Diagnostic(Rule.SIGN_IN_FAILED, cause, "Put that right, and sign in again.")
            raise Fault(*report.diagnostics, failed)
        changed |= before != after
    # mj writes nothing but the login into a home of the user's.
    for name in () if draft.profile.home else flow.recipe.made_files:
        if (content := safe.read(home, name)) and not safe.lstat(str(draft.home), name):
            safe.replace(str(draft.home), name, content)
    return changed, accounts, report


def _new_logins(project: Project, flow: Flow) -> dict[Slot, Held]:
    harness, home = flow.harness, str(flow.home)
    rows = credentials.rows(home, harness.login_database) if harness.login_database else {}
    found = {}
    for slot in harness.signed_in_slots(flow.draft, flow.home, rows):
        if (item := harness.keychain_item(flow.home)) and (raw := _take_item(item, project)):
            safe.replace(home, slot.staged, raw)
        held = Store(project, pinned(slot)).read_copy(home, named=True)
        if held.login and not held.login.partial:
            found[slot] = held
    return found


def _take_item(item: str, project: Project) -> bytes | None:
    """Out of the Keychain, where it is named after a home that will soon be gone."""
    if raw := keychain.read_item(item, project.environ):
        with suppress(OSError):  # The new login matters more than a stray item.
            keychain.delete_item(item, project.environ)
    return raw
