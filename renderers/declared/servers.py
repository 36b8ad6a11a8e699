"""`[mcp_servers.*]`, in each harness's own form. A secret goes as the name of a variable."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.renderers.library import Book
from mj.renderers.server_forms import ServerForm
from mj.schema.bundles import Entry
from mj.schema.declarations import Server
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.documents import Source
from mj.schema.secrets import FromEnv, FromSecret
from mj.schema.values import (
    ABSENT,
    Key,
    Table,
    dotted,
    layer,
    lookup,
    not_json,
    strings_in,
    with_value,
)

PREFIX = "MJ_SECRET_"
_EXPANDED = re.compile(r"\$\{|\{(env|file):")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_References = Mapping[Key, FromEnv | FromSecret]


class Rendered(Source):
    """A layer of a settings file that a declaration stands for. `prefix` is that table's key."""

    def place(self, *key: str | int) -> Place:
        return super().place()


def add(draft: Draft, harness: Harness) -> None:
    chosen: dict[str, tuple[Book, Entry, Server]] = {}
    for book, entry, server in draft.declared_as(Server):
        # The person's own comes last, and replaces a team's.
        if (other := chosen.get(name := entry.key[1])) and book.entry:
            both = f"{other[0].label(other[1])} and {book.label(entry)}"
            cause = f"the server `{name}` comes from both {both}"
            remedy = "Include them for different profiles, or declare your own of that name."
            if name not in draft.around.config.top.mcp_servers:
                draft.report(Rule.DECLARED_TWICE, cause, remedy, book.entry.place())
        chosen[name] = book, entry, server
    for book, entry, server in chosen.values():
        try:
            _add_one(draft, harness, book, entry, server)
        except Fault as failure:
            draft.diagnostics += [
                replace(found, rule=Rule.SERVER_LEFT_OUT)
                if server.optional and found.rule in (Rule.CANNOT_EXPRESS, Rule.SECRET_UNSET)
                else found
                for found in failure.diagnostics
            ]


def _add_one(draft: Draft, harness: Harness, book: Book, entry: Entry, server: Server) -> None:
    def inexpressible(what: str, *key: str) -> Fault:
        cause = f"{harness.title} has no way to {what}, which {book.label(entry)} needs"
        remedy = "Leave this harness out with `kinds`, or set `optional = true`."
        return fault(Rule.CANNOT_EXPRESS, cause, remedy, entry.place(*key))

    if (form := harness.servers) is None:
        raise inexpressible("take an MCP server from its home")
    extra = getattr(server, harness.kind, {})
    _check_text(book, entry, server, form, harness.kind)
    references = _references(book, entry, server)
    for key in references if not form.reference else ():
        ways = {
            "environment": (form.forwarded_variables or form.inherits)
            and _SHELL_NAME.fullmatch(key[-1]),
            "headers": form.header_variables,
            "bearer_token": form.bearer_variable,
        }
        if not ways[key[0]]:
            raise inexpressible(f"fill `{dotted(key)}` from a variable", *key)

    variables = {key: _variable(draft, harness, key, value) for key, value in references.items()}
    table = stdio(form, server, variables) if server.command else _http(form, server, variables)
    table = layer({key: value for key, value in table.items() if value}, extra)
    put(draft, form, entry.key[1], table)
    _note_origin(draft, form, entry, table)
    for key, value in references.items():
        variable, place = variables[key], partial(entry.place, *key)
        is_needed_anyway = variable in draft.environment and variable not in draft.dispensable
        draft.environment[variable], draft.declared_at[variable] = value, place
        if server.optional and not is_needed_anyway:
            draft.dispensable.add(variable)
        else:
            draft.dispensable.discard(variable)
        if key[0] != "environment":
            draft.in_headers.add(variable)


def _check_text(book: Book, entry: Entry, server: Server, form: ServerForm, kind: str) -> None:
    """Refuses text that only some harnesses expand, or that takes a secret unasked."""
    found = []
    for key, text in strings_in(entry.table):
        if key[-1] in ("from_env", "from_secret") and key[0] == kind:
            problem, remedy = "is a reference, which is not resolved here", "Use `environment`."
        elif _EXPANDED.search(text) and (book.entry or key[0] in ("url", "headers", "environment")):
            problem = "names a variable in one harness's syntax"
            remedy = 'Write the whole value as { from_env = "NAME" } or { from_secret = "NAME" }.'
        elif book.entry and key[0] == kind and key[1] in form.naming_variables:
            problem, remedy = (
                "could take a secret that was not passed to the include",
                "Use a reference.",
            )
        else:
            continue
        found.append((key, problem, remedy))
    found += [
        (key, "is no value that JSON has", "Put it in quotes.") for key in not_json(entry.table)
    ]
    if found:
        raise Fault(
            *(
                Diagnostic(
                    Rule.INVALID_VALUE,
                    f"`{dotted((*entry.key, *key))}` {problem}",
                    remedy,
                    entry.place(*key),
                )
                for key, problem, remedy in found
            )
        )


