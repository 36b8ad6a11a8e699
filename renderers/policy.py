"""Judges a harness's settings, variables, arguments and version by `[policy]`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from mj.renderers.choices import Choice, ChoiceForm, Host, found_at, host
from mj.renderers.declared.own_servers import is_own
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.schema.declarations import Policy
from mj.schema.desired import Bound
from mj.schema.diagnostics import Diagnostic, Rule, fault, not_checked
from mj.schema.documents import Source, load_toml, place_in
from mj.schema.masking import Masker
from mj.schema.values import Table, layer, lookup, table_at, with_value

LISTS = {
    "providers": "provider",
    "models": "model",
    "mcp_servers": "MCP server",
    "permission_modes": "permission mode",
}


def bind(draft: Draft) -> tuple[Bound, ...]:
    return tuple(
        Bound(policy, book.label(entry), (book.entry or entry).place)
        for book, entry, policy in draft.declared_as(Policy)
    )


def allows(policies: Sequence[Bound], rule: str, *names: str) -> bool:
    return all(_matches(getattr(bound.policy, rule), names) for bound in policies)


def _matches(patterns: list[str] | None, names: Sequence[str]) -> bool:
    return patterns is None or any(fnmatchcase(n, pattern) for n in names for pattern in patterns)


def _is_allowed(rule: str, patterns: list[str] | None, choice: Choice) -> bool:
    if patterns is None or rule not in ("providers", "mcp_servers"):
        return _matches(patterns, choice.names)
    # A pattern with a dot is a host's, or anyone could name a server after an allowed host.
    hosts = [name for name in choice.names if isinstance(name, Host)]
    return _matches([p.lower() for p in patterns], hosts) or _matches(
        [pattern for pattern in patterns if "." not in pattern], choice.names
    )


def enforce(draft: Draft, harness: Harness) -> None:
    """Have the harness keep to what it can by itself, and report the sources' own breaches."""
    if not (policies := bind(draft)):
        return
    for rule in LISTS:
        lists = [found for b in policies if (found := getattr(b.policy, rule)) is not None]
        # No harness takes patterns.
        is_exact = not any(re.search(r"[*?[]", name) for names in lists for name in names)
        names = [n for n in lists[0] if allows(policies, rule, n)] if lists and is_exact else None
        unguarded = allows(policies, rule, "yolo", *harness.choices.unguarded)
        if lists and (settings := harness.restriction(rule, names, unguarded=unguarded)):
            main = draft.main_document
            draft.revise(main, layer(draft.documents[main].value, settings))
            draft.enforced[rule] = settings
    order = sorted(draft.documents, key=lambda name: name == draft.main_document)
    settings = merged([draft.documents[name].value for name in order])
    sources = [source for name in order for source in draft.origins[name]]
    draft.diagnostics += breaches(
        policies, harness, settings, draft.variables, sources, partial=draft.partial
    )


def merged(values: Sequence[Table]) -> Table:
    empty: Table = {}
    return reduce(layer, values, empty)


def breaches(
    policies: Sequence[Bound],
    harness: Harness,
    settings: Table,
    variables: Mapping[str, str],
    sources: Sequence[Source],
    *,
    partial: bool = False,
) -> Iterator[Diagnostic]:
    """`settings` are all of a home's settings files as one table."""
    form = harness.choices
    choices = {
        "providers": list(harness.providers(settings, variables)),
        "models": list(_models(harness, settings, variables)),
        "mcp_servers": list(_servers(harness, settings)),
        "permission_modes": [
            Choice((mode, "yolo" if mode in form.unguarded else "guardian"), key)
            for pattern in form.modes
            for key, mode in found_at(settings, pattern)
            if isinstance(mode, str)
        ],
    }
    has_model = any(lookup(settings, *key) for key in form.models[:1])
    for name in filter(variables.get, form.opaque_variables):
        cause = f"${name} brings in settings that the policy cannot judge"
        yield Diagnostic(Rule.BREACH, cause, "Move them to `settings`.", policies[0].place())
    for bound in policies:
        for rule, noun in LISTS.items():
            patterns = getattr(bound.policy, rule)
            for choice in (one for one in choices[rule] if not _is_allowed(rule, patterns, one)):
                is_written = choice.key and lookup(settings, *choice.key) is not None
                if partial and not is_written:
                    yield not_checked(f"the {noun}, which another layer may set", bound.place())
                    continue
                cause = (
                    f"{bound.label} does not allow the {noun} `{Masker().text(choice.names[0])}`"
                )
                place = place_in(sources, choice.key) if is_written and sources else bound.place()
                remedy = f"Use one of: {', '.join(patterns)}." if patterns else "Remove it."
                if "guardian" in (patterns or ()):
                    remedy = "Remove it, or choose a mode that asks or has a sandbox."
                yield Diagnostic(Rule.BREACH, cause, remedy, place)
        if not has_model and not _matches(bound.policy.models, [""]):
            cause = f"{bound.label} limits the models, and {harness.title} would pick its own"
            remedy = "Set the model in the profile's `settings`."
            unset = Diagnostic(Rule.BREACH, cause, remedy, bound.place())
            yield not_checked("the model, which another layer may set") if partial else unset


def _models(harness: Harness, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
    for pattern in harness.choices.models:
        for key, found in found_at(settings, pattern):
            if isinstance(found, str) and found:
                yield Choice(harness.model_names(found, settings), key)
    for name in filter(variables.get, harness.choices.model_variables):
        yield Choice((variables[name],))


def _servers(harness: Harness, settings: Table) -> Iterator[Choice]:
    for key, server in harness.servers.found_in(settings) if harness.servers else ():
        is_on = server.get("enabled") is not False and server.get("disabled") is not True
        if is_on and not is_own(server):
            yield Choice((key[-1], *host(server.get("url"))), key)


def with_arguments(form: ChoiceForm, settings: Table, arguments: Sequence[str]) -> Table:
    """The settings as the harness's own options change them."""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == "--":
            break
        if word.startswith("--"):
            option, _, value = word.partition("=")
        else:
            option, value = word[:2], word[2:].removeprefix("=")
        if option in form.opaque:
            cause = f"`{option}` brings in settings that the policy cannot judge"
            raise fault(Rule.BREACH, cause, "Declare them in the config instead.")
        if option in form.switches:
            settings = with_value(settings, *form.switches[option])
        elif option in form.options:
            settings = with_value(settings, form.options[option], value or following)
        elif option in form.assignments:
            key, _, text = (value or following).partition("=")
            settings = layer(settings, with_value({}, tuple(key.strip().split(".")), _parsed(text)))
    return settings


def _parsed(text: str) -> Any:
    try:
        return load_toml(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text.strip().strip("\"'")


def too_old(
    policies: Sequence[Bound], harness: Harness, version: str | None
) -> Iterator[Diagnostic]:
    """`version` is None if the installed harness does not tell its own."""
    for bound in policies:
        least = table_at(vars(bound.policy), "min_versions").get(harness.kind)
        if least and _numbers(version or "") < _numbers(least):
            found = f"this one is {version}" if version else "this one does not tell its version"
            cause = f"{bound.label} needs {harness.title} {least} or newer, and {found}"
            yield Diagnostic(Rule.BREACH, cause, f"Upgrade {harness.title}.", bound.place())


def _numbers(version: str) -> list[int]:
    release, dash, _ = version.partition("-")
    numbers = [int(part) for part in re.findall(r"\d+", release)]
    # A pre-release comes before its release.
    return [*numbers, *[0] * (8 - len(numbers)), -len(dash)]
