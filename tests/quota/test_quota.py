"""`mj quota` as a whole, its history, and `mj run --best`."""

import json
import re
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest

from mj.providers.quota import locate
from mj.reconciler.project import Project
from mj.schema.facts import Network
from mj.workflows.accounts.quota import remaining_shares
from mj.workflows.accounts.quota.source import Source
from tests.declared.support import holders
from tests.logins.homes import KimiGlobal, install_claude_stand_in
from tests.support.live import read, until
from tests.support.paths import MJ
from tests.support.provider import Provider
from tests.support.quota import KEY, RESET, best, provider_settings, reply, shares
from tests.support.sandbox import write

# As Mjolnir's manual prints it.
QUERY = """
SELECT h.id, datetime(h.sampled_at_epoch_seconds, 'unixepoch') AS sampled_utc, h.identity,
 w.value ->> '$.label' AS window, w.value ->> '$.model_scope' AS model_scope,
 w.value ->> '$.remaining_percent' AS remaining_percent, w.value ->> '$.used' AS used,
 w.value ->> '$.limit' AS allowance, w.value ->> '$.duration_seconds' AS duration_seconds,
 w.value ->> '$.resets_at_epoch_seconds' AS resets_at_epoch_seconds,
 h.body ->> '$.banked_resets' AS banked_resets, h.body ->> '$.error' AS error,
 h.body ->> '$.extra' AS note,
 h.body ->> '$.rate_limited_until_epoch_seconds' AS probe_held_until
FROM quota_history h
LEFT JOIN json_each(h.body, '$.windows') w ON true
WHERE h.profile_id = 'codex'
ORDER BY h.sampled_at_epoch_seconds, h.id, w.key;
"""


def let_time_pass(box, seconds):
    for path in box.data.glob(".user/quota/*.json"):
        kept = json.loads(path.read_text())
        write(path, kept | {name: kept[name] - seconds for name in ("asked_at", "held_until")})


