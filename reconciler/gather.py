"""Finds the facts that profiles need: live, cached or absent."""

import os
import re
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
lazy from concurrent.futures import ThreadPoolExecutor

from mj.reconciler import caches
from mj.reconciler.host import credentials, fingerprints
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.sites import session_in
from mj.renderers.draft import Draft
from mj.renderers.runtimes import pins_of
from mj.schema.diagnostics import Fault, Rule, fault
from mj.schema.documents import unreadable
from mj.schema.facts import CatalogRequest, Facts, Network
lazy from mj.providers.catalog import CatalogError, fetch_catalog
lazy from mj.providers.codex import bundled_prompt
lazy from mj.reconciler.runtimes import installed_program

FRESH_SECONDS = 600
_FETCH_SECONDS = 8
_FETCH_SECONDS_WITH_CACHE = 2


def gather(
    project: Project, drafts: Sequence[Draft], network: Network, agreed: Container[tuple[str, str]]
) -> list[Facts | Fault]:
    """Providers are asked side by side."""
    prompts = _codex_prompts(project, [draft for draft in drafts if draft.needs.codex_prompt])

    is_wary = network is Network.FAMILIAR or (network is Network.REFRESH and project.is_cautious)

    def facts_for(draft: Draft) -> Facts | Fault:
        facts, request = Facts(codex_prompt=prompts.get(draft.name)), draft.needs.catalog
        try:
            if request and is_wary and (draft.name, request.url) not in agreed:
                facts.unfamiliar_provider = _has_moved(project, draft, request)
            if request and not facts.unfamiliar_provider:
                facts.catalog = _catalog(project, draft, request, network)
            if draft.needs.login_database:
                _read_login_database(str(draft.needs.login_database), facts)
        except Fault as failure:
            return failure
        return facts

    if (catalogs := sum(bool(draft.needs.catalog) for draft in drafts)) < 2:
        return [facts_for(draft) for draft in drafts]
    with ThreadPoolExecutor(min(catalogs, 64)) as pool:
        return list(pool.map(facts_for, drafts))


def _cache_name(draft: Draft, request: CatalogRequest) -> str:
    # By profile, because what a provider lists can depend on the key.
    host_and_path = re.sub(r"//[^/?#\\]*@", "//", request.url).partition("?")[0]
    return f"catalog-{draft.name}+{fingerprints.digest(b'', host_and_path)[:12]}.json"


def _has_moved(project: Project, draft: Draft, request: CatalogRequest) -> bool:
    """Whether the profile has or takes over a home, and this URL has never answered it."""
    if (project.folder / "cache" / _cache_name(draft, request)).exists():
        return False
    own = {one.id for one in project.config.sessions.values() if one.profile == draft.name}
    rows = project.state.sessions().values()
    return any(row.profile == draft.name or session_in(row.id) in own for row in rows)


def _catalog(project: Project, draft: Draft, request: CatalogRequest, network: Network) -> Any:
    name = _cache_name(draft, request)
    cached = caches.read(project, name)
    age = time.time() - cached.get("fetched_at", 0)
    fresh = cached.get("reply") and 0 <= age < FRESH_SECONDS and network is not Network.REFRESH
    if cached and (fresh or network is Network.OFFLINE):
        return cached["reply"]
    if network is Network.OFFLINE:
        cause = "no model catalog is cached for this profile, and mj is offline"
        raise fault(Rule.NO_CATALOG, cause, "Run it once without --offline.", request.place())

    try:
        reply = fetch_catalog(
            request, _FETCH_SECONDS_WITH_CACHE if cached.get("reply") else _FETCH_SECONDS
        )
    except CatalogError as error:
        cause = f"the models of {_host(request.url)} could not be fetched: {error}"
        remedy = "Check the provider's `base_url` and your network."
        if error.status in (401, 403):
            remedy = "Check the provider's key."
        if cached.get("reply"):
            cause += f"; using the list from {max(age, 0) / 60:,.0f} minutes ago"
            draft.report(Rule.STALE_CATALOG, cause, remedy, request.place())
            return cached["reply"]
        # Some providers have no list, and some have a key that only Codex can get.
        if error.status in (404, 405) or (error.status in (401, 403) and not request.headers):
            caches.write(project, name, {"reply": None})
            return None
        raise fault(Rule.NO_CATALOG, cause, remedy, request.place()) from None
    caches.write(project, name, {"fetched_at": time.time(), "reply": reply})
    return reply


def _host(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).netloc.rpartition("@")[2]
    return "the provider"


def _codex_prompts(project: Project, asking: Sequence[Draft]) -> dict[str, str | None]:
    """The recorded Codex is asked before the one on PATH, so that every caller gets one answer."""
    if not asking:
        return {}
    name = "codex-prompt.json"
    search_path = asking[0].variables.get("PATH") or project.environ.get("PATH", "")
    program = caches.read(project, name).get("program")
    if not (program and os.path.exists(program)):
        program = find_program("codex", search_path)
    shared = _codex_prompt(project, name, program, search_path)

    def of_pinned(profile: str) -> str | None:
        with suppress(Fault):
            if pin := pins_of(project.config, profile).get("harness"):
                program = installed_program(project, pin)
                return _codex_prompt(project, f"codex-prompt-{profile}.json", program, search_path)
        return None

    return {draft.name: of_pinned(draft.name) or shared for draft in asking}


def _codex_prompt(project: Project, name: str, program: str | None, search_path: str) -> str | None:
    known = caches.read(project, name)
    if (
        program
        and (stamp := list(fingerprints.stamp(os.stat(program)))) != known.get("stamp")
        and (prompt := bundled_prompt(program, search_path))
    ):
        known = {"program": os.path.abspath(program), "stamp": stamp, "prompt": prompt}
        caches.write(project, name, known)
    return known.get("prompt")


def _read_login_database(path: str, facts: Facts) -> None:
    folder, name = os.path.split(os.path.realpath(path))
    try:
        rows = credentials.rows(folder, name)
        facts.migrations = frozenset(credentials.migrations(folder, name))
    except OSError as error:
        raise unreadable(path, error) from None
    facts.login_rows = {row_id: row["integrationID"] for row_id, row in rows.items()}
