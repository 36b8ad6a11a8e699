import shutil
import tomllib
from pathlib import Path

import pytest

from tests.declared.support import SECRET, Repo, errors, holders, home, only_error, profiles, skill
from tests.support.batch import fill, tree
from tests.support.sandbox import Sandbox, write


def names(box):
    return sorted(path.name for path in (home(box, "codex") / "skills").iterdir())


@pytest.fixture
def upstream(box):
    repo = Repo(box, "upstream")
    files = {f"skills/{name}/SKILL.md": skill(name) for name in ("pdf", "office/sheets")}
    write(repo.path / "skills/pdf/run.sh", "#!/bin/sh\n", 0o755)
    repo.commit(files | {"README.md": "Not fetched."})
    repo.table = f'[skills.docs]\ngit = "{repo.path.as_uri()}"\nrev = "main"\npath = "skills"\n'
    box.config(profiles("codex") + repo.table)
    return repo


def test_folder_of_skills_one_skill_and_only(box):
    fill(
        box.repo,
        {f"{path}/SKILL.md": skill("x") for path in ("many/a", "many/b", "many/.c", "one")},
    )
    write(box.repo / "many/README.md", "No skill.")
    tables = '[skills.many]\npath = "many"\nonly = ["a"]\n[skills.single]\npath = "one"'
    box.config(profiles("codex") + tables)
    box.apply()
    assert names(box) == ["a", "mj", "one"]
    box.config(profiles("codex") + tables.replace('"a"', '"aa"'))
    assert "`a`" in only_error(box, "MJ106")["remedy"]
    assert names(box) == ["a", "mj", "one"]


@pytest.mark.parametrize(
    ("table", "other"), [('files = "y"', "y/skills/a"), ('[skills.y]\npath = "y"', "`skills.y`")]
)
def test_two_sources_with_one_name_are_both_named(box, table, other):
    fill(box.repo, {"x/A/SKILL.md": skill("a"), "y/skills/a/SKILL.md": skill("a")})
    box.config(profiles("codex") + f'{table}\n[skills.x]\npath = "x"')
    cause = only_error(box, "MJ704")["cause"]
    assert "`skills.x`" in cause
    assert other in cause


def test_managed_skill_takes_the_place_of_a_users_and_its_example_loads(box):
    fill(box.repo, {"own/skills/mj/SKILL.md": skill("mj", "Mine."), "own/skills/mj/more.md": ""})
    box.config(profiles("codex") + 'files = "own"')
    assert [found["code"] for found in errors(box, "apply", "--yes", status=0)] == ["MJ204"]
    (text,) = map(Path.read_bytes, home(box, "codex").glob("skills/mj/*"))
    box.config(profiles("codex") + '[skills.a]\npath = "own"')
    assert "mj itself" in only_error(box, "MJ704")["cause"]
    box.config(text.decode().split("```")[1].removeprefix("toml"))
    fill(box.repo, {"instructions/house.md": "", "skills/a/SKILL.md": text})
    box.mj("doctor", "--ci", "--strict")


def test_config_folder_itself_is_no_skill(box):
    write(box.repo / "SKILL.md", skill("a"))
    box.config(profiles("codex") + '[skills.a]\npath = "."')
    only_error(box, "MJ205")


def test_pin_holds_until_it_is_moved_and_works_offline(box, upstream):
    assert only_error(box, "MJ705")["line"] == 4
    box.mj("doctor", "--ci", status=1)
    first = upstream.head
    assert f"+ skills.docs {first[:12]}" in box.mj("lock").stdout
    assert tomllib.loads((box.repo / "mj.lock").read_text())["skills"]["docs"]["commit"] == first
    (upstream.path / "skills/pdf/run.sh").unlink()
    second = upstream.commit({"skills/pdf/SKILL.md": skill("pdf", "New.")})
    assert box.mj("lock").stdout == "No pin has changed.\n"

    away = upstream.path.rename(box.root / "away")
    box.apply("--offline")
    assert names(box) == ["mj", "pdf", "sheets"]
    assert (home(box, "codex") / "skills/pdf/run.sh").stat().st_mode & 0o100
    locked = (box.repo / "mj.lock").read_text()
    assert only_error(box, "MJ706", "lock", "--update")["line"] == 4
    assert (box.repo / "mj.lock").read_text() == locked

    away.rename(upstream.path)
    only_error(box, "MJ106", "lock", "--update", "dosc")
    assert box.mj("lock", "--update", "docs").stdout.splitlines() == [
        f"~ skills.docs {first[:12]} -> {second[:12]}",
        "    ~ skills/pdf/SKILL.md",
        "    - skills/pdf/run.sh",
    ]
    box.apply()
    assert "New." in (home(box, "codex") / "skills/pdf/SKILL.md").read_text()
    box.config(profiles("codex") + upstream.table.replace('"main"', f'"{first[:10]}"'))
    assert "has changed since" in only_error(box, "MJ705")["cause"]
    assert box.mj("lock").stdout.splitlines() == [
        f"~ skills.docs {second[:12]} -> {first[:12]}",
        "    ~ skills/pdf/SKILL.md",
        "    + skills/pdf/run.sh",
    ]
    local = write(box.repo / "config.local.toml", 'skills.docs.rev = "main"')
    assert only_error(box, "MJ104", "lock")["file"] == str(local)
    local.unlink()
    box.config(profiles("codex"))
    assert box.mj("lock").stdout.startswith("- skills.docs")