def test_bars_resets_error_rows_and_a_summary_that_takes_the_lowest(services, box):
    for name, used in (("work", 25), ("home", 90), ("down", 0)):
        services.add(name, "claude", used)
    services.add("private", "claude", 100, table="quota = false")
    services.add("off", "claude", table="enabled = false")
    services.declare("away", 'kind = "claude"\nhome = "~/nowhere"\noptional = true')
    services.answers["down"] = 500, {}
    printed = box.mj("quota", env={"TZ": "UTC"}).stdout
    assert re.sub(r"in \d+d \d+h", "in TIME", printed).splitlines() == [
        "PROFILE  WINDOW  LEFT                       RESETS",
        "work     Week    ███████████████░░░░░  75%  in TIME (Fri 01 Jan 00:00)",
        "home     Week    ██░░░░░░░░░░░░░░░░░░  10%  in TIME (Fri 01 Jan 00:00)",
        "down             error                      the service answered HTTP 500",
        "",
        "PROVIDER   LOWEST                     OF",
        "Anthropic  ██░░░░░░░░░░░░░░░░░░  10%  home, Week (3 profiles, 1 unknown)",
    ]
    assert {request["profile"] for request in services.asked()} == {"work", "home", "down"}
    named = box.json("quota", "private", "work")
    assert [row["remaining_percent"] for row in named["profiles"]] == [0, 75]
    assert [row["remaining_percent"] for row in named["providers"]] == [75]
    assert "##.." in box.mj("quota", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "Did you mean `work`" in box.mj("quota", "wrok", status=1).stderr


def test_twenty_profiles_are_asked_at_once(services):
    everyone = threading.Barrier(20, timeout=8)
    for number in range(20):
        services.add(f"p{number}", "claude")
        services.answers[f"p{number}"] = lambda: (200, reply("claude", everyone.wait()))
    assert sorted(shares(services).values()) == list(range(81, 101))


def test_profiles_of_one_home_share_a_request(services):
    services.add("work", "claude", 30)
    services.declare("twin", services.tables["work"])
    assert shares(services, "--refresh") == {"work": 70, "twin": 70}
    assert (len(services.asked()), services.sql("select count(*) from quota_history")) == (
        1,
        [(2,)],
    )


def test_a_blocked_or_signed_out_profile_has_a_row_and_stops_no_other(services):
    services.add("work", "claude", 30)
    services.add("wrong", "claude", table='account = "other@*"')
    services.declare("typo", 'kind = "claude"\nenabeld = true')
    services.declare("out", 'kind = "codex"')
    errors = {name: row["error"] for name, row in services.rows(status=1).items()}
    assert (errors.pop("work"), errors.pop("out")) == (None, "not signed in")
    assert [error[:22] for error in errors.values()] == ["the profile is blocked"] * 2
    assert len(services.asked()) == 1


def test_an_answer_is_reused_for_a_minute_and_offline_at_any_age(services, box):
    services.add("work", "claude", 30)
    assert services.rows("--offline")["work"]["error"] == "nothing is cached"
    assert shares(services) == {"work": 70}
    services.answers["work"] = 200, reply("claude", 40)
    assert (shares(services), shares(services, "--refresh")) == ({"work": 70}, {"work": 60})
    services.answers["work"] = 200, reply("claude", 50)
    let_time_pass(box, 61)
    assert (shares(services, "--offline"), shares(services)) == ({"work": 60}, {"work": 50})
    assert services.sql("select count(*) from quota_history") == [(3,)]
    for path in box.data.glob(".user/quota/*.json"):
        write(path, "[")
    assert shares(services) == {"work": 50}


def test_a_hold_shows_the_last_windows_binds_other_projects_and_ends(services, box):
    services.add("work", "claude", 30)
    services.rows()
    services.answers["work"] = 429, {}, {"Retry-After": "300"}
    assert re.search(r"limiting.*\n.*70%.*\n.*as of", box.mj("quota", "--refresh").stdout)
    services.answers["work"] = 200, reply("claude", 40)
    other = write(
        box.root / "other.toml", f'project = "b"\n[profiles.x]\n{services.tables["work"]}'
    )
    assert shares(services, "--refresh", "-c", other) == {"x": 70}
    let_time_pass(box, 301)
    assert (shares(services), len(services.asked())) == ({"work": 60}, 3)


def test_a_wait_is_a_date_or_seconds_within_a_minute_and_six_hours(services):
    before = int(time.time())
    waits = {"0": 60, "999999999": 21600, "soon": 900, formatdate(before + 4000, usegmt=True): 4000}
    for number, header in enumerate(waits):
        services.add(f"p{number}", "claude")
        services.answers[f"p{number}"] = 429, {}, {"Retry-After": header}
    for row, wait in zip(services.rows().values(), waits.values(), strict=True):
        assert before <= row["rate_limited_until_epoch_seconds"] - wait <= time.time() + 1


def test_muse_waits_twice_as_long_after_each_refusal(services, box):
    services.add("work", "muse")
    services.answers["work"] = 429, {}
    for wait in (1800, 3600):
        before = time.time()
        held = services.rows()["work"]["rate_limited_until_epoch_seconds"]
        assert before <= held - wait <= time.time() + 1
        let_time_pass(box, wait + 1)


def test_a_redirect_is_not_followed(services):
    services.add("work", "claude")
    with Provider() as elsewhere:
        services.answers["work"] = 307, {}, {"Location": elsewhere.url}
        assert services.rows()["work"]["error"] == "the service answered HTTP 307"
        assert elsewhere.requests == []


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize(
    ("service", "line"),
    [
        ("codex", 'settings.chatgpt_base_url = "ELSEWHERE/backend-api"'),
        ("kimi", 'environment.KIMI_CODE_BASE_URL = "ELSEWHERE/coding/v1"'),
        ("kimi", 'settings.providers."managed:kimi-code".base_url = "ELSEWHERE/coding/v1"'),
        ("muse", 'environment.TBH_MINT_BASE_URL = "ELSEWHERE"'),
    ],
)
def test_an_address_in_the_config_counts_only_once_applied(services, box, service, line, applied):
    services.add("work", service)
    del box.env["KIMI_CODE_BASE_URL"]
    if applied:
        box.apply()
    else:
        shutil.rmtree(box.data, ignore_errors=True)
    with Provider() as elsewhere:
        services.declare("work", services.tables["work"] + line.replace("ELSEWHERE", elsewhere.url))
        assert "has not been applied" in services.rows()["work"]["error"]
        assert elsewhere.requests == []
        box.apply()
        services.rows()
        assert len(elsewhere.requests) == 1


def test_an_unapplied_variable_picks_no_address_program_or_issuer(services, box):
    services.add("claude", "claude", 10)
    services.add("grok", "grok", 20)
    services.add("kimi", "kimi", 30, left=-10)
    box.apply("--offline")
    write(box.repo / "bin/grok", f"#!/bin/sh\n: > {box.root}/ran", 0o755)
    with Provider() as elsewhere:
        for name, variable, value in (
            ("claude", "MJ_QUOTA_CLAUDE_URL", elsewhere.url),
            ("grok", "PATH", box.repo / "bin"),
            ("kimi", "KIMI_CODE_OAUTH_HOST", elsewhere.url),
        ):
            services.declare(name, f'{services.tables[name]}environment.{variable} = "{value}"')
        assert shares(services) == {"claude": 90, "grok": 80, "kimi": 70}
        assert (elsewhere.requests, (box.root / "ran").exists()) == ([], False)


def test_a_key_in_use_is_not_sent_to_a_new_provider(services, box):
    services.add("work", "zai")
    settings = write(box.home / "work/codex/config.toml", provider_settings(services.provider.url))
    box.apply()
    write(settings, provider_settings("https://api.z.ai/api/v1"))
    assert "`base_url` has not been applied" in services.rows()["work"]["error"]
    assert services.asked() == []


def test_each_token_goes_to_its_own_service_by_default(services, box):
    for service in ("codex", "claude", "kimi", "muse", "zai"):
        services.add(service, service)
    (box.home / "codex/codex/config.toml").unlink()
    box.apply("codex")
    KimiGlobal(box.home / "global").put(services.issuer.sign_in())
    services.declare("global", 'kind = "kimi"\nhome = "~/global"')
    environ = {name: text for name, text in box.env.items() if not name.endswith("_URL")}
    # It names the mainland's service, which is not the one for a global login.
    project = Project.open(None, environ | {"KIMI_CODE_BASE_URL": "https://api.kimi.com/coding/v1"})
    recorded = project.state.sessions().values()
    assert [locate(Source.of(project, n, recorded).account()).url for n in services.tables] == [
        "https://chatgpt.com/backend-api/wham/usage",
        "https://api.anthropic.com/api/oauth/usage?cedar_ember=1",
        "https://api.kimi.com/coding/v1/usages",
        "https://api.meta.ai/muse-code/key",
        "https://api.z.ai/api/monitor/usage/quota/limit",
        "https://api.kimi.ai/coding/v1/usages",
    ]


@pytest.mark.parametrize("service", ["codex", "claude", "kimi", "muse"])
def test_an_expired_login_is_renewed_once_for_all_its_copies(services, box, service):
    install_claude_stand_in(box.bin, f"{services.provider.url}/oauth/token")
    services.add("work", service, 30)
    services.declare("twin", services.tables["work"])
    box.apply()
    home, issuer = services.homes["work"], services.issuer
    services.tokens["work"] = expired = issuer.sign_in("work", left=-10)
    home.put(expired)
    assert shares(services) == {"work": 70, "twin": 70}
    assert (len(issuer.requests), issuer.revoked) == (1, set())
    assert home.holds(issuer.latest(expired))
    assert type(home)(box.staged("twin")).follows(issuer.latest(expired))


@pytest.mark.parametrize("service", ["claude", "kimi"])
def test_an_expired_login_is_renewed_before_any_apply_and_leaves_no_copy(services, box, service):
    install_claude_stand_in(box.bin, f"{services.provider.url}/oauth/token")
    services.add("work", service, 30, left=-10)
    assert services.rows("--offline")["work"]["error"] == "nothing is cached"
    assert shares(services) == {"work": 70}
    latest = services.issuer.latest(services.tokens["work"])
    assert services.homes["work"].holds(latest)
    assert holders(box.data, latest.access) == []
    assert box.json("apply", "--yes")["diagnostics"] == []
    assert (len(services.issuer.requests), services.issuer.revoked) == (1, set())


def test_a_refused_token_is_replaced_by_a_sessions_newer_one(services, box):
    services.add("work", "codex", 30)
    staged = type(services.homes["work"])(box.staged("work"))
    staged.put(services.issuer.rotate(services.tokens["work"]))
    assert shares(services) == {"work": 70}
    assert ([r["profile"] for r in services.asked()], services.issuer.requests) == (
        [None, "work"],
        [],
    )


def test_quota_changes_no_staged_file_and_no_plan(services, box):
    def staged():
        paths = box.data.glob("default/homes/**/*")
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}

    services.add("work", "codex", 100)
    services.add("new", "claude")
    write(box.home / "work/codex/AGENTS.md", "pending")
    before = staged(), box.json("plan")
    assert shares(services) == {"work": 0, "new": 100}
    assert (staged(), box.json("plan")) == before


