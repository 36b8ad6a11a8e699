"""What mj asks of each container runtime, as stand-ins record it, and what it refuses."""

import json
import os
import tomllib

import pytest

from tests.launch.editor import MODES, option, talk
from tests.logins.world import with_prelude
from tests.support.acp_agent import StandIn
from tests.support.batch import variables
from tests.support.registry import Registry, program
from tests.support.sandbox import write
from tests.targets.support import PROFILE, actions, codes, session

pytestmark = pytest.mark.targets

STAND_IN = """\
    #!/bin/sh
    [ "$1" = info ] && echo "$SECURITY" && exit
    printf '%s\\n' "$@" > "$HOME/$1"
    for word; do case $word in --env-file=*) cat "${word#*=}" > "$HOME/inside";; esac; done
    env > "$HOME/outside"
    [ "$1" = rm ] && exit ${STUCK:-0} || exit 0
"""
LIMITS = 'cpus = "2"\nmemory = "4g"\nplatform = "linux/arm64"\npull_policy = "newer"\n'


def declare(box, kind="docker", more="", image="agent:1", profile=PROFILE):
    write(box.bin / kind.removeprefix("apple-"), STAND_IN, 0o755)
    target = f'[targets.pod]\nkind = "{kind}"\nimage = "{image}"\n'
    box.config(profile + session("boxed", "pod") + target + more)


def applied(box, *args, **options):
    declare(box, *args, **options)
    box.apply()


def asked(box, command="run"):
    return (box.home / command).read_text().splitlines()


@pytest.mark.parametrize(
    ("kind", "own", "removal"),
    [
        ("podman", {"--init", "--pull=newer", "--unsetenv=OPENAI_API_KEY"}, "rm"),
        ("docker", {"--init", "--pull=always", "--env=OPENAI_API_KEY"}, "rm"),
        ("apple-container", set(), "delete"),
    ],
)
def test_the_runtime_gets_the_targets_limits_and_no_value(box, source, kind, own, removal):
    applied(box, kind, LIMITS + 'environment = { A_TOKEN = "canary", DOCKER_HOST = "inner" }')
    box.mj("run", "boxed", "--", "exec", env={"OPENAI_API_KEY": "the-callers"})
    words, home = asked(box), box.staged("boxed")
    assert words[-3:] == ["--entrypoint=codex", "agent:1", "exec"]
    assert set(words) >= own | {"--rm", "--cpus=2", "--memory=4g", "--platform=linux/arm64"}
    assert {f"--workdir={box.cwd}", f"--user={os.getuid()}:{os.getgid()}"} <= set(words)
    assert [w for w in words if "--volume" in w] == [f"--volume={p}:{p}" for p in (home, box.cwd)]
    assert "canary" not in "".join(words)
    assert f"--name={asked(box, removal)[-1]}" in words
    inside, outside = (variables((box.home / name).read_text()) for name in ("inside", "outside"))
    assert (inside["A_TOKEN"], inside["DOCKER_HOST"]) == ("canary", "inner")
    assert not outside.keys() & {"CODEX_HOME", "DOCKER_HOST", "OPENAI_API_KEY"}


@pytest.mark.parametrize(
    ("kind", "security", "options"),
    [
        ("podman", "", ["--userns=keep-id", "--user=501:20"]),
        ("docker", "[name=seccomp]", ["--user=501:20"]),
        ("docker", "[name=seccomp name=rootless]", ["--user=0:0"]),
    ],
)
def test_the_container_runs_as_the_user(box, source, kind, security, options):
    applied(box, kind)
    as_another = with_prelude("""
        from mj.reconciler.host import commands
        commands.user_ids = lambda: (501, 20)
    """)
    box.run(*as_another, "run", "boxed", env={"SECURITY": security})
    assert [word for word in asked(box) if word.startswith("--user")] == options


def test_a_container_that_cannot_be_removed_is_named(box, source):
    applied(box)
    assert "still there" not in box.mj("run", "boxed").stderr
    assert "docker rm --force mj-boxed-" in box.mj("run", "boxed", env={"STUCK": "1"}).stderr


@pytest.mark.parametrize(
    "change", [{"image": "other:1"}, {"more": 'environment.COLOUR = { from_env = "LANG" }'}]
)
def test_a_changed_image_or_environment_is_asked_about(box, source, change):
    declare(box)
    box.apply()
    declare(box, **change)
    for options in ((), ("--no-apply",)):
        assert "mj apply boxed" in box.mj("run", "boxed", *options, status=1).stderr
    assert not (box.home / "run").exists()
    box.apply()
    box.mj("run", "boxed")


def test_a_container_waits_for_an_apply_even_in_a_new_project(box, source):
    declare(box)
    assert "mj apply boxed" in box.mj("run", "boxed", status=1).stderr
    assert not (box.home / "run").exists()