def _references(book: Book, entry: Entry, server: Server) -> _References:
    """An included server's names mean only what the including table says."""
    found = {key: value for key, value in server.values().items() if not isinstance(value, str)}
    if not book.include or not book.entry:
        return found
    passed = book.include.secrets
    if missing := sorted({value.name for value in found.values()} - passed.keys()):
        cause = f"{book.label(entry)} needs {', '.join(missing)}, which the include is not given"
        remedy = f'Pass it with secrets = {{ {missing[0]} = {{ from_secret = "{missing[0]}" }} }}.'
        raise fault(Rule.SECRET_UNSET, cause, remedy, book.entry.place("secrets"))
    return {key: passed[value.name] for key, value in found.items()}


def _variable(draft: Draft, harness: Harness, key: Key, value: FromEnv | FromSecret) -> str:
    """The session's variable for a secret. Its own name could be one that the harness reads."""
    taken = {*harness.competing_variables, *draft.removed, *draft.profile.environment}
    if (
        key == ("environment", value.name)
        and isinstance(value, FromEnv)
        and value.name not in taken
    ):
        return value.name
    name = value.name
    if not _SHELL_NAME.fullmatch(name) or name.startswith("ENV_"):
        name = hashlib.sha256(name.encode()).hexdigest()[:12].upper()
    return PREFIX + "ENV_" * isinstance(value, FromEnv) + name


def stdio(form: ServerForm, server: Server, variables: dict[Key, str]) -> Table:
    words = [server.command, *server.args]
    plain = {name: value for name, value in server.environment.items() if isinstance(value, str)}
    secret = {key[-1]: variable for key, variable in variables.items()}
    table: Table = {}
    if form.reference:
        plain |= {name: f"{form.reference}{variable}}}" for name, variable in secret.items()}
    elif renamed := [
        f'{name}="${variable}"' for name, variable in secret.items() if name != variable
    ]:
        # This harness passes a variable on only under its own name.
        words = ["/bin/sh", "-c", f'export {" ".join(renamed)}; exec "$@"', "sh", *words]
    if form.forwarded_variables:
        table[form.forwarded_variables] = sorted(set(secret.values()))
    command = (
        {"command": words} if form.joins_arguments else {"command": words[0], "args": words[1:]}
    )
    return {**form.stdio, **command, **table, form.environment: plain}


def _http(form: ServerForm, server: Server, variables: dict[Key, str]) -> Table:
    plain = {name: value for name, value in server.headers.items() if isinstance(value, str)}
    secret = {key[-1]: variable for key, variable in variables.items() if key[0] == "headers"}
    table: Table = {**form.http, "url": server.url}
    bearer = variables.get(("bearer_token",))
    if form.reference:
        plain |= {name: f"{form.reference}{variable}}}" for name, variable in secret.items()}
        plain |= {"Authorization": f"Bearer {form.reference}{bearer}}}"} if bearer else {}
    else:
        table |= {form.bearer_variable or "": bearer, form.header_variables or "": secret}
    return table | {form.headers: plain}


def put(draft: Draft, form: ServerForm, name: str, table: Table) -> None:
    """Whole: merged with a namesake, it would send that one's keys to this one's URL."""
    file = form.file or draft.main_document
    for other, document in draft.documents.items():
        for key in (form.key, *form.other_keys):
            if lookup(document.value, *key, name) is not None:
                draft.revise(other, with_value(draft.documents[other].value, (*key, name), ABSENT))
    draft.revise(file, with_value(draft.documents[file].value, (*form.key, name), table))


def _note_origin(draft: Draft, form: ServerForm, entry: Entry, table: Table) -> None:
    name, file = entry.key[1], form.file or draft.main_document
    source = next(layer for layer in reversed(entry.layers) if lookup(layer.value, *entry.key))
    value = with_value({}, (*form.key, name), table)
    draft.origins[file].append(Rendered(source.path, source.syntax, source.text, value, entry.key))
