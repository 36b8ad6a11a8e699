"""Draws quotas as bars, and their history as lines."""

import shutil
import sys
import time
from collections.abc import Iterator, Sequence

from mj.cli import terminal
from mj.cli.terminal import Line, Styled, plural
from mj.providers.quota.reading import DAY, HOUR, USAGE_PRICED, Window
from mj.workflows.accounts.quota.history import Series
from mj.workflows.accounts.quota.report import Report, Summary, has_reset, local_time

_BAR_WIDTH = 20
# Beside a line of history: the profile, the window and the last share.
_HISTORY_MARGIN = 40


def show_reports(reports: Sequence[Report], summaries: Sequence[Summary]) -> None:
    if not reports:
        terminal.say("No enabled profile has a quota to show.")
        return
    rows = [
        ["" if number else report.profile, *cells]
        for report in reports
        for number, cells in enumerate(_rows(report))
    ]
    terminal.show_table(("PROFILE", "WINDOW", "LEFT", "RESETS"), rows)
    if summaries:
        terminal.say()
        terminal.show_table(("PROVIDER", "LOWEST", "OF"), list(map(_summary, summaries)))


def share(report: Report) -> str:
    if report.reading.extra == USAGE_PRICED:
        return USAGE_PRICED
    return "unknown" if (left := report.remaining()) is None else f"{left}%"


def _rows(report: Report) -> Iterator[Line]:
    reading = report.reading
    notes = [reading.extra or ""]
    notes += [plural(reading.banked_resets, "banked reset")] if reading.banked_resets else []
    if report.error:
        yield "", Styled("error", "red"), report.error
    if not reading.windows:
        yield from [("", reading.extra, "")] if reading.extra else []
        return
    for window in reading.windows:
        yield window.label, _bar(window.remaining_percent), _resets(window)
    if report.read_at and (report.error or time.time() - report.read_at > 90):
        notes.append(f"as of {local_time(report.read_at)}")
    if note := ", ".join(filter(None, notes)):
        yield "", "", Styled(note, "dim")


def _summary(summary: Summary) -> Line:
    whose = plural(len(summary.profiles), "profile")
    whose += f", {len(summary.unknown)} unknown" if summary.unknown else ""
    if summary.remaining_percent is None:
        return summary.provider, "unknown", whose
    lowest = f"{summary.profile}, {summary.window} ({whose})"
    return summary.provider, _bar(summary.remaining_percent), lowest


def _blocks(unicode: str, plain: str) -> str:
    return unicode if (sys.stdout.encoding or "").lower().startswith("utf") else plain


def _colour(percent: int) -> str:
    return "red" if percent <= 10 else "yellow" if percent <= 30 else "green"


def _bar(percent: int) -> Styled:
    full, empty = tuple(_blocks("█░", "#."))
    # Anything that is left shows.
    filled = max(percent * _BAR_WIDTH // 100, percent > 0)
    return Styled(f"{(full * filled).ljust(_BAR_WIDTH, empty)} {percent:3}%", _colour(percent))


def _resets(window: Window) -> str:
    if not (at := window.resets_at_epoch_seconds):
        return ""
    if has_reset(window):
        return f"has reset since ({local_time(at)})"
    days, rest = divmod(int(at - time.time()), DAY)
    hours, minutes = rest // HOUR, rest % HOUR // 60
    wait = f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m"
    return f"in {wait} ({local_time(at)})"


def show_history(lines: Sequence[Series], days: int) -> None:
    if not lines:
        when = plural(days, "day")
        terminal.say(f"No quota was recorded in the last {when}. `mj watch` samples it.")
        return
    times = {at for line in lines for at in line.times}
    first, last = min(times), max(times)
    # No more columns than samples, or a regular rhythm would look like gaps.
    width = min(max(shutil.get_terminal_size().columns - _HISTORY_MARGIN, 20), len(times))
    rows: list[Line] = []
    for line in lines:
        marks = _blocks("▁▂▃▄▅▆▇█", "_.:-=+*#") if line.label else "x"
        columns = line.columns(first, last, width)
        drawn = "".join(
            " " if left is None else marks[left * len(marks) // 101] for left in columns
        )
        if line.label:
            now = line.shares[-1]
            rows.append((line.profile, line.label, Styled(f"{now}%", _colour(now)), drawn))
        else:
            rows.append((line.profile, "failures", f"{len(line.times):,}", Styled(drawn, "red")))
    span = f"{local_time(first)} to {local_time(last)}"
    terminal.show_table(("PROFILE", "WINDOW", "LAST", f"LEFT, {span}"), rows)