def test_another_clone_reads_and_records_nothing(services, box):
    services.add("work", "codex", 30)
    clone = shutil.copytree(box.repo, box.root / "clone")
    assert shares(services, "-c", clone) == {"work": 70}
    assert services.sql("select * from quota_history") == []


def test_mjolnirs_query_runs_unchanged(services):
    services.add("codex", "codex")
    banked = {"rate_limit_reset_credits": {"available_count": 1}}
    for answer in ((200, reply("codex", 20) | banked), (429, {}), (200, {})):
        services.answers["codex"] = answer
        held = services.rows("--refresh")["codex"].get("rate_limited_until_epoch_seconds")
    good, failed = services.sql(QUERY)
    assert good[3:] == ("Week", None, 80, None, None, 604800, RESET, 1, None, None, None)
    assert failed[3:] == (*[None] * 8, "the service is limiting requests", None, held)
    assert good[2] == failed[2] != ""


def test_history_is_drawn_and_outlives_its_profile(services, box):
    services.add("work", "claude")
    assert "No quota was recorded" in box.mj("quota", "--history").stdout
    for answer in (0, 50, None, 95):
        services.answers["work"] = (500, {}) if answer is None else (200, reply("claude", answer))
        services.rows("--refresh")
    services.sql(
        "update quota_history set sampled_at_epoch_seconds = ? + id * 86400",
        int(time.time()) - 388800,
    )
    box.config('[profiles.other]\nkind = "claude"')
    assert box.mj("quota", "--history", "work").stdout.splitlines()[1:] == [
        "work     Week      5%    █▄ ▁",
        "work     failures  1       x ",
    ]
    assert len(box.json("quota", "--history", "--days", "2")["samples"]) == 2
    assert box.json("quota", "--history", "other")["samples"] == []
    assert "Did you mean" in box.mj("quota", "--history", "wrok", status=1).stderr


