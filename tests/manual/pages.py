"""The manual's pages, and a reader who types what they say."""

import os
import re
import shutil
import subprocess
import termios
import tomllib
from contextlib import suppress

import tomlkit
from deepmerge import always_merger
from markdown_it import MarkdownIt

from tests.support.live import codex_login
from tests.support.paths import MJ, ROOT
from tests.support.sandbox import write

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
TOOLS = ("cp", "cut", "gzip", "mv", "rm", "tar")
ANYTHING = "…"


def tokens(markdown):
    """Blocks and inline parts alike, in order."""
    for token in MarkdownIt().enable("table").parse(markdown):
        yield token
        yield from token.children or ()


def blocks(page):
    return [(t.info, t.content) for t in tokens(page.read_text()) if t.type == "fence"]


def spans(markdown):
    return [token.content for token in tokens(markdown) if token.type == "code_inline"]


def links(markdown):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(markdown))
    return [link for link in found if link and not link.startswith("https://")]


def section(page, heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", page.read_text(), re.M | re.S)[1]


def rows(markdown):
    """The cells of each row in the body of its first table."""
    table = re.search(r"(^\|.*\n)+", markdown, re.M)[0]
    return [re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines()[2:]]


def shows(expected, shown):
    """`…` stands for any text within a line, and alone on a line for any number of lines."""
    pattern = "".join(
        r"(?:.*\n)*" if line.strip() == ANYTHING else re.escape(line).replace(ANYTHING, ".*") + "\n"
        for line in expected.splitlines()
    )
    return bool(re.fullmatch(pattern, shown))


def add_codex(box):
    """The set-up from which getting-started.md begins."""
    settings = 'model = "gpt-5.5"\nmodel_reasoning_effort = "medium"\n'
    write(box.home / ".codex/config.toml", settings)
    write(box.home / ".codex/AGENTS.md", "Run the tests before you commit.\n")
    write(box.home / ".codex/auth.json", codex_login(1), 0o600)


class Reader:
    """Works on a terminal, with mj's default folders, and agrees to every question."""

    def __init__(self, box):
        self.box, self.cwd = box, box.cwd
        self.config = box.home / ".config/mjolnir/config.toml"
        del box.env["MJ_DATA_DIR"]
        box.env |= {"MJ_CONFIG_DIR": str(self.config.parent), "NO_COLOR": "1"}
        (box.bin / "mj").symlink_to(MJ)
        for tool in TOOLS:
            (box.bin / tool).symlink_to(shutil.which(tool, path="/usr/bin:/bin"))
        write(box.home / ".gitconfig", "[user]\nname = t\nemail = t@example.test\n")

    def follow(self, page):
        for language, text in blocks(page):
            {"toml": self.edit, "sh": self.type_each, "console": self.compare}[language](text)

    def edit(self, text):
        merged = always_merger.merge(tomllib.loads(self.config.read_text()), tomllib.loads(text))
        self.config.write_text(tomlkit.dumps(merged))

    def type_each(self, text):
        for command in re.split(r"\n(?! |done)", text.strip()):
            self.type(command)

    def compare(self, text):
        for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, _, expected = step.partition("\n")
            shown = self.type(command).replace("[y/N] ", "[y/N] y\n")
            assert shows(expected, shown), f"$ {command}\n{shown}"

    def type(self, command):
        """All that the terminal showed. The command has to succeed."""
        ours, theirs = os.openpty()
        modes = termios.tcgetattr(theirs)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        # Ctrl-D follows, so that a second question fails and does not wait.
        os.write(ours, b"y\n\x04")
        place, shown = self.box.root / "pwd", b""
        with subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", f"{command}\npwd > {place}"],
            env=self.box.env,
            cwd=self.cwd,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        ) as shell:
            os.close(theirs)
            # Linux reports the end of a terminal's output as an error.
            with suppress(OSError):
                while chunk := os.read(ours, 65536):
                    shown += chunk
        os.close(ours)
        text = shown.decode().replace("\r\n", "\n").replace(str(self.box.home), "~")
        assert shell.returncode == 0, f"$ {command}\n{text}"
        self.cwd = place.read_text().strip()
        return text
