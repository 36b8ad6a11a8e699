"""Which service a Codex profile talks to, and with what key."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

from mj.renderers.dotenv import read_dotenv
from mj.renderers.draft import Draft
from mj.renderers.logins import text
from mj.schema.diagnostics import Place, Rule, suggest
from mj.schema.documents import Source, place_in
from mj.schema.facts import CatalogRequest
from mj.schema.values import Table, table_at

_BUILT_IN = ("openai", "amazon-bedrock", "amazon-bedrock-runtime", "ollama", "lmstudio")


def resolve(draft: Draft, settings: Table, sources: list[Source]) -> bool:
    """Check the provider and ask for its catalog. Returns whether it uses the OpenAI login."""
    name = settings.get("model_provider", "openai")
    if name not in _BUILT_IN:
        uses_login = _resolve_custom(draft, str(name), settings, sources)
    else:
        uses_login = name == "openai"
        if draft.profile.guardian_review_model:
            cause = "`guardian_review_model` applies only with a custom model provider"
            place = draft.place("guardian_review_model")
            draft.report_missing(
                Rule.INVALID_VALUE, cause, "Remove it.", place, "a custom provider"
            )
    if not uses_login:
        if draft.auth == "login":
            cause = f'the profile has auth = "login", but the provider `{name}` does not use one'
            remedy = 'Remove `model_provider`, or set auth = "api-key".'
            draft.report(Rule.WRONG_PAYER, cause, remedy, place_in(sources, ("model_provider",)))
        draft.auth = "api-key"
    return uses_login


def _resolve_custom(draft: Draft, name: str, settings: Table, sources: list[Source]) -> bool:
    at = ("model_providers", name)
    provider = table_at(settings, *at)
    if not provider:
        cause = f"`model_provider` is `{name}`, but there is no [model_providers.{name}] table"
        remedy = suggest(name, [*table_at(settings, "model_providers"), *_BUILT_IN])
        place = place_in(sources, ("model_provider",))
        draft.report_missing(Rule.HARNESS_REJECTS, cause, remedy, place, f"the provider `{name}`")
        return draft.auth == "login"

    def report(rule: Rule, problem: str, remedy: str, *key: str) -> None:
        draft.report(rule, f"the provider `{name}` {problem}", remedy, place_in(sources, at + key))

    if provider.get("wire_api", "responses") != "responses":
        remedy = 'Set wire_api = "responses", with a service that speaks that API.'
        report(
            Rule.HARNESS_REJECTS, "has a `wire_api` that Codex does not speak", remedy, "wire_api"
        )
    base_url = text(provider.get("base_url")) or ""
    if not re.match(r"https?://[^/\s]", base_url) and (base_url or not draft.partial):
        remedy = 'Set one, such as base_url = "https://api.example.com/v1".'
        report(Rule.HARNESS_REJECTS, "has no http or https `base_url`", remedy, "base_url")
    key_settings = [key for key in ("env_key", "experimental_bearer_token") if key in provider]
    for key in key_settings[:1]:
        if not text(provider[key]):
            report(Rule.HARNESS_REJECTS, f"has a blank `{key}`", "Give it a value.", key)

    uses_login = provider.get("requires_openai_auth") is True
    if uses_login and key_settings:
        problem = f"has both `requires_openai_auth` and `{key_settings[0]}`"
        remedy = "Remove `requires_openai_auth`, unless your OpenAI login is meant to go there."
        report(Rule.PROVIDER_AUTH, problem, remedy, "requires_openai_auth")
    elif not (
        draft.partial
        or uses_login
        or key_settings
        or provider.keys() & {"auth", "env_http_headers", "http_headers"}
    ):
        remedy = "If it needs one, set `env_key`. Codex does not send it a key from auth.json."
        report(Rule.PROVIDER_AUTH, "gets no key", remedy)

    if variable := text(provider.get("env_key")):
        _require_key(draft, name, variable, lambda: place_in(sources, (*at, "env_key")))
    if uses_login and not key_settings:
        return True  # A gateway to OpenAI, for which Codex's own list of models is the right one.

    draft.secrets |= {text(provider.get("experimental_bearer_token")) or ""} - {""}
    query = urlencode(table_at(provider, "query_params"))
    url = f"{base_url.rstrip('/')}/models{'?' if query else ''}{query}"
    draft.needs.catalog = CatalogRequest(
        url, partial(_headers, draft, provider), lambda: place_in(sources, (*at, "base_url"))
    )
    draft.needs.codex_prompt = True
    return uses_login


def _headers(draft: Draft, provider: Table) -> dict[str, str]:
    def value_of(variable: str) -> str | None:
        return _variable(draft, variable)[0] or draft.deferred.get(variable, lambda: None)()

    headers = {key: str(value) for key, value in table_at(provider, "http_headers").items()}
    for header, variable in table_at(provider, "env_http_headers").items():
        if value := value_of(str(variable)):
            headers[header] = value
    variable = text(provider.get("env_key"))
    if token := value_of(variable) if variable else text(provider.get("experimental_bearer_token")):
        headers["Authorization"] = f"Bearer {token.strip()}"
    return headers


def _require_key(
    draft: Draft, provider: str, variable: str, place: Callable[[], Place | None]
) -> None:
    token, source = _variable(draft, variable)
    if token:
        draft.variables[variable] = token
        draft.secrets.add(token)
    elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,40}", variable):
        cause = f"the `env_key` of the provider `{provider}` is not a variable's name"
        draft.report(Rule.INVALID_VALUE, cause, "Name the variable, not the key itself.", place())
        return
    elif isinstance(draft.profile.environment.get(variable, ""), str):
        cause = f"the provider `{provider}` needs {variable}, which is not set"
        remedy = (
            f"Export {variable}, or put it in secrets.toml and add {variable} = "
            f'{{ from_secret = "{variable}" }} to [profiles.{draft.name}.environment].'
        )
        draft.report_unset(variable, cause, remedy, place())
    draft.key_sources[variable] = source


def _variable(draft: Draft, name: str) -> tuple[str | None, str]:
    """As Codex will see it: the home's .env wins, and a profile's entry never falls back."""
    for dotenv in [path for root in draft.roots if draft.exists(path := root / ".env")][-1:]:
        if value := text(read_dotenv(draft, dotenv).get(name)):
            return value, str(dotenv)
    if name in draft.profile.environment:
        return None if draft.defer(name) else text(draft.declared(name)), draft.source_of(name)
    return text(draft.around.environ.get(name)), draft.source_of(name)


def keep_login_in_file(draft: Draft, settings: Table, sources: list[Source]) -> Table:
    """A keyring entry is named after its home's path, so a staged home cannot see it."""
    key = "cli_auth_credentials_store"
    store = settings.get(key)
    if store not in ("keyring", "auto"):
        return settings
    if draft.auth == "login" and (
        store == "keyring" or not (draft.partial or draft.exists(draft.home / "auth.json"))
    ):
        draft.report(
            Rule.LOGIN_HIDDEN if store == "keyring" else Rule.HARNESS_DROPS,
            "a login that Codex keeps in the OS keyring cannot reach a staged home",
            f'Set {key} = "file", then run `codex login` with the profile\'s home as CODEX_HOME.',
            place_in(sources, (key,)),
        )
    return settings | {key: "file"}
