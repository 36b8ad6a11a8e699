"""Doctor's report as text, as GitHub annotations and as SARIF."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from mj.cli.terminal import Line, Styled, plural, printable
from mj.schema.diagnostics import Diagnostic, Place
from mj.schema.values import Table
from mj.schema.version import VERSION
from mj.workflows.doctor.excerpts import excerpt
from mj.workflows.doctor.report import Finding, Report

_COLOURS = {"error": "red", "warning": "yellow"}


def _faults(report: Report) -> list[tuple[Finding, Diagnostic]]:
    """In the order of their files and lines."""
    found = [
        (f, f.diagnostic)
        for f in report.findings
        if f.diagnostic and f.severity in _COLOURS and not f.repeated
    ]
    nowhere = Place(Path())
    return sorted(found, key=lambda pair: ((p := pair[1].place or nowhere).file, p.line or 0))


def _notes(report: Report) -> Iterator[str]:
    for finding in report.findings:
        if finding.diagnostic and finding.severity == "note":
            yield f"{finding.title}: not checked: {finding.diagnostic.cause}"


def text(report: Report) -> Iterator[Line]:
    for finding in report.findings:
        if finding.diagnostic is None:
            yield [Styled("ok", "green"), f" {finding.title}: {finding.detail}"]
        elif finding.severity == "note":
            yield [Styled(f"-- {finding.title}: not checked: {finding.diagnostic.cause}", "dim")]
    for finding, found in _faults(report):
        colour = _COLOURS[finding.severity]
        label = Styled(f"{finding.severity}[{found.rule.code}]", colour)
        yield []
        yield [label, f" {finding.title}: ", Styled(found.cause, "bold")]
        if place := found.place:
            file = Path(report.root, report.path(place.file))
            near = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
            yield [Styled("  --> ", "blue"), str(Place(near, place.line, place.column))]
            if line := report.line_at(found):
                shown, gutter = excerpt(found, line), f"{place.line:>4} | "
                yield [Styled(gutter, "blue"), shown.text]
                margin = "| ".rjust(len(gutter)) + " " * shown.start
                yield [Styled(margin, "blue"), Styled("^" * shown.length, colour)]
        yield [Styled("  help: ", "cyan"), found.remedy]
    yield from ([], [_summary(report)])


def _summary(report: Report) -> str:
    counts = report.counts()
    parts = [plural(counts["error"], "error"), plural(counts["warning"], "warning")]
    for count, what in ((counts["note"], "not checked"), (len(report.silenced), "silenced")):
        parts += [f"{count:,} {what}"] if count else []
    return f"{', '.join(parts)}."


def github(report: Report) -> Iterator[Line]:
    def escaped(value: object, special: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in f"%\r\n{special}" else c for c in str(value))

    for finding, found in _faults(report):
        fields: dict[str, object] = {}
        cause = found.cause
        if place := found.place:
            fields = {"file": (path := report.path(place.file)), "line": place.line}
            fields["col"] = place.column
            # Only ten of a kind become annotations, and the log shows just the message.
            cause = f"{Place(Path(path), place.line, place.column)}: {cause}"
        fields["title"] = f"{found.rule.code} {found.rule.title}"
        properties = ",".join(f"{key}={escaped(v, ':,')}" for key, v in fields.items() if v)
        message = escaped(f"{printable(cause)}\n{printable(found.remedy)}")
        yield [f"::{finding.severity} {properties}::{message}"]
    # In a line that is no command, the runner obeys the older form, `##[name]`, wherever it stands.
    yield from ([note.replace("##[", "## [")] for note in _notes(report))
    yield [_summary(report)]


def sarif(report: Report) -> Table:
    faults = [found for _, found in _faults(report)]
    rules = sorted({found.rule for found in faults}, key=lambda rule: rule.code)
    driver = {
        "name": "mj",
        "version": VERSION,
        "rules": [
            {
                "id": rule.code,
                "shortDescription": {"text": rule.title},
                "fullDescription": {"text": _sarif_text(rule.explanation)},
                "help": {"text": _sarif_text(rule.explanation)},
                "defaultConfiguration": {"level": rule.severity},
            }
            for rule in rules
        ],
    }
    results = [
        {
            "ruleId": found.rule.code,
            "ruleIndex": rules.index(found.rule),
            "level": found.rule.severity,
            "message": {"text": _sarif_text(f"{found.cause}. {found.remedy}")},
            # GitHub refuses the whole file if one result has none.
            "locations": [_sarif_location(report, found.place or Place(report.config))],
        }
        for found in faults
    ]
    notes = [{"level": "note", "message": {"text": _sarif_text(note)}} for note in _notes(report)]
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": results,
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _sarif_text(text: str) -> str:
    """In SARIF, braces are placeholders and `[text](target)` is a link."""
    return printable(text).replace("{", "{{").replace("}", "}}").replace("](", "\\](")


def _sarif_location(report: Report, place: Place) -> Table:
    path = report.path(place.file)
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    region = {"startLine": place.line or 1, "startColumn": place.column or 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
