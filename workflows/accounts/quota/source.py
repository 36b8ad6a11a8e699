"""A profile as the quota clients see it. Nothing is fetched, rendered into a home or planned."""

import json
from collections.abc import Iterable
from functools import cache, partial

from mj.providers.quota.asking import VARIABLES, Account, Secret
from mj.reconciler import keys, launch, runtimes
from mj.reconciler.compiled import is_absent_here
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.logins.store import Store, check_account, pinned
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.renderers import compiler
from mj.renderers.runtimes import pins_of
from mj.schema.desired import Desired
from mj.schema.diagnostics import Diagnostic, Fault, Rule
from mj.schema.facts import CatalogRequest, Facts
from mj.schema.values import Key
from mj.workflows.accounts import scratch


class Source:
    def __init__(
        self,
        project: Project,
        desired: Desired,
        catalog: CatalogRequest | None,
        recorded: Iterable[Recorded],
    ) -> None:
        self.project, self.desired, self._catalog = project, desired, catalog
        rows = [row for row in recorded if row.profile == desired.profile]
        self._in_use = bool(rows)
        self._rows = [r for r in rows if r.status != "retired" and r.id.kind == desired.kind]
        self._is_pending = cache(self._differs)
        self._applied_variables = {
            name: text
            for name, text in desired.variables.items()
            if name in desired.declared and not self._is_pending((VARIABLES, name))
        }

    @classmethod
    def of(cls, project: Project, name: str, recorded: Iterable[Recorded]) -> Source | None:
        """None for a profile that is not in use on this machine. Raises Fault if it is blocked."""
        config, around = project.config, project.surroundings()
        if errors := [d for d in config.diagnostics.get(("profiles", name), []) if d.is_error]:
            raise Fault(*errors)
        if (profile := config.profiles.get(name)) is None or not profile.enabled:
            return None
        draft = compiler.resolve(name, around)
        if errors := _blocking(compiler.check_table(name, around) + draft.diagnostics):
            if profile.optional and is_absent_here(errors):
                return None
            raise Fault(*errors)
        desired = compiler.render(draft, Facts(unfamiliar_provider=True))
        if errors := _blocking(draft.diagnostics):
            raise Fault(*errors)
        check_account(project, desired)
        return cls(project, desired, draft.needs.catalog, recorded)

    def account(self) -> Account:
        """With the logins as they are now."""
        project, desired = self.project, self.desired
        logins = [
            (slot, login)
            for slot in map(pinned, desired.logins or ())
            if not slot.row and (login := Store(project, slot).read_home().login)
        ]
        inherited = launch.inherited(project, desired)
        environ = inherited | self._applied_variables
        values = {name: document.value for name, document in desired.documents.items()}
        return Account(
            desired.kind,
            desired.auth == "api-key" or (desired.auth is None and bool(desired.key_variables)),
            logins,
            self._catalog,
            values | {VARIABLES: inherited | desired.variables},
            {name: self._deferred(name) for name in desired.deferred},
            self._is_pending,
            self._in_use,
            environ,
            partial(self._find_program, environ.get("PATH", "")),
            partial(scratch.scratch_folder, project),
        )

    def _deferred(self, name: str) -> Secret:
        find = self.desired.deferred[name]
        return Secret(self.desired.declared[name], lambda: (find() or "").strip())

    def _find_program(self, search_path: str, command: str) -> str | None:
        """A pin is never installed for this, and never falls back to PATH."""
        if pin := pins_of(self.project.config, self.desired.profile).get("harness"):
            return runtimes.installed_program(self.project, pin)
        return find_program(command, search_path)

    def identity(self) -> str:
        """It names a configuration, not an account."""
        desired, catalog = self.desired, self._catalog
        provider = catalog and catalog.url
        parts = [desired.profile, desired.kind, str(desired.home), desired.declared, provider]
        return digest(self.project.key, json.dumps(parts, sort_keys=True))

    def renew(self) -> list[Diagnostic]:
        """Collect the login from its copies and renew it if it is due, as `mj watch` does."""
        try:
            self.project.check_owner()
        except Fault as failure:
            return failure.diagnostics
        return scratch.renew_logins(self.project, [(self.desired, self._applied_variables)])

    def _differs(self, key: Key) -> bool:
        """Whether no session was applied with this value, or with its absence."""
        secret, records = self.project.key, [row.applied[-1] for row in self._rows]
        if key[0] == VARIABLES:
            text = self.desired.declared.get(key[1])
            wanted = None if text is None else digest(secret, text)
            applied = [record.environment.get(key[1]) for record in records]
        else:
            name = json.dumps(key[1:])
            owned = keys.owned_keys(self.desired.documents[key[0]], secret).get(name)
            wanted = owned.digest if owned else None
            applied = [record.keys.get(key[0], {}).get(name) for record in records]
        return wanted not in (applied or [None])


def _blocking(found: list[Diagnostic]) -> list[Diagnostic]:
    """A skill or include that is not cached holds no login, key or address, so it is no bar."""
    return [d for d in found if d.is_error and d.rule is not Rule.PIN_UNAVAILABLE]
