"""Writing to the terminal. Users' text never reaches it as control characters."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any, NamedTuple, TextIO

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from mj.schema.diagnostics import Diagnostic, Rule, fault

_CONTROL = re.compile(
    "[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_PROGRESS_AFTER_SECONDS = 0.5


class Styled(NamedTuple):
    text: str
    # A colour's name, "bold" or "dim".
    style: str


type Line = Sequence[str | Styled]


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _paint(part: str | Styled, colour: bool) -> str:
    if isinstance(part, str):
        return printable(part)
    text, style = printable(part.text), part.style
    if not colour or not style:
        return text
    if style in ("bold", "dim"):
        return typer.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return typer.style(text, fg=style)


def plain(line: Line) -> str:
    return "".join(_paint(part, colour=False) for part in line)


def show(lines: Iterable[Line], *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    colour = _has_colour(stream)
    stream.write("".join("".join(_paint(part, colour) for part in line) + "\n" for line in lines))
    stream.flush()


def say(*parts: str | Styled, err: bool = False) -> None:
    show([parts], err=err)


def show_json(value: Any, *, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=vars), flush=True)


def show_table(header: Sequence[str], rows: Sequence[Line]) -> None:
    """Cells are never cut or wrapped, so that paths can be copied and rows piped."""
    table = [[Styled(title, "bold") for title in header], *rows]
    widths = [[len(_paint(cell, False)) for cell in row] for row in table]
    columns = [max(column) for column in zip(*widths, strict=True)]
    show(
        [
            part
            for cell, width, column in zip(row, used, columns, strict=True)
            for part in (cell, " " * (column - width + 2))
        ][:-1]
        for row, used in zip(table, widths, strict=True)
    )


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    lines: list[Line] = []
    for found in diagnostics:
        label = Styled(
            f"{found.rule.severity}[{found.rule.code}]", "red" if found.is_error else "yellow"
        )
        whose = f"profile {found.profile}: " if found.profile else ""
        lines.append([label, ": ", whose, Styled(found.cause, "bold")])
        if found.place:
            lines.append([Styled("  --> ", "blue"), str(found.place)])
        lines.append([Styled("  help: ", "cyan"), found.remedy])
    show(lines, err=True)


def ask(question: str) -> bool:
    sys.stderr.write(f"{printable(question)} [y/N] ")
    sys.stderr.flush()
    answer = ""
    try:
        answer = sys.stdin.readline()
    finally:
        sys.stderr.write("" if answer.endswith("\n") else "\n")
    return answer.strip().lower() in ("y", "yes")


def agrees(question: str) -> bool:
    """False with no terminal to ask on."""
    return sys.stdin.isatty() and ask(question)


def confirm(question: str, without_terminal: str) -> None:
    """Raises Fault unless a person says yes."""
    if not sys.stdin.isatty():
        cause = "this needs a yes, and there is no terminal to ask on"
        raise fault(Rule.NOT_CONFIRMED, cause, without_terminal)
    if not ask(question):
        say("Nothing was changed.", err=True)
        raise typer.Exit(1)


def waiting() -> None:
    say("Waiting for another mj to finish...", err=True)


@contextmanager
def progress(label: str = "Applying") -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, which appears only on a terminal and only if the work takes a while."""
    started, bar = monotonic(), None
    with ExitStack() as stack:

        def advance(done: int, total: int) -> None:
            nonlocal bar
            if (
                bar is None
                and sys.stderr.isatty()
                and monotonic() - started > _PROGRESS_AFTER_SECONDS
            ):
                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(label)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total)

        yield advance


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def id_ranges(ids: Sequence[str]) -> str:
    """`batch-1, batch-2, batch-3` as `batch-1 ... batch-3`."""
    runs: list[list[str]] = []
    for name in ids:
        stem, _, number = name.rpartition("-")
        if runs and number.isdecimal() and runs[-1][-1] == f"{stem}-{int(number) - 1}":
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(f"{run[0]} ... {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)
