"""Each service's reply, read through `mj quota`."""

import json
import time

import pytest

from mj.reconciler.project import Project
from mj.schema.facts import Network
from mj.schema.version import VERSION
from mj.workflows.accounts import quota
from tests.support.provider import Provider
from tests.support.quota import KEY, PATHS, RESET, RESET_TEXT, Services, provider_settings, reply
from tests.support.sandbox import write

each_service = pytest.mark.parametrize("service", PATHS)
FIVE_HOURS, WEEK = 18000, 604800


@pytest.fixture
def services(box):
    with Provider() as provider:
        yield Services(box, provider)


def read(services, service, *bodies):
    """The report for each reply, and the first request."""
    for number, body in enumerate(bodies):
        services.add(f"p{number}", service)
        services.answers[f"p{number}"] = 200, body
    rows = list(services.rows().values())
    (request,) = services.asked("p0")
    assert request["path"].partition("?")[0] == PATHS[service]
    assert service == "grok" or request["headers"]["user-agent"] == f"mj/{VERSION}"
    return *rows, request


def windows(row, *more):
    names = ("label", "remaining_percent", "duration_seconds", "resets_at_epoch_seconds", *more)
    return [tuple(window[name] for name in names) for window in row["windows"]]


def test_codex_windows_are_named_by_their_length(services):
    def limit(seconds, used, **more):
        return {"used_percent": used, "limit_window_seconds": seconds, **more}

    spark = {"primary_window": limit(FIVE_HOURS, 130), "secondary_window": None}
    body = {
        "rate_limit": {
            "primary_window": limit(WEEK, 65, reset_at=RESET),
            "secondary_window": limit(FIVE_HOURS, 20.4),
        },
        "additional_rate_limits": [{"limit_name": "Spark", "rate_limit": spark}],
        "credits": {"has_credits": True, "unlimited": False, "balance": "12.5"},
        "rate_limit_reset_credits": {"available_count": 2},
    }
    relative = {"rate_limit": {"primary_window": limit(30 * 86400, 1, reset_after_seconds=9000)}}
    before = int(time.time())
    row, other, request = read(services, "codex", body, relative)
    assert windows(row, "model_scope") == [
        ("5H", 80, FIVE_HOURS, None, None),
        ("Week", 35, WEEK, RESET, None),
        ("5H (Spark)", 0, FIVE_HOURS, None, "Spark"),
    ]
    assert (row["remaining_percent"], row["banked_resets"], row["extra"]) == (
        35,
        2,
        "12.50 credits",
    )
    assert request["headers"]["chatgpt-account-id"] == "main"
    ((label, _, _, resets),) = windows(other)
    assert (label, before <= resets - 9000 <= time.time()) == ("Month", True)


def test_claude_prefers_its_list_of_limits_and_counts_current_grants(services):
    named = {
        "five_hour": {"utilization": 50.0, "resets_at": "2100-01-01T01:00:00.123456+01:00"},
        "seven_day": {"utilization": 0},
        "seven_day_opus": {"utilization": 9},
        "seven_day_fable": None,
    }
    limits = [
        {"kind": "session", "percent": 6, "resets_at": RESET_TEXT},
        {"kind": "weekly_all", "percent": 30},
        {"kind": "weekly_scoped", "percent": 40, "scope": {"model": {"display_name": "Fable"}}},
    ]
    grants = [
        {"resets_left": 1, "starts_at": "2020-01-01T00:00:00Z", "ends_at": RESET_TEXT},
        {"resets_left": 2, "ends_at": "2020-01-01T00:00:00Z"},
        {"resets_left": 4, "starts_at": RESET_TEXT},
    ]
    listed = named | {"limits": limits, "cedar_ember": {"eligible": True, "grants": grants}}
    new, old, request = read(services, "claude", listed, named)
    assert windows(new) == [
        ("5H", 94, FIVE_HOURS, RESET),
        ("Week", 70, WEEK, None),
        ("Week (Fable)", 60, WEEK, None),
    ]
    assert windows(old) == [
        ("5H", 50, FIVE_HOURS, RESET),
        ("Week", 100, WEEK, None),
        ("Week (Opus)", 91, WEEK, None),
    ]
    assert (new["banked_resets"], "banked_resets" in old) == (1, False)
    assert request["headers"]["anthropic-beta"] == "oauth-2025-04-20"


