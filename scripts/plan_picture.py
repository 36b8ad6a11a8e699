"""Draws what `mj plan` prints on a terminal: python -m scripts.plan_picture > docs/plan.svg"""

import shutil
import tempfile
from html import escape
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.support.sandbox import Sandbox, write
from tests.support.terminal import on_terminal

SOLO = Path(__file__).parents[1] / "examples/solo"
# The picture has a background of its own, so that it reads on light and dark pages.
PAPER, EDGE, INK, DIM = "#161b22", "#484f58", "#e6edf3", "#9da7b3"
COLOURS = {1: "#ff7b72", 2: "#56d364", 3: "#e3b341", 4: "#79c0ff", 5: "#d2a8ff", 6: "#56d4dd"}
FONT = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
COLUMN, ROW, MARGIN = 8.5, 19, 16


def replace(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def plan(box):
    """After an edit to the config, a new skill, and drift in one session."""
    shutil.copytree(SOLO, box.repo, dirs_exist_ok=True)
    box.apply()
    replace(box.repo / "config.toml", '"high"', '"xhigh"')
    skill = "---\nname: triage\ndescription: Sort new bugs.\n---\n"
    write(box.repo / "homes/codex/skills/triage/SKILL.md", skill)
    replace(box.staged("claude") / "settings.json", '"Read(./.env)"', "")
    return on_terminal(box, "plan")


def spans(line):
    for text, style, _ in line.render(Console()):
        if not style:
            yield escape(text, quote=False)
            continue
        fill = COLOURS[style.color.number] if style.color else DIM if style.dim else INK
        weight = ' font-weight="bold"' if style.bold else ""
        yield f'<tspan fill="{fill}"{weight}>{escape(text, quote=False)}</tspan>'


def draw(output):
    lines = Text.from_ansi(output.rstrip()).split()
    width, height = round(max(map(len, lines)) * COLUMN), len(lines) * ROW
    width, height = width + 2 * MARGIN, height + 2 * MARGIN
    texts = "".join(
        f'<text x="{MARGIN}" y="{MARGIN + 14 + number * ROW}" xml:space="preserve">'
        f"{''.join(spans(line))}</text>\n"
        for number, line in enumerate(lines)
        if line
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{FONT}" font-size="14" fill="{INK}">\n'
        f'<rect x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="6" '
        f'fill="{PAPER}" stroke="{EDGE}"/>\n{texts}</svg>\n'
    )


def picture(box):
    return draw(f"$ mj plan\n{plan(box)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(picture(Sandbox(Path(scratch))), end="")