@contextmanager
def watching(box, *args):
    log = box.root / "log"
    with log.open("w") as out:
        process = subprocess.Popen([MJ, "watch", *args], env=box.env, stdout=out, stderr=out)
    try:
        until(lambda: "created" in read(log))
        yield log
    finally:
        process.terminate()
        assert process.wait(30) == 0, read(log)


def test_watch_samples_follows_the_config_and_tells_a_failure_once(services, box):
    def samples(name):
        return len(services.sql("select 1 from quota_history where profile_id = ?", name))

    services.add("work", "claude", 30)
    services.add("private", "claude", table="quota = false")
    with watching(box, "--quota-every", "1") as log:
        until(lambda: samples("work") >= 2)
        services.add("later", "kimi")
        services.answers["later"] = 500, {}
        until(lambda: samples("later") >= 3)
        box.config("[")
        seen = samples("work")
        until(lambda: samples("work") >= seen + 2)
    assert read(log).count("HTTP 500") == 1
    assert (samples("private"), services.asked("private")) == (0, [])


def test_a_wedged_service_delays_no_file_in_watch(services, box):
    services.add("work", "claude")
    release = threading.Event()
    services.answers["work"] = lambda: release.wait(30) and (200, reply("claude", 30))
    with watching(box, "--quota-every", "1"):
        until(services.asked)
        write(box.home / "work/claude/CLAUDE.md", "new")
        until(lambda: read(box.data / "default/homes/work/claude/CLAUDE.md") == "new")
        assert services.sql("select * from quota_history") == []
        release.set()


def test_best_runs_the_named_profile_whose_tightest_window_is_fullest(services, box):
    for name, used in (("a", 60), ("b", 10), ("c", 40), ("unnamed", 0)):
        services.add(name, "claude", used)
    services.answers["b"][1]["five_hour"] = {"utilization": 95}
    services.answers["c"][1]["seven_day_opus"] = {"utilization": 100}
    done = best(box, "a", "b", "c", "--", "-p", "hello")
    assert done.stdout == "c -p hello\n"
    assert "mj: chose c; quota left: a 40%, b 5%, c 60%" in done.stderr
    assert services.asked("unnamed") == []
    box.mj("run", "--best", status=1)
    assert "Did you mean" in box.mj("run", "--best", "a", "unamed", status=1).stderr
    box.mj("run", "a", "b", status=2)


def test_best_puts_the_unknown_between_the_spent_and_the_rest(services, box):
    for name, used in (("refused", 0), ("spent", 100), ("down", 0), ("low", 99), ("equal", 99)):
        services.add(name, "claude", used)
    services.answers |= {"refused": (401, {}), "down": (500, {})}
    services.add("off", "claude", table="enabled = false")
    services.declare("typo", 'kind = "claude"\nenabeld = true')
    services.declare("api", f'kind = "claude"\nenvironment.ANTHROPIC_API_KEY = "{KEY}"')
    names = ["off", "typo", "refused", "spent", "down", "low", "equal", "api"]
    chosen = [best(box, *names[:count]).stdout.strip() for count in (4, 5, 7, 8)]
    assert chosen == ["spent", "down", "low", "api"]


def test_best_takes_sessions_and_passes_over_a_window_that_has_reset(services, box):
    services.add("a", "claude", 50)
    services.add("b", "claude", 10, table='[sessions.side]\nprofile = "b"')
    services.answers["b"][1]["five_hour"] = {
        "utilization": 100,
        "resets_at": "2020-01-01T00:00:00Z",
    }
    assert best(box, "a", "side").stdout == "side\n"


def test_remaining_shares_for_library_users(services, box):
    services.add("work", "claude", 30)
    services.add("private", "claude", table="quota = false")
    services.rows()
    found = remaining_shares(Project.open(None, box.env), ["work", "private"], Network.OFFLINE)
    assert found == {"work": 70, "private": None}
