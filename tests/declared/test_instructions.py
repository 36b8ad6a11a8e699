import pytest

from tests.declared.support import SECRET, Repo, home, only_error, profiles, secrets
from tests.support.batch import each, fill
from tests.support.sandbox import write

HOUSE = '[instructions.house]\npath = "notes/house.md.j2"\n'


def test_instructions_are_appended_in_order_to_the_profiles_that_they_name(box):
    fill(box.repo, {"own/AGENTS.md": "Mine.\n", "b.md": "B {{ raw }}\n", "a.md": "A", "c.md": "C"})
    box.config(f"""
        {profiles("claude", "dsh", "codex")}files = "own"
        [instructions.second]
        path = "b.md"
        [instructions.first]
        path = "a.md"
        kinds = ["claude", "codex"]
        [instructions.third]
        path = "c.md"
        profiles = ["codex"]
    """)
    box.apply(env={"DEEPSEEK_API_KEY": "made-up"})
    assert (home(box, "codex") / "AGENTS.md").read_text() == "Mine.\n\nB {{ raw }}\n\nA\n\nC\n"
    assert (home(box, "claude") / "CLAUDE.md").read_text() == "B {{ raw }}\n\nA\n"
    assert (home(box, "dsh") / "AGENTS.md").read_text() == "B {{ raw }}\n"
    box.config(profiles("claude", "codex") + 'files = "own"')
    box.apply()
    assert (home(box, "codex") / "AGENTS.md").read_text() == "Mine.\n"
    assert not (home(box, "claude") / "CLAUDE.md").exists()


def test_template_sees_vars_profile_harness_and_target_and_includes_others(box):
    template = """\
        {{ vars.team }} {{ vars.site }} {{ profile }} {{ harness }} {{ target }}
        {% include "near.md" %}
        {% if harness == "codex" %}
        {% include "parts/far.j2" %}
        {% endif %}
    """
    fill(box.repo, {"notes/house.md.j2": template, "notes/near.md": "<near> & {{ 1 + 1 }}\n"})
    fill(
        box.repo, {"parts/far.j2": "far {{ profile }}\n", "config.local.toml": 'vars.site = "here"'}
    )
    box.config(f"""
        vars = {{ team = "payments", site = "anywhere" }}
        profiles.work.kind = "codex"
        targets.other.kind = "bare"
        sessions.far = {{ profile = "work", target = "other" }}
        {HOUSE}
    """)
    box.apply()
    for session, target in (("work", "localhost"), ("far", "other")):
        text = (home(box, session, "codex") / "AGENTS.md").read_text()
        assert text == f"payments here work codex {target}\n<near> & 2\nfar work\n"
    box.mj("plan", "--check")


def test_files_saved_on_windows_render_the_same_bytes(box):
    box.config(profiles("codex") + HOUSE + '[instructions.plain]\npath = "plain.md"')
    write(box.repo / "notes/house.md.j2", b"\xef\xbb\xbfone\r\n{{ profile }}\r\n")
    write(box.repo / "plain.md", b"\xef\xbb\xbftwo\r\nthr\xc3\xa9e\r\n")
    box.apply()
    assert (home(box, "codex") / "AGENTS.md").read_bytes() == "one\ncodex\n\ntwo\nthrée\n".encode()


BAD = {
    "undefined": "{{ vars.taem }}",
    "syntax": "{% if %}",
    "environment": "{{ env.HOME }}",
    "secrets": '{% include "secrets.toml" %}',
    "linked secrets": '{% include "linked.md" %}',
    "escape": "{{ ''.__class__.__mro__ }}",
    "globals": "{{ cycler.__init__.__globals__.os.environ }}",
    "mutation": "{{ vars.update(team=1) }}",
    "random": "{{ [1, 2] | random }}",
    "itself": '{% include "house.md.j2" %}',
    "large": "{% for _ in range(99999) %}{{ 'x' * 999 }}{% endfor %}",
    "endless": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "power": "{{ 9 ** (9 ** 9) }}",
    "repetition": "{{ ('x' * 10 ** 10) | length }}",
    "method": "{{ vars.items }}",
    "arithmetic": "{{ 1 / 0 }}",
}


@each(BAD)
def test_bad_template_blocks_only_its_profile_and_names_its_line(box, name):
    box.config(profiles("claude", "codex") + HOUSE + 'kinds = ["codex"]\n[vars]\nteam = "a"')
    (box.repo / "linked.md").symlink_to(secrets(box, TOKEN=SECRET))
    template = write(box.repo / "notes/house.md.j2", f"Fine.\n{BAD[name]}\n")
    found = only_error(box, "MJ701", "apply", "--yes")
    assert (found["file"], found["line"]) == (str(template), 1 if name == "large" else 2)
    assert SECRET not in str(found)
    assert home(box, "claude").exists()
    assert not home(box, "codex").exists()


@pytest.mark.parametrize(("path", "code"), [("secrets.toml", "MJ104"), ("gone.md", "MJ203")])
def test_path_must_name_a_markdown_file(box, path, code):
    secrets(box, TOKEN=SECRET)
    box.config(profiles("codex") + f'[instructions.a]\npath = "{path}"')
    assert only_error(box, code)["line"] == 4


def test_misspelt_profile_blocks_rather_than_dropping_the_declaration(box):
    write(box.repo / "a.md", "A")
    box.config(profiles("codex") + '[instructions.a]\npath = "a.md"\nprofiles = ["codx"]')
    assert "`codex`" in only_error(box, "MJ106", "apply", "--yes")["remedy"]
    assert not home(box, "codex").exists()


def test_diff_and_explain_follow_templates_and_what_they_include(box):
    box.config(profiles("codex") + HOUSE)
    files = {"notes/house.md.j2": '{% include "parts/a.md" %}', "parts/a.md": "old line\n"}
    Repo(box, "repo").commit(files)
    assert "No profile changes" in box.mj("diff", "HEAD").stdout
    write(box.repo / "parts/a.md", "new line\n")
    (change,) = box.json("diff", "HEAD")["profiles"][0]["changes"]
    assert change["diff"][1:] == ["-old line", "+new line"]
    (row,) = box.json("explain", "codex", "AGENTS.md")["values"]
    assert (row["layer"], row["line"]) == ("instructions", 3)


def test_key_beats_a_method_and_an_included_line_ends(box):
    box.config('vars.values = "honesty"\n' + profiles("codex") + HOUSE)
    fill(
        box.repo,
        {
            "notes/house.md.j2": '{% include "a.md" %}\n{{ vars.values }} {{ 2 * 3 }}',
            "a.md": "One.",
        },
    )
    box.apply()
    assert (home(box, "codex") / "AGENTS.md").read_text() == "One.\nhonesty 6\n"
