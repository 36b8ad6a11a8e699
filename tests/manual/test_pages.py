"""The manual shows what mj prints, names what mj has, and links to what exists."""

import json
import re
from itertools import pairwise

import pytest

from scripts.plan_picture import picture
from tests.manual.pages import (
    DOCS,
    PAGES,
    ROOT,
    Reader,
    add_codex,
    links,
    rows,
    section,
    spans,
    tokens,
)
from tests.support.sandbox import write

CONFIG, COMMANDS = DOCS / "config.md", DOCS / "commands.md"
# The real one follows the same page in test_real_walkthroughs.py.
CODEX = """\
    #!/bin/sh
    [ "$1" = -c ] && shift 2
    case $1 in
      --version) echo codex-cli 1.0 ;;
      mcp) printf '[mcp_servers.%s]\\ncommand = "%s"\\n' "$3" "$5" >> "$CODEX_HOME/config.toml" ;;
    esac
"""


def test_picture_is_what_mj_prints(box):
    remedy = "Run `.venv/bin/python -m scripts.plan_picture > docs/plan.svg`."
    assert (DOCS / "plan.svg").read_text() == picture(box), remedy


def test_getting_started_goes_as_it_shows(box):
    add_codex(box)
    write(box.bin / "codex", CODEX, 0o755)
    Reader(box).follow(DOCS / "getting-started.md")


def anchors(page):
    """As GitHub makes them."""
    pairs = pairwise(tokens(page.read_text()))
    titles = [inner.content for outer, inner in pairs if outer.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in links(page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_readme_lists_every_page():
    listed = {ROOT / link for link in links(section(ROOT / "README.md", "Manual"))}
    assert listed == set(DOCS.glob("*.md"))


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def helped(box, *words):
    """The long options of each command, by its `--help`."""
    text = box.mj(*words, "--help").stdout
    entries = re.findall(r"^  (\S.*?)(?:  |$)", text.partition("\nOptions:")[2], re.M)
    found = {words: flags(" ".join(entries))}
    if "COMMAND" in text.splitlines()[0]:
        for name in filter(re.compile(r"[a-z][a-z-]*").fullmatch, entries):
            found |= helped(box, *words, name)
        if words:
            del found[words]
    return found


def test_table_of_commands_has_exactly_the_commands_and_options_of_help(box):
    page, actual = COMMANDS.read_text(), helped(box)
    shared = flags(" ".join(cells[0] for cells in rows(page[page.index("| Shared option") :])))
    assert actual.pop(()) <= flags(page)
    listed = {
        tuple(re.findall(r" ([a-z]+)", spans(command)[0])): flags(options)
        for command, _, options in rows(page)
    }
    assert listed == {words: options - shared for words, options in actual.items()}


def key_paths(schema, shapes, path=()):
    """Every key of a JSON Schema, without the names that users choose on the way."""
    if isinstance(schema, list):
        for option in schema:
            yield from key_paths(option, shapes, path)
    elif isinstance(schema, dict):
        for key, value in schema.get("properties", {}).items():
            yield (*path, key)
            yield from key_paths(value, shapes, (*path, key))
        for word in ("additionalProperties", "items", "anyOf", "oneOf", "then", "else"):
            yield from key_paths(schema.get(word), shapes, path)
        if "$ref" in schema:
            yield from key_paths(shapes[schema["$ref"].rpartition("/")[2]], shapes, path)


def dotted(text):
    return tuple(text.split("."))


def reference():
    """Each key that has a row in config.md, with the words in code in that row and its links."""
    tables = {"Top level": (), "Profiles": ("profiles",), "Sessions": ("sessions",)}
    found = {}
    for heading, table in tables.items():
        for keys, meaning in rows(section(CONFIG, heading)):
            pages = {DOCS / name for link in links(meaning) if (name := link.partition("#")[0])}
            text = "\n".join([keys, meaning, *(page.read_text() for page in pages)])
            code = (t.content for t in tokens(text) if t.type in ("code_inline", "fence"))
            words = set(re.findall(r"\w+", " ".join(code)))
            found |= {(*table, *dotted(key)): words for key in spans(keys)}
    return found


def without_effect():
    for table, keys in rows(section(DOCS / "mjolnir.md", "Keys with no effect")):
        yield from (dotted(".".join([*spans(table.strip()), key])) for key in spans(keys))


def test_every_key_of_the_schema_is_in_the_config_reference_or_linked_from_its_row(box):
    schema = json.loads(box.mj("schema").stdout)
    keys, described, idle = (
        set(key_paths(schema, schema["$defs"])),
        reference(),
        {*without_effect()},
    )
    assert {*described, *idle} - keys == set()

    def is_described(path):
        above = [path[:length] for length in range(len(path), 0, -1)]
        words = next((described[row] for row in above if row in described), set())
        is_a_table = any(row[: len(path)] == path for row in described)
        return bool(idle.intersection(above)) or is_a_table or path[-1] in words

    references = set(re.findall(r"from_\w+", section(CONFIG, "Secrets")))
    assert sorted(key for key in keys if not (is_described(key) or key[-1] in references)) == []