def test_kimi_counts_outrank_ratios(services):
    short = {"duration": 300, "timeUnit": "TIME_UNIT_MINUTE"}
    ratios = {
        "limit_5h": {"used_ratio": 0},
        "limit_7d": {"used_ratio": "0.9", "reset_at": RESET * 1000},
        "limit_month_code": {"used_ratio": 0.25, "resetAt": str(RESET)},
    }
    body = {
        "usage": {"limit": "200", "remaining": "140", "resetTime": RESET_TEXT},
        "limits": [{"window": short, "detail": {"limit": "100", "used": "5"}}],
        "usages": ratios,
    }
    both, alone, _ = read(services, "kimi", body, {"usages": ratios})
    assert windows(both, "used", "limit") == [
        ("5H", 95, FIVE_HOURS, None, 5, 100),
        ("Week", 70, WEEK, RESET, 60, 200),
        ("Month code", 75, None, RESET, None, None),
    ]
    assert windows(alone)[:2] == [("5H", 100, FIVE_HOURS, None), ("Week", 10, WEEK, RESET)]


def test_zai_calls_its_allowance_usage(services):
    short = {"type": "TOKENS_LIMIT", "unit": 3, "number": 5, "percentage": 99}
    limits = [
        {"type": "TIME_LIMIT", "unit": 5, "number": 1, "percentage": 100},
        short | {"usage": 1000, "currentValue": 100, "nextResetTime": RESET * 1000},
        {"type": "CREDIT_LIMIT", "unit": 6, "number": 1, "percentage": 12},
    ]
    good = {"success": True, "data": {"limits": limits}}
    row, failed, refused, _ = read(services, "zai", good, good | {"success": False}, {"code": 401})
    assert windows(row, "used", "limit") == [
        ("5H", 90, FIVE_HOURS, RESET, 100, 1000),
        ("Week", 88, WEEK, None, None, None),
    ]
    assert (failed["windows"], failed["error"]) == ([], "the service reported a failure")
    assert refused["error"] == "the service refused the key"


def test_muse_is_asked_seldom_and_its_minted_key_is_kept_nowhere(services, box):
    usage = {
        "weekly": {"used_percent": 25, "resets_at": RESET},
        "window": {"used_percent": 3, "window_duration_mins": 300, "resets_at": RESET - 1},
    }
    body = {"api_key": "minted-canary", "subs_usage": usage}
    row, unknown, request = read(services, "muse", body, body | {"subs_usage": None})
    assert windows(row) == [("5H", 97, FIVE_HOURS, RESET - 1), ("Week", 75, WEEK, RESET)]
    assert (unknown["remaining_percent"], request["body"]) == (None, {"onboard": False})
    assert "minted" not in box.mj("quota", "--refresh").stdout
    assert len(services.asked()) == 2
    assert not [p for p in box.data.rglob("*") if p.is_file() and b"minted" in p.read_bytes()]


def test_grok_runs_in_a_scratch_home_that_cannot_rotate_the_login(services, box):
    box.env["OTHER_API_KEY"] = "made-up"
    week = {"type": "USAGE_PERIOD_TYPE_WEEKLY", "end": RESET_TEXT}
    old = {"monthlyLimit": {"val": 4000}, "used": {"val": 1000}, "billingPeriodEnd": RESET_TEXT}
    configs = [
        {"creditUsagePercent": 42.4, "currentPeriod": week},
        {"currentPeriod": {"type": "USAGE_PERIOD_TYPE_MONTHLY"}},
        old,
    ]
    *rows, request = read(services, "grok", *({"config": config} for config in configs))
    assert [windows(row) for row in rows] == [
        [("Week", 58, WEEK, RESET)],
        [("Month", 100, None, None)],
        [("Month", 75, None, RESET)],
    ]
    given = request["body"]
    assert given["arguments"] == ["agent", "stdio"]
    assert "refresh" not in json.dumps(given["record"])
    assert "OTHER_API_KEY" not in given["environment"]
    assert not list(box.data.rglob("auth.json"))


def test_grok_that_is_missing_or_ends_is_an_error_row(services, box):
    services.add("work", "grok")
    write(box.bin / "grok", "#!/bin/sh\n", 0o755)
    assert "it ended without answering" in services.rows()["work"]["error"]
    (box.bin / "grok").unlink()
    assert services.rows()["work"]["error"] == "`grok` is not installed"


def test_grok_that_never_answers_is_ended(services, box, monkeypatch):
    services.add("work", "grok")
    write(box.bin / "grok", "#!/bin/sh\nsleep 1000 &\nsleep 1000", 0o755)
    monkeypatch.setattr("mj.providers.quota.grok._SECONDS", 0.2)
    (report,), _ = quota.read(Project.open(None, box.env), [], Network.AS_NEEDED)
    assert report.error == "`grok` failed: it did not answer in 0.2 seconds"


