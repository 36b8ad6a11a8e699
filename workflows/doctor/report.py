"""What doctor found, as named checks."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mj.renderers.draft import Draft
from mj.schema import documents
from mj.schema.diagnostics import Diagnostic, Fault, Rule
from mj.schema.locations import CONFIG_FILE
from mj.schema.reports import Check, Status

_SILENCER = re.compile(r"(?:#|//|<!--)\s*mj:\s*ignore\[([^]]{0,500})\]")
# A longer line is a machine's work, and would be searched again for each of its many faults.
_MAX_LINE = 10_000
_STATUSES: dict[str, Status] = {"error": "fixable", "warning": "warning", "note": "unsupported"}


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    # None for a check that passed, which `detail` then describes.
    diagnostic: Diagnostic | None
    detail: str = ""
    # An earlier finding has the same fault, so only JSON lists this one.
    repeated: bool = False

    @property
    def severity(self) -> str:
        return self.diagnostic.rule.severity if self.diagnostic else "pass"


@dataclass
class Report:
    # The repository, or else the config's folder. Paths below it are reported relative to it.
    root: Path
    # Where a fault with no place of its own is shown, in a format that needs one.
    config: Path = Path(CONFIG_FILE)
    # Each file that git tracks (True) or would add (False).
    listed: dict[str, bool] = field(default_factory=dict)
    # The profiles that were examined, for the checks that look across all of them.
    drafts: list[Draft] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    silenced: list[Finding] = field(default_factory=list)
    _owners: dict[Diagnostic, set[str]] = field(default_factory=dict)
    _lines: dict[Path, list[str]] = field(default_factory=dict)

    def add(self, name: str, title: str, found: Iterable[Diagnostic], passed: str = "") -> None:
        """A fault in a file that several profiles share is shown and counted once."""
        every = list(found)
        for one in every:
            # Each profile has a row of its own, so that none seems to be free of it.
            key = replace(one, profile=None)
            owners = self._owners.setdefault(key, set())
            own_row = name.startswith("harness.") or one.rule is Rule.NOT_CHECKED
            if not owners or (name not in owners and own_row):
                repeated = bool(owners) and one.rule is not Rule.NOT_CHECKED
                self.findings.append(Finding(name, title, one, repeated=repeated))
                owners.add(name)
        if passed and all(one.rule is Rule.NOT_CHECKED for one in every):
            detail = f"{passed}, as far as it was checked" if every else passed
            self.findings.append(Finding(name, title, None, detail))

    @contextmanager
    def catching(self, name: str, title: str) -> Iterator[None]:
        """A fault that stops one group of checks does not stop the next."""
        try:
            yield
        except Fault as failure:
            self.add(name, title, failure.diagnostics)

    def silence(self, codes: Collection[str]) -> None:
        every, self.findings = self.findings, []
        for finding in every:
            is_silenced = finding.diagnostic and self._is_silenced(finding.diagnostic, codes)
            (self.silenced if is_silenced else self.findings).append(finding)

    def _is_silenced(self, found: Diagnostic, codes: Collection[str]) -> bool:
        """By the config, by a comment on its line, or by one that is alone on the line above."""
        here, above = self.line_at(found), self.line_at(found, -1)
        comments = (_SILENCER.search(here or ""), _SILENCER.match((above or "").lstrip()))
        named = [
            code for match in comments if match for code in re.findall(r"\w+", match[1].upper())
        ]
        # A policy would mean nothing if those whom it binds could silence it.
        return found.rule is not Rule.BREACH and found.rule.code in (*codes, *named)

    def line_at(self, found: Diagnostic, offset: int = 0) -> str | None:
        """The source line as it is written, with any secret that it holds."""
        if not found.place or not found.place.line or found.rule is Rule.NOT_CHECKED:
            return None
        if (file := found.place.file) not in self._lines:
            self._lines[file] = []
            with suppress(Fault):
                text = (documents.read_bytes(file) or b"").decode("utf-8-sig", "replace")
                lines = (line.rstrip() for line in text.split("\n"))
                self._lines[file] = [line if len(line) <= _MAX_LINE else "" for line in lines]
        number = found.place.line + offset
        return self._lines[file][number - 1] if 0 < number <= len(self._lines[file]) else None

    def counts(self) -> Counter[str]:
        return Counter(finding.severity for finding in self.findings if not finding.repeated)

    def path(self, file: Path) -> str:
        # A review tool knows a file by its real path, not by a link to it.
        for path in (Path(os.path.realpath(file)), file) if os.path.isfile(file) else (file,):
            if path.is_relative_to(self.root):
                return str(path.relative_to(self.root))
        return str(file)

    def checks(self) -> list[Check]:
        return [self._check(finding) for finding in self.findings]

    def _check(self, finding: Finding) -> Check:
        if (found := finding.diagnostic) is None:
            return Check(finding.id, finding.title, "ready", True, finding.detail)
        checked = found.rule is not Rule.NOT_CHECKED
        detail = found.cause if checked else f"not checked: {found.cause}"
        check = Check(finding.id, finding.title, _STATUSES[finding.severity], checked, detail)
        check = replace(check, remediation=found.remedy or None, code=found.rule.code)
        if place := found.place:
            return replace(check, file=self.path(place.file), line=place.line, column=place.column)
        return check
