"""Rows for `mj usage` beside ccusage, on the same gigabyte of Claude Code and Codex records."""

import json
import random
import sys
import tempfile
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from benchmarks.result import Result
from benchmarks.scene import TOOLS, Shell

BYTES, FILES, MEMORY_MB = 10**9, 1000, 200
KINDS = ("claude", "codex")
OURS = "mj usage --json > ours.json"
THEIRS = "ccusage daily --offline --json > theirs.json"


class Records:
    """Seeded turns, each with a tool's output of 1 to 12 kB and a reply."""

    def __init__(self, homes):
        self.homes, self.chance = homes, random.Random(0)
        self.text = self.chance.randbytes(1 << 16).hex(" ", 3)
        self.now, self.output, self.turns = datetime(2026, 6, 1, tzinfo=UTC), 0, {}

    def id(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def prose(self, least, most):
        start = self.chance.randrange(len(self.text) - most)
        return self.text[start : start + self.chance.randrange(least, most)]

    def conversation(self, kind, size):
        name = self.id()
        path = self.homes[kind] / (
            f"projects/-src-{name[0]}/{name}.jsonl"
            if kind == "claude"
            else f"sessions/{self.now:%Y/%m/%d}/rollout-{self.now:%Y-%m-%dT%H-%M-%S}-{name}.jsonl"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        self.extend(kind, path, size)
        return path

    def extend(self, kind, path, size=1):
        """By at least one turn."""
        with path.open("a") as file:
            while size > 0:
                self.now += timedelta(seconds=30)
                self.output += 200
                self.turns[path] = self.turns.get(path, 0) + 1
                at = {"timestamp": f"{self.now:%Y-%m-%dT%H:%M:%S}.000Z"}
                for record in getattr(self, kind)(path.stem[-36:], self.turns[path]):
                    size -= file.write(json.dumps(at | record, separators=(",", ":")) + "\n")

    def claude(self, name, turn):
        common = {"sessionId": name, "isSidechain": False, "version": "2.1.361"}
        result = {"type": "tool_result", "content": self.prose(1000, 12000)}
        yield common | {"type": "user", "message": {"role": "user", "content": [result]}}
        usage = {"input_tokens": 3, "cache_read_input_tokens": 900 * turn, "output_tokens": 200}
        message = {"id": f"msg_{self.id()}", "model": "claude-opus-4-6", "usage": usage}
        common |= {"type": "assistant", "requestId": f"req_{self.id()}"}
        for _ in range(2):
            content = [{"type": "text", "text": self.prose(100, 1000)}]
            yield common | {"uuid": self.id(), "message": message | {"content": content}}

    def codex(self, name, turn):
        one = {"input_tokens": 9000, "cached_input_tokens": 8000, "output_tokens": 200}
        one["total_tokens"] = 9200
        total = {counter: count * turn for counter, count in one.items()}
        ids = {"thread_id": name, "turn_id": self.id(), "response_id": self.id()}
        info = {"total_token_usage": total, "last_token_usage": one}
        events = {"session_meta": {"id": name, "model_provider": "openai"}} if turn == 1 else {}
        events |= {
            "turn_context": {"turn_id": ids["turn_id"], "model": "gpt-5.3-codex"},
            "response_item": {"type": "function_call_output", "output": self.prose(1000, 12000)},
            "token_usage_record": ids | {"usage": one, "thread_token_usage": total},
            "event_msg": {"type": "token_count", "info": info},
        }
        return ({"type": kind, "payload": payload} for kind, payload in events.items())


def usage(bench):
    if not (TOOLS / "ccusage").exists():
        sys.exit(f"{TOOLS / 'ccusage'} is missing: run `make bench`")
    with tempfile.TemporaryDirectory(dir=bench.root) as folder:
        yield from _rows(Shell(Path(folder)), bench.repeat)


def _rows(shell, repeat):
    root = shell.root
    for name in ("ccusage", "node"):
        (root / "bin" / name).symlink_to(TOOLS / name)
    (root / "config.toml").write_text("".join(f'[profiles.{k}]\nkind = "{k}"\n' for k in KINDS))
    shell.run("mj apply")
    homes = {kind: shell.out / f"mj/tree/default/homes/{kind}/{kind}" for kind in KINDS}
    theirs = f"CLAUDE_CONFIG_DIR='{homes['claude']}' CODEX_HOME='{homes['codex']}' {THEIRS}"
    records = Records(homes)
    for number in range(FILES):
        last = records.conversation(kind := KINDS[number % 2], BYTES // FILES)

    def both():
        runs = shell.run(OURS), shell.run(theirs)
        counted = {
            "mj": json.loads((root / "ours.json").read_text())["total"]["output_tokens"],
            "ccusage": json.loads((root / "theirs.json").read_text())["totals"]["outputTokens"],
        }
        if set(counted.values()) != {records.output}:
            sys.exit(f"the records hold {records.output} output tokens, but the count is {counted}")
        return runs

    first, beside = both()
    what = "`mj usage`, 1 GB of transcripts"
    yield Result(f"{what}, first run", first.ms, "ms", first.peak_mb, ("ccusage daily", beside.ms))
    yield Result(f"{what}, memory of the first run", first.peak_mb, "MB", must=MEMORY_MB)
    runs = []
    for _ in range(repeat):
        records.extend(kind, last)
        runs.append(both())
    yield Result(
        f"{what}, after one new turn",
        median(ours.ms for ours, _ in runs),
        peak_mb=max(ours.peak_mb for ours, _ in runs),
        beside=("ccusage daily", median(other.ms for _, other in runs)),
        must=0.5,
    )
