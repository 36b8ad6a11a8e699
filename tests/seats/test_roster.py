import json
import sys

import pytest

from tests.seats.support import PROFILES, team
from tests.support.provider import Provider
from tests.support.quota import Services, reply
from tests.support.sandbox import write

RANKS = [("big", 70, 9), ("opus", 60, 8), ("haiku", 30, 1)]
RANKING = {"models": [{"model": m, "score": s, "cost": c} for m, s, c in RANKS]}


def bound(box, *args):
    return {s["seat"]: (s["profile"], s["model"]) for s in box.json("roster", *args)["seats"]}


def test_a_team_is_bound_by_a_ranking_that_is_fetched_once(box):
    with Provider() as provider:
        provider.routes["/ranks"] = lambda request: (200, RANKING)
        team(box, f'[team]\npreset = "codex+claude"\nranking = "{provider.url}/ranks"')
        expected = {"primary": ("codex", "big"), "straightforward": ("claude", "haiku")}
        expected |= dict.fromkeys(("subtle", "reviewer"), ("claude", "opus"))
        assert bound(box) == bound(box) == expected
        assert len(provider.requests) == 1
        provider.routes["/ranks"] = lambda request: (200, "<html>")
        assert "using the last one" in box.mj("roster", "--refresh").stderr


def test_plan_and_doctor_go_by_the_last_listing_and_start_no_agent(box):
    agents = team(box, 'subagents.oracle.model = "big"\nreview.reviewers = [{ model = "huge" }]')
    programs = [agent.path.read_text() for agent in agents]

    def tripwire():
        for agent in agents:
            agent.path.write_text(f"#!/bin/sh\n: >{box.root}/started\n")

    tripwire()
    assert "oracle (big): not known until" in box.mj("plan").stdout
    said = box.mj("doctor", status=None).stdout
    assert "oracle, reviewer, until `mj roster`" in said
    assert "MJ901" not in said
    for agent, program in zip(agents, programs, strict=True):
        agent.path.write_text(program)
    box.mj("roster")
    tripwire()
    assert "oracle (big): big on codex" in box.mj("plan").stdout
    assert [seat["profile"] for seat in box.json("plan")["seats"]] == ["codex", None]
    assert "no profile offers `huge`" in box.mj("doctor", status=None).stdout
    assert not (box.root / "started").exists()


def test_a_profile_with_a_command_fills_no_seat_until_it_is_applied(box):
    team(box, 'subagents.oracle.model = "opus"', PROFILES + 'settings.apiKeyHelper = "true"')
    assert "mj apply claude" in box.json("roster")["left_out"]["claude"]
    box.apply()
    assert bound(box)["oracle"] == ("claude", "opus")
    box.config(f'subagents.oracle.model = "opus"\n{PROFILES}settings.apiKeyHelper = "false"')
    assert "mj apply claude" in box.json("roster")["left_out"]["claude"]


def test_a_bad_ranking_is_reported_at_its_line(box):
    team(box, 'team.ranking = "r.json"')
    write(box.repo / "r.json", '{"models": [\n{"model": "big", "score": "high"}]}')
    assert "r.json:2" in box.mj("roster", status=1).stderr


@pytest.mark.parametrize(
    "profiles",
    [
        PROFILES + 'directories = ["../cwd"]',
        PROFILES + '[policy]\nprofiles = ["codex"]\nmodels = ["small"]',
        PROFILES + '[policy]\nprofiles = ["claude"]\nproviders = ["anthropic"]',
    ],
    ids=["bound directory", "its own policy", "the parent's policy"],
)
def test_work_goes_only_where_the_config_allows(box, profiles):
    profiles = profiles.replace('kind = "codex"', 'kind = "codex"\nsettings.model = "small"')
    team(box, 'subagents.oracle = [{ model = "big" }, { model = "haiku" }]', profiles)
    done = box.mj("exec", "claude", "--", sys.executable, "-m", "mj", "roster", "--json")
    [oracle] = [seat for seat in json.loads(done.stdout)["seats"] if seat["seat"] == "oracle"]
    assert (oracle["model"], oracle["failover"]) == ("haiku", [])


def test_no_seats_stage_and_import_nothing(box):
    team(box)
    imports = box.apply(env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "mj.renderers.declared.skills" in imports
    assert not any(name in imports for name in ("seating", "workflows.seats", "declared.seats"))
    assert not [path for path in box.staged("codex").iterdir() if path.is_file()]


def test_a_session_overrides_its_profile_and_own_servers_are_no_breach(box):
    sessions = "".join(
        f'[sessions.{one}]\nprofile = "claude"\ndelegation = "{one}"\n'
        for one in ("native", "none")
    )
    team(
        box, 'subagents.straightforward.model = "big"\npolicy.mcp_servers = []', PROFILES + sessions
    )
    box.apply()
    for name, has_mj, has_own in (
        ("claude", True, False),
        ("native", False, True),
        ("none", False, False),
    ):
        text = "".join(path.read_text() for path in box.staged(name).glob("*.json"))
        assert ("serve-agents" in text, '"Agent"' not in text) == (has_mj, has_own)
    box.mj("plan", "--check")
    box.config(f'policy.mcp_servers = []\nmcp_servers.mj-agents.command = "other"\n{PROFILES}')
    assert "does not allow the MCP server" in box.mj("plan", status=1).stderr


@pytest.mark.parametrize(
    ("kind", "delegation", "words"),
    [("kimi", "mj", "cannot hand"), ("codex", "mj", "straightforward"), ("grok", "none", "no way")],
)
def test_a_delegation_that_cannot_be_had_blocks_its_profile(box, kind, delegation, words):
    box.config(f'[profiles.a]\nkind = "{kind}"\ndelegation = "{delegation}"')
    said = box.mj("plan", status=1).stderr
    assert words in said
    assert "config.toml:3" in said


def test_without_the_extra_the_server_says_what_to_install(box):
    code = "import sys; sys.modules['mcp'] = None; from mj.cli.main import main; main()"
    assert "[seats]" in box.run(sys.executable, "-c", code, "serve-agents", status=1).stderr


def test_quota_moves_a_seat_and_causes_no_drift(box):
    with Provider() as provider:
        services = Services(box, provider)
        services.add("one", "codex", 10)
        services.add("two", "codex", 60)
        team(box, 'subagents.oracle.model = "big"', (box.repo / "config.toml").read_text())
        box.apply()
        assert bound(box)["oracle"] == ("one", "big")
        services.answers["one"] = 200, reply("codex", 100)
        assert bound(box, "--refresh")["oracle"] == ("two", "big")
        box.mj("plan", "--check")