@each_service
def test_a_401_is_an_error_row_that_quotes_nothing(services, box, service):
    services.add("work", service)
    secret = services.tokens["work"].access if services.tokens else KEY
    services.answers["work"] = 401, {"error": f"bad token {secret}"}
    done = box.mj("quota", "--json")
    (row,) = json.loads(done.stdout)["profiles"]
    assert (row["windows"], row["remaining_percent"]) == ([], None)
    assert row["error"] == "the service refused the login or key (HTTP 401)"
    assert "warning[MJ601]: profile work" in done.stderr
    kept = [*box.data.glob(".user/quota/*"), box.data / "default/mj.sqlite3"]
    assert secret not in done.stdout + done.stderr + str([path.read_bytes() for path in kept])
    assert len(services.asked()) == 1


@each_service
def test_a_429_holds_every_later_process_back(services, service):
    services.add("work", service)
    services.answers["work"] = 429, {}, {"Retry-After": "7200"}
    before = time.time()
    first = services.rows()["work"]
    # Grok passes on no header, so it gets the usual wait.
    since = first["rate_limited_until_epoch_seconds"] - (900 if service == "grok" else 7200)
    assert before <= since <= time.time() + 1
    assert first["error"] == "the service is limiting requests"
    services.answers["work"] = 200, reply(service, 10)
    assert services.rows("--refresh")["work"]["error"] == first["error"]
    assert len(services.asked()) == 1


@each_service
def test_an_empty_reply_is_unknown_and_never_full(services, service):
    *rows, _ = read(services, service, b"", {})
    found = {(row["error"], row["remaining_percent"], len(row["windows"])) for row in rows}
    assert found == {("the reply holds no quota", None, 0)}


@pytest.mark.parametrize("service", ["claude", "kimi", "muse", "zai"])
def test_values_of_the_wrong_kind_are_unknown(services, service):
    odd = [float("nan"), float("inf"), -1, True, "many", [1], {"a": 1}, 10**400, None]
    *rows, _ = read(services, service, *(reply(service, used) for used in odd), "<html>", [1])
    assert [(row["remaining_percent"], bool(row["error"])) for row in rows] == [(None, True)] * 11


def test_a_models_name_cannot_reach_the_terminal_as_codes(services, box):
    scope = {"model": {"display_name": "\x1b[2J"}}
    read(services, "claude", {"limits": [{"kind": "weekly_scoped", "percent": 1, "scope": scope}]})
    assert "Week (?)" in box.mj("quota").stdout


def test_profiles_without_a_subscription_ask_nobody(services, box):
    box.env |= {"PLAN_KEY": KEY, "DEEPSEEK_API_KEY": KEY}
    for name, host in (("deepseek", "api.deepseek.com"), ("lookalike", "api.z.ai.example.test")):
        write(box.home / name / "config.toml", provider_settings(f"https://{host}/v1"))
        services.declare(name, f'kind = "codex"\nhome = "~/{name}"')
    write(box.home / "key/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": KEY})
    services.declare("key", 'kind = "codex"\nhome = "~/key"')
    services.declare("bedrock", 'kind = "claude"\nenvironment.CLAUDE_CODE_USE_BEDROCK = "1"')
    services.declare("dsh", 'kind = "dsh"')
    services.declare("open", 'kind = "opencode"')
    notes = {name: row["extra"] for name, row in services.rows().items()}
    assert notes == dict.fromkeys(services.tables, "API") | {"open": "n/a"}
    assert services.provider.requests == []


def test_keys_stand_in_for_logins(services):
    zhipu = 'settings.env.ANTHROPIC_BASE_URL = "https://open.bigmodel.cn/api/anthropic"'
    for name, kind, service, variable, more in (
        ("kimi", "kimi", "kimi", "KIMI_API_KEY", ""),
        ("token", "claude", "claude", "CLAUDE_CODE_OAUTH_TOKEN", ""),
        ("zhipu", "claude", "zai", "ANTHROPIC_AUTH_TOKEN", zhipu),
    ):
        services.declare(name, f'kind = "{kind}"\nenvironment.{variable} = "{KEY}-{name}"\n{more}')
        services.answers[name] = 200, reply(service, 40)
    found = [(row["provider"], row["remaining_percent"]) for row in services.rows().values()]
    assert found == [("Kimi", 60), ("Anthropic", 60), ("Zhipu", 60)]
