"""Doctor's four formats, silencing and repairs."""

import json
from urllib.parse import unquote

import jsonschema
import pytest

from tests.doctor.support import BOM, TOKEN, checks, custom, faults, git, sign_in, skill
from tests.support.batch import Batch, fill, tree
from tests.support.sandbox import write

FORMATS = ["text", "json", "sarif", "github"]
ONE = '[profiles.work]\nkind = "codex"\n'


def only(*required, **properties):
    return {
        "type": "object",
        "required": list(required),
        "properties": properties,
        "additionalProperties": False,
    }


def many(items):
    return {"type": "array", "items": items, "uniqueItems": True}


# The parts of SARIF 2.1.0 that mj writes.
TEXT, POSITION = {"type": "string", "minLength": 1}, {"type": "integer", "minimum": 1}
MESSAGE, LEVEL = only("text", text=TEXT), {"enum": ["none", "note", "warning", "error"]}
PHYSICAL = only(
    "artifactLocation",
    artifactLocation=only("uri", uri={"pattern": r"^[A-Za-z0-9._~/:%-]+$"}),
    region=only("startLine", startLine=POSITION, startColumn=POSITION),
)
RULE = only(
    "id",
    id=TEXT,
    defaultConfiguration=only(level=LEVEL),
    **dict.fromkeys(("shortDescription", "fullDescription", "help"), MESSAGE),
)
RESULT = only(
    "message",
    message=MESSAGE,
    ruleId=TEXT,
    ruleIndex={"type": "integer", "minimum": -1},
    level=LEVEL,
    locations=many(only(physicalLocation=PHYSICAL)),
)
INVOCATION = only(
    "executionSuccessful",
    executionSuccessful={"type": "boolean"},
    toolExecutionNotifications={"items": only("message", message=MESSAGE, level=LEVEL)},
)
RUN = only(
    "tool",
    tool=only("driver", driver=only("name", name=TEXT, version=TEXT, rules=many(RULE))),
    columnKind={"enum": ["utf16CodeUnits", "unicodeCodePoints"]},
    invocations=many(INVOCATION),
    results=many(RESULT),
)
SARIF = only("version", "runs", version={"const": "2.1.0"}, runs=many(RUN), **{"$schema": TEXT})


@pytest.fixture
def faulty(box):
    """An error in the config, which is below the repository's top, and a warning in a file."""
    write(box.repo / "team a/config.toml", f'{ONE}files = "é,x"\n  enabeld = true\n')
    write(box.repo / "team a/é,x/config.toml", "\n[profiles.fast]\n")
    git(box, "init")
    options = ("doctor", "--ci", "-c", "team a", "--format")
    return lambda form: box.mj(*options, form, cwd=box.repo, status=1).stdout


def test_text_shows_the_line_and_the_fix(faulty):
    text = faulty("text")
    assert "  --> team a/config.toml:4:3\n   4 | enabeld = true\n     | ^^^^^^^\n" in text
    assert "  help: Did you mean `enabled`?\n" in text
    assert text.endswith("\n1 error, 1 warning, 1 not checked.\n")


def test_json_is_an_array_of_checks(faulty):
    found = json.loads(faulty("json"))
    assert [(c["id"], c["status"], c["checked"], c["code"]) for c in found] == [
        ("config", "ready", True, None),
        ("harness.work", "fixable", True, "MJ103"),
        ("harness.work", "warning", True, "MJ207"),
        ("machine", "unsupported", False, "MJ001"),
        ("git", "ready", True, None),
    ]
    assert [c["remediation"] is None for c in found] == [True, False, False, True, True]
    assert found[1] == {
        "id": "harness.work",
        "title": "Profile work",
        "status": "fixable",
        "checked": True,
        "detail": "`profiles.work.enabeld` is not a key that mj knows",
        "remediation": "Did you mean `enabled`?",
        "code": "MJ103",
        "file": "team a/config.toml",
        "line": 4,
        "column": 3,
    }


