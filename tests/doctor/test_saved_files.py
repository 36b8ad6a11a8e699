"""Files as people save them are judged like clean ones."""

import pytest

from tests.doctor.support import BOM, checks, custom, git, skill
from tests.support.sandbox import Sandbox, write

OTHER = '[profiles.open]\nkind = "opencode"\nfiles = "open"\n'
FILES = {
    "config.toml": f"""{OTHER}[profiles.work]
kind = "codex"
files = "work"
enabeld = true
[profiles.work.environment]
A_TOKEN = "open sesame"
B_TOKEN = "open sesame" # mj: ignore[MJ312]
""",
    "work/config.toml": custom(more='wire_api = "chat"')["config.toml"],
    "work/skills/a/SKILL.md": skill("a"),
    "work/skills/b/SKILL.md": skill("a"),
    "open/opencode.json": '{\n"provider": {"a": {"options": {\n"apiKey": "open sesame"}}}}',
}
SPELLINGS = {
    "inline": {
        "config.toml": '[profiles]\nopen = { kind = "opencode", files = "open" }\nwork = { kind = '
        '"codex", files = "work", enabeld = true, environment = { A_TOKEN = "open sesame" } }'
    },
    "dotted": {
        "config.toml": 'profiles.work.kind = "codex"\nprofiles.work.files = "work"\n'
        'profiles . work.enabeld = true\nprofiles.work.environment.A_TOKEN = "open sesame"\n'
        + OTHER
    },
    "quoted": {
        "config.toml": FILES["config.toml"]
        .replace("s.work]", 's."work"]')
        .replace("s.work.", "s.'work'.")
        .replace("enabeld", '"enabeld"')
    },
    "jsonc": {
        "open/opencode.json": '// é https://example.test\n{"provider": {"a": /* one */ {"options":'
        ' {"apiKey": "open sesame",},},},}'
    },
}
KEYS = {"MJ103": ("enabeld",), "MJ312": ("A_TOKEN", "apiKey")}


def judge(box, files, save=lambda path, text: text.encode()):
    for path, text in files.items():
        write(box.repo / path, save(path, text))
    git(box, "init")
    return checks(box, "--ci", status=1)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    found = judge(Sandbox(tmp_path_factory.mktemp("clean")), FILES)
    errors = sorted(c["code"] for c in found if c["line"] and c["checked"])
    assert errors == ["MJ103", "MJ206", "MJ209", "MJ312", "MJ312"]
    return found


def test_crlf_changes_nothing(box, clean):
    assert judge(box, FILES, lambda _, text: text.replace("\n", "\r\n").encode()) == clean


def test_byte_order_mark_on_settings_changes_nothing(box, clean):
    def save(path, text):
        return (b"" if path.endswith(".md") else BOM) + text.encode()

    assert judge(box, FILES, save) == clean


def test_spaces_and_accents_in_paths_change_nothing(tmp_path, clean):
    files = {path.replace("work/", "mé 工作/"): text for path, text in FILES.items()}
    files["config.toml"] = files["config.toml"].replace('"work"', '"mé 工作"')
    found = judge(Sandbox(tmp_path / "Mes dépôts"), files)
    assert repr(found) == repr(clean).replace("work/", "mé 工作/")


@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_gives_the_same_findings_at_their_own_keys(box, clean, name):
    def without_positions(found):
        return sorted(repr(check | {"line": 0, "column": 0}) for check in found)

    files = FILES | SPELLINGS[name]
    found = judge(box, files)
    assert without_positions(found) == without_positions(clean)
    for check in (check for check in found if check["code"] in KEYS):
        written = files[check["file"]].split("\n")[check["line"] - 1][check["column"] - 1 :]
        assert any(key in written.replace(":", "=").split("=")[0] for key in KEYS[check["code"]])