def test_second_clone_renders_the_same_bytes_whatever_its_git_converts(
    box, upstream, tmp_path_factory
):
    upstream.commit({".gitattributes": "*.md text eol=crlf ident\n*.sh export-ignore\n"})
    fill(box.repo, {"a.md.j2": "{{ profile }}\nline\n"})
    box.config(profiles("codex", "claude") + upstream.table + '[instructions.a]\npath = "a.md.j2"')
    box.mj("lock")
    box.apply()
    Repo(box, "repo").commit()
    pinned = (box.repo / "mj.lock").read_bytes()

    other = Sandbox(tmp_path_factory.mktemp("other"))
    write(other.home / ".gitconfig", "[core]\nautocrlf = true\nfileMode = false\n")
    other.run("git", "clone", "-q", box.repo, other.repo)
    assert b"\r\n" in (other.repo / "a.md.j2").read_bytes()
    assert other.mj("lock", "--update").stdout == "No pin has changed.\n"
    shutil.rmtree(other.data)
    upstream.commit({"skills/pdf/SKILL.md": "Moved on."})
    only_error(other, "MJ706", "plan", "codex", "--offline")
    other.apply()
    assert tree(other.data / "default/homes") == tree(box.data / "default/homes")
    assert (other.repo / "mj.lock").read_bytes().replace(b"\r\n", b"\n") == pinned


def test_link_out_of_a_fetched_repository_brings_in_nothing(box, upstream):
    private = write(box.home / "private/SKILL.md", SECRET)
    links = {
        "pdf/absolute.md": private,
        "pdf/up": "../../../../../../home/private",
        "all": private.parent,
    }
    for name, target in (links | {"pdf/inside.md": "../../README.md"}).items():
        (upstream.path / "skills" / name).symlink_to(target)
    upstream.commit()
    box.mj("lock")
    found = errors(box, "apply", "--yes", status=0)
    assert [(one["code"], one["line"]) for one in found] == [("MJ204", 3)] * 3
    assert holders(home(box, "codex"), SECRET) == []
    assert (home(box, "codex") / "skills/pdf/inside.md").read_text() == "Not fetched."


def test_edited_cache_or_pin_is_never_staged(box, upstream):
    box.mj("lock")
    (cached,) = box.data.glob(".user/checkouts/*/skills/pdf/SKILL.md")
    cached.write_text("Tampered.")
    only_error(box, "MJ706", "plan", "--offline")
    box.apply()
    assert holders(box.data, "Tampered.") == []
    lock, first = box.repo / "mj.lock", upstream.head
    lock.write_text(lock.read_text().replace(first, upstream.commit({"skills/pdf/x": "Other."})))
    assert "does not have the hash" in only_error(box, "MJ706")["cause"]


def test_repository_that_is_one_skill_takes_the_tables_name(box):
    (repo := Repo(box, "single")).commit({"SKILL.md": skill("single")})
    repo.git("tag", "-a", "v1", "-m", "One")
    box.config(profiles("codex") + '[skills.single]\ngit = "../single"\nrev = "v1"')
    box.mj("lock")
    box.apply()
    assert names(box) == ["mj", "single"]


@pytest.mark.parametrize(
    "keys",
    [
        f'git = "https://me:{SECRET}@example.test/a"',
        'git = "x"\nrev = "--upload-pack=touch x"',
        'git = "x"\npath = "../.."',
        'path = "a"\nrev = "main"',
    ],
)
def test_bad_source_is_refused_before_git_sees_it(box, keys):
    box.config(profiles("codex") + f"[skills.a]\n{keys}")
    assert SECRET not in str(only_error(box, "MJ104", "lock"))


def test_pin_bump_is_linted_and_shown_only_with_fetch(box, upstream):
    box.mj("lock")
    Repo(box, "repo").commit()
    upstream.commit({"skills/pdf/SKILL.md": "No front matter.\n"})
    box.mj("lock", "--update")
    upstream.commit({"skills/pdf/SKILL.md": skill("pdf", "Not pinned.")})
    shutil.rmtree(box.data)
    assert "without --fetch" in box.mj("doctor", "--ci").stdout
    (found,) = [c for c in box.json("doctor", "--ci", "--fetch", status=1) if c["code"] == "MJ208"]
    assert (found["file"], found["line"]) == ("config.toml", 3)
    assert found["detail"].startswith("skills/pdf/SKILL.md:1 in `skills.docs`")
    plain = box.mj("diff", "HEAD").stdout
    assert "skills.docs.commit" in plain
    assert "only with --fetch" in plain
    assert "+ No front matter." in box.mj("diff", "HEAD", "--fetch").stdout
    assert not box.data.exists()
    assert list((box.root / "tmp").iterdir()) == []