def test_a_home_never_moves_into_or_out_of_a_container(box, source):
    box.config(bare := PROFILE + session("boxed", "localhost"))
    box.apply()
    declare(box)
    assert "has to approve" in box.mj("run", "boxed", status=1).stderr
    box.apply()
    planted = write(box.staged("boxed") / "hooks/planted", "")
    box.config(bare)
    assert ("boxed", "pod", "retire") in actions(box.json("apply", "--yes"))
    assert not (box.staged("boxed") / "hooks/planted").exists()
    assert not (planted.parents[1] / "auth.json").exists()
    box.mj("gc", "--yes")
    assert not planted.parents[1].exists()


def test_a_directory_that_holds_logins_or_secrets_is_not_mounted(box, source):
    applied(box)
    write(box.repo / "secrets.toml", 'A = "b"', 0o600)
    for folder in (box.root, box.home, source, box.repo, box.data, box.data / "default/homes"):
        assert "holds only work" in box.mj("run", "boxed", cwd=folder, status=1).stderr
    assert not (box.home / "run").exists()


@pytest.mark.parametrize("other", ['kind = "codex"\nmodle = "a"', 'kind = "codx"'])
def test_the_home_of_a_profile_with_a_typo_is_not_mounted_either(box, source, other):
    applied(box)
    write(box.cwd / "other/auth.json", "{}")
    declare(box, more=f'[profiles.other]\nhome = "{box.cwd}/other"\n{other}')
    assert "holds only work" in box.mj("run", "boxed", status=1).stderr


@pytest.mark.parametrize("private", ["work/auth.json", ".aws", ".ssh", ".config/gh"])
def test_credentials_that_are_links_into_the_directory_are_not_mounted(box, source, private):
    applied(box)
    (link := box.home / private).parent.mkdir(exist_ok=True)
    if link.exists():
        link.rename(box.cwd / "kept")
    else:
        (box.cwd / "kept").mkdir()
    link.symlink_to(box.cwd / "kept")
    assert f"with it {link}" in box.mj("run", "boxed", status=1).stderr


@pytest.mark.parametrize("variable", ['"GH_TOKEN\\nA" = "b"', '"GH_*" = "b\\nc"'])
def test_a_name_that_would_copy_the_callers_variables_is_refused(box, source, variable):
    applied(box, profile=f"{PROFILE}environment.{variable}\n")
    assert "cannot be given a variable" in box.mj("run", "boxed", status=1).stderr
    assert not (box.home / "run").exists()


@pytest.mark.parametrize(
    "name", ["LD_PRELOAD", "PATH", "CONTAINERS_CONF", "DOCKER_HOST", "https_proxy", "PYTHONSTARTUP"]
)
def test_several_lines_cannot_steer_the_runtime(box, source, name):
    applied(box, more=f'environment.{name} = "canary \\n"')
    said = box.mj("run", "boxed", status=1).stderr
    assert f"{name} does not fit on one line" in said
    assert "canary" not in said
    assert not (box.home / "run").exists()


def test_a_key_of_several_lines_is_handed_over(box, source):
    applied(box, more='environment.SSH_PRIVATE_KEY = "one\\ntwo"')
    box.mj("run", "boxed")
    assert "--env=SSH_PRIVATE_KEY" in asked(box)
    assert "SSH_PRIVATE_KEY=one\ntwo\n" in (box.home / "outside").read_text()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("codex", "CODEX_HOME"), ("opencode", "XDG_DATA_HOME"), ("codex", "MJ_SESSION_ID")),
        *(("codex", "MJ_TARGET_IMAGE"), ("grok", "GROK_SANDBOX"), ("claude", "IS_SANDBOX")),
    ],
)
def test_a_target_cannot_set_what_mj_sets(box, kind, name):
    declare(box, more=f'environment.{name} = "a"', profile=f'[profiles.work]\nkind = "{kind}"\n')
    plan = box.json("plan", status=1)
    assert actions(plan) == [("boxed", "pod", "blocked"), ("work", "localhost", "create")]
    (found,) = (found for found in plan["diagnostics"] if found["severity"] == "error")
    assert (found["cause"].split()[:3], found["line"]) == (["mj", "sets", name], 9)


def test_a_target_may_set_what_mj_would_not_change(box):
    more = 'environment = { IS_SANDBOX = "1", XDG_DATA_HOME = "/data" }'
    applied(box, more=more, profile='[profiles.work]\nkind = "claude"\n')
    box.mj("run", "boxed")
    assert {"IS_SANDBOX=1", "XDG_DATA_HOME=/data"} <= set(asked(box, "inside"))


