"""The six quota services on the loopback mock, and a signed-in profile for each."""

import sqlite3
import sys
from contextlib import closing

from tests.logins import homes
from tests.support.issuer import Issuer
from tests.support.sandbox import write

# 2100-01-01T00:00:00Z
RESET, RESET_TEXT = 4102444800, "2100-01-01T00:00:00Z"
KEY = "made-up-plan-key"
PATHS = {
    "codex": "/backend-api/wham/usage",
    "claude": "/api/oauth/usage",
    "kimi": "/coding/v1/usages",
    "grok": "/grok/billing",
    "muse": "/muse-code/key",
    "zai": "/api/monitor/usage/quota/limit",
}
_FORMS = {
    form.kind: form for form in (homes.Codex, homes.Claude, homes.Kimi, homes.Grok, homes.Muse)
}
# Speaks JSON-RPC as Grok does, and takes its billing from the mock.
_GROK = """\
    #!{python} -IS
    import json, os, sys, urllib.error, urllib.request
    record = json.load(open(os.environ["GROK_HOME"] + "/auth.json"))
    given = {{"record": record, "arguments": sys.argv[1:], "environment": dict(os.environ)}}
    bearer = {{"Authorization": "Bearer " + next(iter(record.values()))["key"]}}
    print("starting up", flush=True)
    for line in sys.stdin:
        call = json.loads(line)
        answer = {{"result": {{"protocolVersion": 1}}}}
        if "method" not in call:
            continue
        if call["method"] == "_x.ai/billing":
            try:
                request = urllib.request.Request("{url}", json.dumps(given).encode(), bearer)
                answer = {{"result": json.loads(urllib.request.urlopen(request).read() or "null")}}
            except urllib.error.HTTPError as error:
                answer = {{"error": {{"code": -32603, "message": f"{{error}} {{bearer}}"}}}}
        print(json.dumps({{"jsonrpc": "2.0", "id": call["id"], "method": "note"}}))
        print(json.dumps({{"jsonrpc": "2.0", "id": call["id"], **answer}}), flush=True)
"""


def reply(service, used):
    """The least reply that says that `used` percent of a week is spent."""
    week = {"used_percent": used, "limit_window_seconds": 604800, "reset_at": RESET}
    period = {"type": "USAGE_PERIOD_TYPE_WEEKLY"}
    limit = {"type": "TOKENS_LIMIT", "number": 1, "percentage": used}
    return {
        "codex": {"rate_limit": {"primary_window": week}},
        "claude": {"seven_day": {"utilization": used, "resets_at": RESET_TEXT}},
        "kimi": {"usage": {"limit": 100, "used": used}},
        "grok": {"config": {"creditUsagePercent": used, "currentPeriod": period}},
        "muse": {"subs_usage": {"weekly": week}},
        "zai": {"success": True, "data": {"limits": [limit]}},
    }[service]


def provider_settings(base_url):
    return f"""
        model_provider = "plan"
        [model_providers.plan]
        base_url = "{base_url}"
        env_key = "PLAN_KEY"
    """


class Services:
    """answers  by profile: the mock's reply, or a callable that gives it"""

    def __init__(self, box, provider):
        self.box, self.provider, self.issuer = box, provider, Issuer(provider)
        self.answers, self.tables, self.homes, self.tokens = {}, {}, {}, {}
        url = provider.url
        box.env |= self.issuer.environment | {
            "MJ_QUOTA_CLAUDE_URL": url,
            "MJ_QUOTA_ZAI_URL": url,
            "KIMI_CODE_BASE_URL": f"{url}/coding/v1",
            "TBH_MINT_BASE_URL": url,
        }
        write(box.bin / "grok", _GROK.format(python=sys.executable, url=url + PATHS["grok"]), 0o755)
        provider.routes |= dict.fromkeys(PATHS.values(), self._answer)

    def add(self, name, service, used=0, *, table="", left=None):
        kind = "codex" if service == "zai" else service
        folder = self.box.home / name / kind
        self.answers[name] = 200, reply(service, used)
        self.declare(name, f'kind = "{kind}"\nhome = "{folder}"\n{table}')
        if service == "zai":
            write(folder / "config.toml", provider_settings("https://api.z.ai/api/v1"))
            write(folder / ".env", f"PLAN_KEY={KEY}-{name}")
            return
        self.homes[name], self.tokens[name] = (
            _FORMS[kind](folder),
            self.issuer.sign_in(name, left=left),
        )
        self.homes[name].put(self.tokens[name])
        if service == "codex":
            write(folder / "config.toml", f'chatgpt_base_url = "{self.provider.url}/backend-api"')
            self.box.apply(name)

    def declare(self, name, table):
        self.tables[name] = table
        self.box.config("".join(f"[profiles.{n}]\n{text}\n" for n, text in self.tables.items()))

    def asked(self, name=None):
        requests = [request for request in self.provider.requests if "profile" in request]
        return [request for request in requests if name in (None, request["profile"])]

    def rows(self, *args, **options):
        return {
            row["profile_id"]: row for row in self.box.json("quota", *args, **options)["profiles"]
        }

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.box.data / "default/mj.sqlite3")) as database, database:
            return database.execute(query, values).fetchall()

    def _answer(self, request):
        """Only the latest token of a grant is good."""
        live = {self.issuer.latest(tokens).access: name for name, tokens in self.tokens.items()}
        live |= {f"{KEY}-{name}": name for name in self.answers}
        request["profile"] = live.get(request["headers"]["authorization"].removeprefix("Bearer "))
        answer = self.answers.get(request["profile"], (401, {}))
        return answer() if callable(answer) else answer


def shares(services, *args, **options):
    return {name: row["remaining_percent"] for name, row in services.rows(*args, **options).items()}


def best(box, *names):
    write(box.bin / "claude", '#!/bin/sh\necho "$MJ_SESSION_ID" "$@"', 0o755)
    return box.mj("run", "--best", *names)
