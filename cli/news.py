"""What `mj run` and `mj watch` say about their work."""

from contextlib import suppress
from datetime import datetime

from mj.cli import terminal
from mj.cli.terminal import Styled, id_ranges
from mj.reconciler.plan import SessionPlan
from mj.schema.diagnostics import Diagnostic, Rule
from mj.schema.reports import diagnostic_fields
lazy from mj.reconciler.news import News

_NAMED_PATHS = 3


def announce(entry: SessionPlan, diagnostics: list[Diagnostic]) -> None:
    assert entry.compiled
    terminal.show_diagnostics([d for d in diagnostics if d.rule is not Rule.NO_GUARDIAN])
    parts = [
        ", ".join(map(str, (f"{entry.id}: {entry.compiled.harness.title}", *entry.shown_logins)))
    ]
    parts += [_summary(entry)] if entry.pending else []
    line = [Styled("mj: " + "; ".join(parts + _set_aside(entry)), "dim")]
    if any(found.rule is Rule.NO_GUARDIAN for found in diagnostics):
        line += [Styled(f"; it has no sandbox [{Rule.NO_GUARDIAN.code}]", "yellow")]
    terminal.say(*line, err=True)


def afterwards(news: News) -> None:
    # The terminal may have been closed, which is no reason to lose the child's status.
    with suppress(OSError):
        terminal.show(([f"mj: {line}"] for s in news.sessions for line in _set_aside(s)), err=True)
        terminal.show_diagnostics(news.diagnostics)


def _summary(entry: SessionPlan) -> str:
    if entry.action != "update":
        return f"{entry.action}d"
    paths = [change.path for change in entry.changes]
    paths += [*entry.logins, *(f"${name}" for name in entry.environment)]
    named, more = ", ".join(paths[:_NAMED_PATHS]), len(paths) - _NAMED_PATHS
    return f"updated {named} and {more} more" if more > 0 else f"updated {named}".strip()


def _set_aside(entry: SessionPlan) -> list[str]:
    return [f"set {path} aside in {place}" for path, place in entry.set_aside]


class Log:
    """One line for each thing that the loop does."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def line(self, event: str, message: str, colour: str = "", **fields: object) -> None:
        now = datetime.now().astimezone()
        if self._as_json:
            time = now.isoformat(timespec="milliseconds")
            terminal.show_json(
                {"time": time, "event": event, "message": message, **fields}, indent=None
            )
        else:
            terminal.say(Styled(f"{now:%Y-%m-%d %H:%M:%S} ", "dim"), Styled(message, colour))

    def news(self, news: News) -> None:
        groups: dict[tuple[str, str], list[str]] = {}
        for entry in news.sessions:
            if entry.pending:
                groups.setdefault(("applied", _summary(entry)), []).append(entry.id)
            for message in _set_aside(entry):
                groups.setdefault(("set_aside", message), []).append(entry.id)
        for session, what in news.logins:
            groups.setdefault(("login", f"synced: {what}"), []).append(session)
        if news.commit:
            self.line("commit", f"took the commit {news.commit[:12]}", commit=news.commit)
        for home in news.renewed:
            self.line("renewed", f"renewed the login of {home}", home=home)
        for (event, message), ids in groups.items():
            self.line(event, f"{id_ranges(ids)}: {message}", sessions=ids)
        for found in news.diagnostics:
            where = "".join(f"{part}: " for part in (found.profile, found.place) if part)
            message = (
                f"{found.rule.severity}[{found.rule.code}] {where}{found.cause}. {found.remedy}"
            )
            self.line(
                "diagnostic",
                message,
                "red" if found.is_error else "yellow",
                **diagnostic_fields(found),
            )