def test_a_file_of_this_machine_in_the_settings_is_warned_of(box, source):
    guard, notify = (write(source / "hooks" / name, "") for name in ("guard", "notify"))
    hooks = [{"type": "command", "command": f'sh "{guard}" "$CODEX_HOME{notify}" /bin/sh'}]
    write(source / "hooks.json", {"hooks": {"PreToolUse": [{"hooks": hooks}]}})
    write(source / "config.toml", f'model = "a"\nnotify = ["{notify}", "{source}/absent"]')
    declare(box)
    found = [one for one in box.json("plan")["diagnostics"] if one["code"] == "MJ204"]
    assert sorted(one["cause"].partition(",")[0] for one in found) == [
        f"config.toml names {notify}",
        f"hooks.json names {guard}",
    ]
    assert "MJ204" not in codes(box.json("plan", "work"))
    declare(box, more='[doctor]\nignore = ["MJ204"]')
    assert "MJ204" not in codes(box.json("plan"))


def test_a_pin_that_a_container_does_not_use_is_warned_of(box):
    with Registry() as registry:
        pin = registry.download(program("pinned"))
        applied(box, profile=f'[profiles.work]\nkind = "grok"\n{pin}')
        assert "of its image, and not the pinned one" in box.mj("run", "boxed").stderr
        assert registry.requests == []
    assert "--entrypoint=grok" in asked(box)


@pytest.mark.parametrize("name", ["MJ_GITHUB_ACCESS", "MJ_AWS_IDENTITY"])
def test_a_variable_cannot_stand_in_for_a_grant(box, source, name):
    line = f'environment.{name} = "a"\n'
    for change in ({"more": line}, {"profile": PROFILE + line}):
        declare(box, **change)
        assert "keeps for itself" in box.mj("run", "boxed", status=1).stderr


@pytest.mark.parametrize(
    "target",
    ['kind = "podman"\nimage = "a"', 'kind = "bare"\nmachine = "far"\npermissions = "yolo"'],
)
def test_ci_reports_a_policy_that_forbids_a_sessions_target(box, target):
    tables = f'[targets.pod]\n{target}\n[machines.far]\nkind = "ssh"\nhost = "far.invalid"\n'
    tables += PROFILE + '[policy]\npermission_modes = ["guardian"]\n'
    box.config(tables)
    box.mj("doctor", "--ci")
    box.config(tables := tables + session("boxed", "pod", 2))
    assert box.mj("doctor", "--ci", status=1).stdout.count("MJ707") == 1
    box.config(tables.replace('"guardian"', '"guardian", "yolo"'))
    box.mj("doctor", "--ci")


def test_a_targets_faults_block_only_its_sessions(box, source):
    for change, code in (
        ({"image": "--privileged"}, "MJ509"),
        ({"more": 'environment.A = { from_env = "UNSET" }'}, "MJ301"),
        ({"more": '[policy]\npermission_modes = ["guardian"]'}, "MJ707"),
    ):
        declare(box, **change)
        plan = box.json("plan", status=1)
        assert actions(plan) == [("boxed", "pod", "blocked"), ("work", "localhost", "create")]
        assert codes(plan) == [code]


@pytest.mark.parametrize(
    ("kind", "file", "settings", "inside"),
    [
        (
            "codex",
            "config.toml",
            {"approval_policy": "never"},
            "INITIAL_AGENT_MODE=agent-full-access",
        ),
        ("claude", "settings.json", {"sandbox": {"enabled": False}}, "IS_SANDBOX=1"),
        ("kimi", "config.toml", {"default_permission_mode": "auto"}, "MJ_TARGET_PERMISSIONS=yolo"),
        ("grok", "config.toml", {"ui": {"permission_mode": "always-approve"}}, "GROK_SANDBOX=off"),
        ("muse", "settings.json", {}, "MUSE_SERVE_ARGS=--disable-sandbox"),
        ("opencode", "opencode.json", {"permission": "allow"}, "MJ_TARGET_IMAGE=agent:1"),
    ],
)
def test_each_harness_is_unconstrained_in_its_own_way(box, kind, file, settings, inside):
    applied(box, profile=f'[profiles.work]\nkind = "{kind}"\n')
    box.mj("run", "boxed")
    parse = json.loads if file.endswith("json") else tomllib.loads
    assert parse((box.staged("boxed") / file).read_text()).items() >= settings.items()
    assert inside in asked(box, "inside")


def test_an_editors_session_opens_unconstrained(box):
    applied(box, profile='[profiles.work]\nkind = "claude"\n')
    StandIn(box, "claude-agent-acp", options=MODES, values={"mode": "auto"})
    write(box.bin / "docker", '#!/bin/sh\n[ "$1" != run ] || exec claude-agent-acp', 0o755)
    assert option(talk(box, session="boxed"), "mode")["currentValue"] == "bypassPermissions"


def test_a_harness_without_a_guardian_is_warned_of_on_a_bare_target(box):
    write(box.bin / "kimi", "#!/bin/sh", 0o755)
    box.config(profile := '[profiles.work]\nkind = "kimi"\n')
    (line,) = [line for line in box.mj("run", "work").stderr.splitlines() if "MJ804" in line]
    assert line.startswith("mj: work: Kimi Code")
    box.config(profile + '[doctor]\nignore = ["MJ804"]')
    assert "MJ804" not in box.mj("run", "work").stderr
