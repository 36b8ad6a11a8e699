"""What `mj usage` reports: prices, periods and the three forms of output."""

import csv
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from mj.renderers.harnesses.records.base import Tokens
from mj.workflows.accounts.usage import prices
from tests.support.sandbox import write
from tests.support.usage import SONNET, append, column, event, reply, response, stage, total


@pytest.fixture
def say(box):
    (home,) = stage(box, work="claude")
    return lambda *records: append(home / "projects/-src/a.jsonl", *records)


def test_json_has_the_fields_of_a_row(box, say):
    say(reply("m", usage={"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}))
    report = box.json("usage")
    assert report["format"] == 1
    assert report["rows"] == [
        {
            "period": None,
            "session": "work",
            "profile": "work",
            "model": SONNET,
            "input_tokens": 100,
            "cache_read_tokens": 1000,
            "cache_write_tokens": 200,
            "output_tokens": 10,
            "cost_usd": pytest.approx((100 * 3 + 1000 * 0.3 + 200 * 3.75 + 10 * 15) / 1e6),
            "partial": False,
            "unpriced": False,
        }
    ]


def test_cache_writes_for_an_hour_cost_more(box, say):
    writes = {"cache_creation": {"ephemeral_1h_input_tokens": 400}}
    say(reply("m", 0, usage={"input_tokens": 0, "cache_creation_input_tokens": 1000} | writes))
    assert column(box, "cost_usd") == {SONNET: pytest.approx((600 * 3.75 + 400 * 6) / 1e6)}


def test_each_request_has_its_own_rate_and_unrecorded_calls_the_base_rate(box, say):
    totals = {SONNET: {"inputTokens": 900_000}}
    say(*(reply(name, 0, usage={"input_tokens": 150_000}) for name in "ab"))
    assert column(box, "cost_usd") == {SONNET: pytest.approx(0.9)}
    say(reply("long", 0, usage={"input_tokens": 300_000}))
    assert column(box, "cost_usd") == {SONNET: pytest.approx(0.9 + 1.8)}
    say({"type": "cost-state", "sessionId": "s1", "modelUsage": totals})
    assert column(box, "cost_usd") == {SONNET: pytest.approx(0.9 + 1.8 + 0.9, abs=1e-4)}


def test_price_is_that_of_the_requests_day(box, say):
    long = {"model": "claude-opus-4-6", "usage": {"input_tokens": 300_000}}
    say(*(reply(month, 0, at=f"2026-{month}-10T00:00:00Z", **long) for month in ("02", "04")))
    assert column(box, "cost_usd", "--by", "month", by="period") == {"2026-02": 3, "2026-04": 1.5}


def test_price_is_that_of_the_provider_which_served_it(box):
    urls = {"zai": "https://api.z.ai/api/coding/paas/v4", "proxy": "http://127.0.0.1:1/v1"}
    homes = stage(box, **dict.fromkeys(urls, "codex"))
    for home, (name, url) in zip(homes, urls.items(), strict=True):
        write(home / "config.toml", f'[model_providers.mine]\nbase_url = "{url}"\n')
        line = response(1, name)
        line["payload"] |= {"model": "glm-5.3", "usage": {"input_tokens": 1000, "output_tokens": 0}}
        append(home / "sessions/a.jsonl", event("session_meta", model_provider="mine"), line)
    assert column(box, "cost_usd", by="session") == {"zai": 0.0014, "proxy": 0.001103}


def test_table_has_the_dearest_first_and_marks_what_is_partial_or_unpriced(box):
    cheap, dear = (h / "projects/-src/a.jsonl" for h in stage(box, cheap="claude", dear="claude"))
    append(cheap, reply("a", usage={"output_tokens": None}))
    append(dear, reply("b", model="home-made\x1b[2J"), reply("c", 100_000))
    done = box.mj("usage")
    assert done.stdout == (
        "SESSION  PROFILE  MODEL              INPUT  CACHE READ  CACHE WRITE   OUTPUT      COST\n"
        "dear     dear     claude-sonnet-4-5    100           0            0  100,000     $1.50\n"
        "dear     dear     home-made\\x1b[2J     100           0            0       10  unpriced\n"
        "cheap    cheap    claude-sonnet-4-5    100           0            0        0  $0.0003+\n"
        "total                                  300           0            0  100,010    $1.50+\n"
    )
    assert done.stderr.startswith("+ at least")


def test_csv_cells_stay_text(box, say):
    models = ["=1+1", "+1", "-1", "@A1", " =1", "a;=1", "\t=1", 'a,"b"\r\n=1']
    say(*(reply(model, model=model) for model in models), reply("m"))
    priced, *rows = csv.DictReader(box.mj("usage", "--csv").stdout.splitlines())
    assert (priced["cost_usd"], priced["unpriced"], rows[0]["cost_usd"]) == (
        "0.000450",
        "false",
        "",
    )
    assert {row["model"] for row in rows} == {
        *("'=1+1", "'+1", "'-1", "'@A1", "' =1", "a;'=1", "'\t'=1", 'a,"b"\\r\\n=1')
    }
    assert set(column(box, "model")) == {*models, SONNET}


def test_period_trails_the_present(box, say):
    hours = (0.9, 1.1, 23.9, 24.1, 167, 169, 719, 721)
    say(*(reply(str(h), 1, at=(datetime.now(UTC) - timedelta(hours=h)).isoformat()) for h in hours))
    periods = ("hourly", "daily", "weekly", "monthly")
    assert [total(box, "--period", period)[3] for period in periods] == [1, 3, 5, 7]
    assert total(box)[3] == 8


@pytest.mark.parametrize(
    ("zone", "by", "expected"),
    [
        ("UTC0", "day", {"2027-01-31": 3}),
        ("NPT-5:45", "day", {"2027-01-31": 1, "2027-02-01": 2}),
        ("NPT-5:45", "week", {"2027-01-25": 1, "2027-02-01": 2}),
        ("NPT-5:45", "month", {"2027-01": 1, "2027-02": 2}),
        ("NPT-5:45", "hour", {"2027-01-31T23:00+05:45": 1, "2027-02-01T00:00+05:45": 2}),
    ],
)
def test_calendar_is_the_local_one(box, say, zone, by, expected):
    say(reply("b", 2, at="2027-01-31T10:15:00-08:00"), reply("a", 1, at="2027-01-31T18:14:59"))
    box.mj("usage", env={"TZ": "HST10"})
    found = column(box, "output_tokens", "--by", by, by="period", env={"TZ": zone})
    assert list(found.items()) == list(expected.items())


def test_hour_that_comes_twice_has_two_rows_and_dates_include_their_whole_day(box, say):
    times = ("01T03:59:59", "01T05:30:00", "01T06:30:00", "02T04:59:59", "02T05:00:00")
    say(*(reply(at, at=f"2026-11-{at}Z") for at in times))
    args = ("--by", "hour", "--since", "2026-11-01", "--until", "2026-11-01")
    found = column(box, "model", *args, by="period", env={"TZ": "EST5EDT,M3.2.0,M11.1.0"})
    assert [hour[11:] for hour in found] == ["01:00-04:00", "01:00-05:00", "23:00-05:00"]


def test_rows_are_picked_by_session_or_profile_and_added_up_by_profile(box):
    profiles = '[profiles.a]\nkind = "claude"\n[profiles.b]\nkind = "claude"\n'
    box.config(f'{profiles}[profiles.c]\nkind = "grok"\n[sessions.more]\nprofile = "a"\n')
    box.apply()
    for name, output in {"a": 1, "more": 2, "b": 4}.items():
        append(box.staged(name) / "projects/-src/a.jsonl", reply(name, output))
    assert column(box, "output_tokens", "--profile", "a", by="session") == {"a": 1, "more": 2}
    assert column(box, "output_tokens", "more", "b", by="session") == {"more": 2, "b": 4}
    assert column(box, "output_tokens", "--by", "profile", by="profile") == {"a": 3, "b": 4}
    table = box.mj("usage", "--by", "profile", "--by", "day").stdout
    assert table.split()[:3] == ["PERIOD", "PROFILE", "MODEL"]


def test_bad_arguments_are_explained(box, say):
    for args in (["wrok"], ["--profile", "wrok"]):
        assert "Did you mean `work`?" in box.mj("usage", *args, status=1).stderr
    for args, word in (
        ("--json --csv", "exclude"),
        ("--by day --by week", "only one"),
        ("--since 01/02/2027", "YYYY-MM-DD"),
        ("--until 9999-12-31", "YYYY-MM-DD"),
        ("--since 2027-01-02 --until 2027-01-01", "later"),
    ):
        assert word in box.mj("usage", *args.split(), status=2).stderr


def test_rates_give_the_librarys_own_price_for_every_model_period_and_tier():
    chance, compared = random.Random(0), 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            periods = [p.prices for p in model.prices] if isinstance(model.prices, list) else []
            rates = [rate for one in periods or [model.prices] for rate in vars(one).values()]
            starts = {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
            for whole in (0, 9000, *starts, *(start + 1 for start in starts)):
                at = chance.randrange(1_700_000_000, 1_830_000_000)
                hour, written, cached = sorted(chance.randrange(whole + 1) for _ in range(3))
                read, output = cached - written, chance.randrange(9000)
                used = Usage(
                    input_tokens=whole,
                    cache_read_tokens=read,
                    cache_write_tokens=written,
                    cache_write_1h_tokens=hour,
                    output_tokens=output,
                )
                when = datetime.fromtimestamp(at, UTC)
                with suppress(LookupError):  # Not every model answers to its own id.
                    price = calc_price(
                        used, model.id, provider_id=provider.id, genai_request_timestamp=when
                    )
                    tokens = Tokens(whole - cached, read, written, output, hour)
                    ours = prices.cost(model.id, provider.id, at, tokens, is_sum=False)
                    assert ours == round(price.total_price * prices.PER_DOLLAR), model.id
                    compared += 1
    assert compared > 1000