def test_sarif_is_valid_and_names_files_from_the_top_of_the_repository(faulty):
    log = json.loads(faulty("sarif"))
    jsonschema.validate(log, SARIF)
    (run,) = log["runs"]
    assert [
        (run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"], result["ruleId"])
        for result in run["results"]
    ] == [("MJ103", "MJ103"), ("MJ207", "MJ207")]
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    assert [(unquote(p["artifactLocation"]["uri"]), *p["region"].values()) for p in places] == [
        ("team a/config.toml", 4, 3),
        ("team a/é,x/config.toml", 2, 2),
    ]
    assert (
        "not checked" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    )


def test_github_gets_one_annotation_for_each_fault(faulty):
    error, warning = (line for line in faulty("github").splitlines() if line.startswith("::"))
    assert error == (
        "::error file=team a/config.toml,line=4,col=3,title=MJ103 unknown key"
        "::team a/config.toml:4:3: "
        "`profiles.work.enabeld` is not a key that mj knows%0ADid you mean `enabled`?"
    )
    assert warning.startswith("::warning file=team a/é%2Cx/config.toml,line=2,col=2,title=MJ207 ")


@pytest.mark.parametrize("form", FORMATS)
def test_secret_on_or_near_a_faulty_line_never_shows(box, form):
    batch = Batch(box)
    for index, table in enumerate(
        [
            'pasword = "canary"',
            "enabeld = true # canary",
            'optional = "canary"',
            'environment.DB_PASSWORD = "canary"',
            'environment = { A = 1, B = "canary" }',
            'environment.A = { from_secrte = "canary" }',
            'environment.A = { from_secret = "A" }',
        ]
    ):
        batch.add(f"table{index}", "codex", table)
    for index, text in enumerate(
        [
            'token = "canary',
            'name = "canary" oops',
            "canary",
            "canary:canary",
            "canary==",
            'a = """\ncanary\\q\n"""',
            'a = [\n"b"\n["canary"]\n]',
            f'a = "x_{TOKEN}"\n"x_{TOKEN}" = 1\n[x_{TOKEN}]',
            custom(key='experimental_bearer_token = "canary"\nwire_api = "chat"')["config.toml"],
            custom("ftp://me:canary@models.example.test")["config.toml"],
            'model_provider = "a"\nmodel_providers.a = { wire_api = "chat", key = "canary" }',
        ]
    ):
        batch.add(f"toml{index}", "codex", files={"config.toml": text})
    for index, text in enumerate(['{"env": {"A": "canary",}}', '{"env": {"A_TOKEN": "canary"}}']):
        batch.add(f"json{index}", "claude", files={"settings.json": text})
    batch.add("skill", "codex", files={"skills/a/SKILL.md": f"Use canary or {TOKEN}"})
    write(box.repo / "secrets.toml", "canary = canary")
    git(box, "init")
    done = box.mj("doctor", "--offline", "--format", form, status=1)
    output = done.stdout + done.stderr
    assert all(code in output for code in ("MJ102", "MJ103", "MJ104", "MJ206", "MJ312", "MJ313"))
    assert [line for line in output.split("\n") if "canary" in line or TOKEN[3:] in line] == []


@pytest.mark.parametrize("form", ["text", "github", "sarif"])
def test_names_from_files_stay_text(box, form):
    name = "[bold]a\x1b[2J\r\n::error::b\u202e%0A{0}[c](d)"
    box.config(f'{ONE}files = "work"\n{json.dumps(name)} = 1')
    write(box.repo / "work/skills" / name / "SKILL.md", "Steps.")
    output = box.mj("doctor", "--ci", "--format", form, status=1).stdout
    if form == "sarif":
        jsonschema.validate(log := json.loads(output), SARIF)
        output = log["runs"][0]["results"][1]["message"]["text"]
        assert "{{0}}[c\\](d)" in output
    assert "[bold]a\\x1b[2J\\r\\n::error::b\\u202e" in output
    assert not {"\x1b", "\u202e"} & set(output)
    commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert [line.split("::", 2)[2].count("%0A") for line in commands] == (
        [1, 1] if form == "github" else []
    )


def test_a_note_holds_no_command_for_githubs_runner(box):
    box.config(ONE)
    write(box.repo / "##[error]a", b"#" * (17 << 20))
    git(box, "init")
    assert "## [error]a" in box.mj("doctor", "--ci", "--format", "github").stdout


def test_every_sarif_result_has_the_location_that_github_requires(box):
    box.config(ONE)
    write(box.repo / ".git", "no repository")
    (run,) = json.loads(box.mj("doctor", "--ci", "--format", "sarif", status=None).stdout)["runs"]
    (result,) = run["results"]
    (location,) = result["locations"]
    assert location["physicalLocation"]["artifactLocation"] == {"uri": "config.toml"}


def test_strict_fails_on_a_warning(box):
    box.config(f'{ONE}environment.A_TOKEN = "open sesame"')
    assert checks(box, "--ci", status=0) == checks(box, "--ci", "--strict", status=1)


def test_codes_are_silenced_by_the_config_and_by_comments(box):
    box.config("""\
        doctor.ignore = ["MJ312"]
        [profiles.work]
        kind = "codex"
        files = "work"
        environment.A_TOKEN = "open sesame"
        a = 1  # mj: ignore[MJ104, MJ103]
        b = 1
        # mj: ignore[MJ103]
        c = 1
        d = 1  # mj: ignore[MJ104]
    """)
    fill(box.repo / "work", {"config.toml": "[profiles.fast] # mj: ignore[MJ207]"})
    write(box.repo / "work/AGENTS.md", f"{TOKEN} <!-- mj: ignore[MJ313] -->")
    git(box, "init")
    assert faults(checks(box, "--ci")) == [("MJ103", "config.toml", n) for n in (10, 7)]
    assert box.mj("doctor", "--ci", status=1).stdout.endswith(", 5 silenced.\n")


def test_fix_repairs_modes_ignores_and_marks_and_nothing_else(box):
    box.config(f'{ONE}home = "home"\nenabeld = true # kept\n')
    text = skill("a").replace("\n", "\r\n").encode()
    marked = write(box.repo / "shared/SKILL.md", BOM + text, 0o755)
    (fill(box.repo / "home/skills/a", {}) / "SKILL.md").symlink_to(marked)
    private = [sign_in(box.repo / "home", 0, 0o644), write(box.repo / "secrets.toml", "", 0o640)]
    fill(box.repo, {".gitignore": b"# mine\r\n*.log", "config.local.toml": ""})
    git(box, "init")
    git(box, "add", "config.local.toml")
    before = tree(box.repo)

    done = box.mj("doctor", "--fix", "--json", status=1)

    assert tree(box.repo) == before | {
        ".gitignore": b"# mine\r\n*.log\r\nsecrets.toml\r\nhome/auth.json\r\n",
        "shared/SKILL.md": text,
        "home/skills/a/SKILL.md": text,
    }
    assert [path.stat().st_mode & 0o777 for path in (*private, marked)] == [0o600, 0o600, 0o755]
    assert (box.repo / "home/skills/a/SKILL.md").is_symlink()
    assert done.stderr.count("Fixed: ") == 5
    assert [code for code, *_ in faults(json.loads(done.stdout))] == ["MJ103", "MJ314", "MJ512"]
    assert box.mj("doctor", "--fix", status=1).stderr == ""
