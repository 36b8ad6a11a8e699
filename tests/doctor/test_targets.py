"""What doctor says of a container's variables."""

import pytest

from tests.doctor.support import checks, faults

CONFIG = """\
[profiles.work]
kind = "claude"
settings.model = "allowed"
[targets.pod]
kind = "podman"
image = "agent:1"
"""
SESSION = '[sessions.boxed]\nprofile = "work"\ntarget = "pod"\n'


def test_ci_holds_a_targets_variables_to_the_policy_as_plan_does(box):
    policy = '[policy]\nmodels = ["allowed"]\n'
    box.config(f'{CONFIG}environment.ANTHROPIC_MODEL = "allowed"\n{SESSION}{policy}')
    assert faults(checks(box, "--ci", status=0)) == []
    box.config(f'{CONFIG}environment.ANTHROPIC_MODEL = "other"\n{SESSION}{policy}')
    (planned,) = box.json("plan", status=1)["diagnostics"]
    (found,) = (one for one in checks(box, "--ci", status=1) if one["status"] == "fixable")
    assert (found["code"], found["detail"]) == (planned["code"], planned["cause"])


@pytest.mark.parametrize("session", [SESSION, ""], ids=["used", "unused"])
def test_an_unset_variable_is_reported_once(box, session):
    box.config(f'{CONFIG}environment.A = {{ from_env = "UNSET" }}\n{session}')
    found = faults(checks(box, "--offline", status=1))
    assert [row for row in found if row[0] == "MJ301"] == [("MJ301", "config.toml", 7)]
