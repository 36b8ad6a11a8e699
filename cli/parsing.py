"""Where mj's help and parsing differ from typer's."""

import re
from collections.abc import Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

# Typer names a value's Python type, such as <list[str]>. Only a list of choices tells a user much.
_TYPE = re.compile(r" <(?:list\[)?([^\]>]*)\]?>")
_ELSEWHERE = {"help": "--help", "init": "setup", "list": "status", "ls": "status", "sync": "apply"}


class Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            if not command.hidden:
                rows = sections.setdefault(getattr(command, "rich_help_panel", ""), [])
                rows.append((name, command.get_short_help_str(limit=200)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _ELSEWHERE and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'. Did you mean '{_ELSEWHERE[args[0]]}'?")
        return super().resolve_command(ctx, args)


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"argument": [], "option": []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections[parameter.param_type_name].append((_TYPE.sub(_value, row[0]), row[1]))
        for kind, rows in sections.items():
            if rows:
                with formatter.section(f"{kind.title()}s"):
                    formatter.write_dl(rows)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]


def _value(found: re.Match[str]) -> str:
    if "|" in found[1]:
        return f" {found[1]}"
    if not found.string.startswith("-"):
        return ""
    return " N" if found[1].startswith(("int", "float")) else " TEXT"


class WithChild(Command):
    """Keeps what follows `--` for the child, so that it is never taken for a session's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["child"] = args[split + 1 :]
        ctx.allow_extra_args = ctx.ignore_unknown_options = True
        if (extra := super().parse_args(ctx, args[:split])) and not ctx.resilient_parsing:
            refuse_stray(ctx, extra[0], [ctx.params["session"]])
        return extra

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        rest = "[-- ARGS...]" if self.name == "run" else "-- CMD..."
        return [*super().collect_usage_pieces(ctx), rest]


def refuse_stray(ctx: Any, word: str, sessions: Sequence[str]) -> None:
    example = " ".join(["mj", ctx.info_name, *sessions, "--", word, "..."])
    ctx.fail(f"mj does not take `{word}`. To pass it on, put it after `--`: {example}")
