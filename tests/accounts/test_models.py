"""`mj models`, and what doctor makes of its findings."""

import json
import signal

import pytest

from tests.doctor.support import checks, faults, install, unchecked
from tests.logins.homes import Codex
from tests.logins.world import background, codes, until, with_prelude
from tests.support.acp_agent import StandIn, is_alive
from tests.support.sandbox import write

WORK = '[profiles.work]\nkind = "codex"\nhome = "~/work"\n'
SERVER = '[[acp.servers]]\nid = "custom:acme"\ncommand = "acme"\n'


@pytest.fixture
def agent(box):
    box.config(WORK)
    (box.home / "work").mkdir()
    return StandIn(box, "codex-acp", home="CODEX_HOME", methods=[{"id": "chat-gpt"}])


def listed(box, *arguments, **options):
    rows = box.json("models", *arguments, **options)["profiles"]
    return {row["profile"]: [model["value"] for model in row["models"]] for row in rows}


def age_cache(box, hours):
    for path in box.data.glob("default/cache/models-*"):
        offer = json.loads(path.read_text())
        write(path, offer | {"observed_at": offer["observed_at"] - hours * 3600})


def test_models_efforts_and_methods_are_listed(box, agent):
    assert box.mj("models", "--profile", "work").stdout == (
        "big    Big (current)\nsmall  Small\ntiny   Tiny\neffort (big): low, high\n"
    )
    [row] = box.json("models", "--model", "small")["profiles"]
    assert [effort["value"] for effort in row["efforts"]] == ["low"]
    assert (row["model"], row["effort"], row["stale"]) == ("big", "low", False)
    assert [method["value"] for method in row["login_methods"]] == ["chat-gpt"]
    assert "`small`?" in box.mj("models", "--model", "smal", status=1).stderr
    assert "`work`?" in box.mj("models", "--profile", "wrok", status=1).stderr
    assert len(agent.log("arguments")) == 2


def test_list_limits_the_offer_at_once_and_keeps_the_current_model(box, agent):
    listed(box)
    box.config(WORK + 'models = ["tiny", "absent"]')
    assert listed(box) == {"work": ["big", "tiny"]}
    assert listed(box, "--unrestricted") == {"work": ["big", "small", "tiny"]}
    assert len(agent.log("arguments")) == 1


def test_answer_lasts_a_day_or_until_the_settings_or_the_program_change(box, agent):
    def probes(*arguments):
        listed(box, *arguments)
        return len(agent.log("arguments"))

    assert probes() == 1
    age_cache(box, 23)
    assert probes() == 1
    age_cache(box, 2)
    assert (probes("--offline"), probes(), probes("--refresh")) == (1, 2, 3)
    write(box.home / "work/config.toml", 'model = "small"')
    assert probes() == 4
    StandIn(box, "codex-acp")
    assert probes() == 5


def test_last_good_answer_is_kept_and_the_agents_words_are_not_shown(box, agent):
    assert listed(box, "--offline", status=1) == {"work": []}
    listed(box)
    agent.behave(errors={"session/new": -32603})
    done = box.mj("models", "--json", "--refresh")
    [row] = json.loads(done.stdout)["profiles"]
    assert (len(row["models"]), row["stale"]) == (3, True)
    assert "MJ605" in done.stderr
    assert "made-up-secret" not in done.stdout + done.stderr


def test_signed_out_profile_is_pointed_to_login(box, agent):
    agent.behave(errors={"session/new": -32000}, methods=[{"id": "chat-gpt"}])
    reply = box.json("models", status=1)
    assert "mj login --profile work" in str(reply["diagnostics"])
    assert reply["profiles"][0]["login_methods"][0]["value"] == "chat-gpt"


@pytest.mark.parametrize(
    ("session", "values"),
    [
        ({"models": {"availableModels": [{"modelId": "a"}], "currentModelId": "a"}}, ["a"]),
        ({"configOptions": [{"id": "model", "options": [{"options": [{"value": "b"}]}]}]}, ["b"]),
        ({"configOptions": [7, {"id": "model", "options": [None, {"value": 1}]}], "models": 1}, []),
    ],
    ids=["older", "grouped", "garbled"],
)
def test_other_shapes_of_answer(box, agent, session, values):
    agent.behave(session=session)
    assert listed(box) == {"work": values}


