"""Plans one home from its desired, live and last applied state. Pure: it reads no file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mj.reconciler import keys, risks
from mj.reconciler.compiled import Compiled
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.host.scan import FOREIGN, Found, folders_above
from mj.reconciler.keys import Owned
from mj.reconciler.plan import Change
from mj.reconciler.state import Applied
from mj.schema import documents
from mj.schema.desired import STAGED_HOME, Document, Policy, Verb
from mj.schema.diagnostics import Fault
from mj.schema.documents import Source
from mj.schema.values import canonical, dotted, map_strings


@dataclass(frozen=True)
class HomePlan:
    changes: list[Change]
    environment: dict[str, Verb]
    applied: Applied
    risks: list[str]
    fingerprint: str


class Planner:
    """For one profile. Its sessions are mostly alike, so it remembers its work."""

    def __init__(self, compiled: Compiled, secret: bytes, file_key: bytes) -> None:
        self.compiled = compiled
        self._secret, self._file_key = secret, file_key
        desired = compiled.desired
        self._environment = {name: digest(secret, v) for name, v in desired.declared.items()}
        self._texts = {
            name: digest(secret, document.like.text)
            for name, document in desired.documents.items()
            if document.like and document.syntax == "jsonc"
        }
        self._names_home = any(doc.names_staged_home for doc in desired.documents.values())
        self._shared_keys: dict[str, dict[str, Owned]] = {}
        self._last: tuple[object, HomePlan] | None = None

    def plan(self, home: str, live: Found, applied: Sequence[Applied], *, spare: bool) -> HomePlan:
        """With `spare`, a skill that was made in the session is not by itself a change."""
        given = (
            self._names_home and home,
            live["exists"],
            live["entries"],
            live["documents"],
            applied,
            spare,
        )
        if not self._last or self._last[0] != given:
            self._last = given, self._plan(home, live, applied if live["exists"] else (), spare)
        return self._last[1]

    def additions(self, home: str, live: Found) -> list[str]:
        """What a person added in the session, which mj leaves alone."""
        harness, found = self.compiled.harness, []
        for path, entry in live["entries"].items():
            policy = harness.entries.get(path) or harness.entries.get(path.partition("/")[0])
            if entry == FOREIGN and policy is Policy.ENFORCE:
                found.append(path)
        for name, raw in live["documents"].items():
            document = self._bound(name, home)
            if source := _parse(raw, name, document):
                found += [
                    f"{name}: {dotted(key)}" for key in keys.additions(document, source.value)
                ]
        return sorted(found)

    def _plan(self, home: str, live: Found, applied: Sequence[Applied], spare: bool) -> HomePlan:
        compiled, desired = self.compiled, self.compiled.desired
        if live["exists"]:
            changes = list(self._file_changes(live["entries"], applied, spare))
        else:
            changes = [
                Change(path, "create", None, new) for path, new in compiled.fingerprints.items()
            ]
        owned = {}
        for name in compiled.desired.documents:
            document = self._bound(name, home)
            wanted = self._shared_keys.get(name) or keys.owned_keys(document, self._secret)
            if not document.names_staged_home:
                self._shared_keys[name] = wanted
            owned[name] = {key: own.digest for key, own in wanted.items()}
            if change := self._document_change(name, document, wanted, live, applied):
                changes.append(change)
        changes.sort(key=lambda change: change.path)

        before, after = applied[0].environment if applied else {}, self._environment
        environment = {
            name: _verb(before.get(name), after.get(name))
            for name in sorted(before.keys() | after.keys())
            if before.get(name) != after.get(name)
        }
        risky = [*risks.in_files(changes), *risks.in_environment(environment, desired.declared)]
        risky = (risky if live["exists"] else []) + ["the provider's URL"] * desired.is_provisional
        record = Applied(compiled.owned, owned, self._texts, after, compiled.desired.home_exists)
        return HomePlan(
            changes, environment, record, risky, self._fingerprint(changes, environment)
        )

    def _bound(self, name: str, home: str) -> Document:
        document = self.compiled.desired.documents[name]
        if not document.names_staged_home:
            return document
        value = map_strings(document.value, lambda text: text.replace(STAGED_HOME, home), keys=True)
        return replace(document, value=value)

    def _file_changes(
        self, live: dict[str, str], applied: Sequence[Applied], spare: bool
    ) -> Iterator[Change]:
        compiled = self.compiled
        wanted, files = compiled.owned, compiled.desired.files

        def written(path: str) -> list[str | None]:
            return [record.files.get(path) for record in applied]

        for path, new in wanted.items() - live.items():
            same_source = set(written(path)) == {new}
            if not (same_source and files[path].policy is Policy.FOLLOW):
                old = live.get(path)
                displaces = old is not None and old not in written(path)
                yield Change(path, _verb(old, new), old, new, same_source, displaces)

        mirrored = compiled.harness.mirrored
        needed = folders_above(compiled.desired.documents)
        for path in live.keys() - wanted.keys() - files.keys() - compiled.desired.documents.keys():
            old = live[path]
            if any(written(path)):
                yield Change(path, "delete", old, None, False, old not in written(path))
            elif (
                path in compiled.folders
                or path in needed
                or (path.partition("/")[0] in mirrored and not spare)
            ):
                yield Change(path, "delete", old, None, True, True)

    def _document_change(
        self,
        name: str,
        document: Document,
        wanted: dict[str, Owned],
        live: Found,
        applied: Sequence[Applied],
    ) -> Change | None:
        raw, old = live["documents"].get(name), live["entries"].get(name)
        records = [record.keys.get(name, {}) for record in applied]
        is_wanted = bool(document.value or document.like)
        if not wanted and not any(records) and live["exists"]:
            return None
        source = None if raw is None else _parse(raw, name, document)
        if source is None:
            if not is_wanted:
                return None
            merged = keys.merge(document, wanted, {}, records, self._secret)
            drift = any(records) and all(edit.drift for edit in merged.changes)
            change = Change(name, _verb(old, name), old, None, drift, old is not None)
            return change._replace(
                keys=tuple(merged.changes), value=document.value, like=document.like
            )

        merged = keys.merge(document, wanted, source.value, records, self._secret)
        if not merged.changes:
            return None
        assert raw is not None
        # Writing JSON drops comments, so a file with comments of the session's own is kept.
        commented = (
            document.syntax == "jsonc"
            and _parse(raw, name, replace(document, syntax="json")) is None
        )
        texts = [record.texts.get(name) for record in applied]
        displaces = any(change.displaces for change in merged.changes) or (
            commented and digest(self._secret, source.text) not in texts
        )
        drift = all(change.drift for change in merged.changes)
        # The fingerprint of the very bytes that were merged, which the scan may have just missed.
        old = digest(self._file_key, raw) + (old or "")[32:]
        change = Change(name, "update", old, None, drift, displaces, tuple(merged.changes))
        if not merged.value and not is_wanted:
            return change._replace(action="delete")
        if document.syntax == "jsonc" and canonical(merged.value) == canonical(document.value):
            return change._replace(value=document.value, like=document.like)
        return change._replace(value=merged.value, like=source)

    def _fingerprint(self, changes: list[Change], environment: dict[str, Verb]) -> str:
        """Leaves out what a harness changes by itself, such as the rest of a settings file."""
        desired = self.compiled.desired
        seen = [
            (
                change.path,
                [keys.spelt(edit, desired.documents[change.path]) for edit in change.keys],
            )
            if change.path in desired.documents
            else change[:4]
            for change in changes
            if change.action != "create" or change.path in self.compiled.owned or change.keys
        ]
        variables = [(name, self._environment.get(name)) for name in environment]
        return digest(self._secret, repr((seen, variables))) if changes or environment else ""


def _verb(before: str | None, after: str | None) -> Verb:
    return "create" if before is None else "delete" if after is None else "update"


def _parse(raw: bytes, name: str, document: Document) -> Source | None:
    try:
        return (
            documents.parse(raw, document.syntax, Path(name))
            if len(raw) <= documents.MAX_BYTES
            else None
        )
    except Fault:
        return None