def test_agents_are_asked_side_by_side_and_a_wedged_one_is_killed_whole(box, agent):
    box.config(WORK + SERVER)
    server = StandIn(box, "acme", waits_for=str(agent.path))
    agent.behave(wedged=True, waits_for=str(server.path))
    impatient = with_prelude("from mj.workflows.accounts.models import probe as p; p._SECONDS = 4")
    reply = json.loads(box.run(*impatient, "models", "--yes", "--json", status=1).stdout)
    assert [len(row["models"]) for row in reply["profiles"]] == [0, 3]
    assert codes(reply) == ["MJ605"]
    assert not is_alive(*agent.log("child"))
    assert not list(box.data.glob("default/scratch/tmp*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_probe_leaves_nothing(box, agent, number):
    agent.behave(wedged=True)
    with background(box, "models") as process:
        until(lambda: agent.log("child"))
        process.send_signal(number)
        assert process.wait(30)
    until(lambda: not is_alive(*agent.log("child")))
    assert not list(box.data.glob("default/scratch/tmp*"))


@pytest.mark.parametrize("applied", [True, False])
def test_probe_gets_a_renewed_login_with_no_refresh_token_hook_or_server(
    box, agent, issuer, applied
):
    tokens = issuer.sign_in(left=60)
    Codex(box.home / "work").put(tokens)
    write(box.home / "work/config.toml", 'model = "big"\n[mcp_servers.a]\ncommand = "a"')
    if applied:
        box.apply()
    listed(box, "--profile", "work", env={"OPENAI_API_KEY": "made-up"})
    [files], [environment] = agent.log("files"), agent.log("environment")
    assert issuer.accepts(tokens, json.loads(files["auth.json"])["tokens"]["access_token"])
    assert issuer.latest(tokens).generation == 2
    assert "made-up-refresh" not in str(files)
    assert files["config.toml"] == 'model = "big"\n'
    assert "OPENAI_API_KEY" not in environment
    assert "/scratch/" in environment["CODEX_HOME"]
    assert box.json("plan", "--check", status=0 if applied else 3)["diagnostics"] == []


def test_unreviewed_change_is_not_run_and_blocks_only_its_profile(box, agent):
    box.apply()
    box.config(WORK + 'environment.NODE_OPTIONS = "--require x"\n' + SERVER)
    StandIn(box, "acme")
    assert listed(box, "--yes", status=1) == {"work": [], "custom:acme": ["big", "small", "tiny"]}
    assert not agent.log("arguments")


def test_doctor_warns_from_the_last_probe_and_starts_none(box, agent, issuer):
    def found(*arguments):
        return [code for code, _, _ in faults(checks(box, *arguments))]

    install(box, "codex")
    Codex(box.home / "work").put(issuer.sign_in())
    agent.behave(models=["big", *(f"m{n}" for n in range(50))])
    assert found() == []
    listed(box)
    assert found() == ["MJ405"]
    assert found("--ci") == []
    box.config(WORK + 'models = ["big", "m1"]')
    assert found() == []
    box.config(WORK + 'models = ["m1", "m77"]')
    assert found() == ["MJ404", "MJ404"]
    write(box.home / "work/config.toml", 'model = "m1"')
    assert "which models the provider offers" in unchecked(checks(box))
    assert len(agent.log("arguments")) == 1


def test_what_the_usual_home_holds_needs_no_yes(box, agent):
    box.config(WORK.replace("~/work", "~/.codex"))
    write(box.home / ".codex/config.toml", 'notify = ["x"]')
    assert listed(box)["work"]


@pytest.mark.parametrize("line", ['environment.NODE_OPTIONS = "-r x"', 'settings.notify = ["x"]'])
def test_new_profile_that_brings_a_command_is_probed_only_by_name(box, agent, line):
    box.config(WORK + line)
    assert "mj models --profile work" in box.mj("models", status=1).stderr
    assert agent.log("arguments") == []
    assert listed(box, "--profile", "work") == listed(box) == {"work": ["big", "small", "tiny"]}
