"""A stand-in ACP agent that takes turns. PROGRAM.json holds its models and its answers.

An answer is [words in the prompt, text]. The first that fits is said; `hang` never ends.
"""

import json
import os
import sys
import time
from pathlib import Path

told = json.loads(Path(f"{sys.argv[0]}.json").read_text())
modes = ["agent", "auto", "read-only", "workspace-write", "plan", "acceptEdits"]
modes += ["permission-profile:mj-child"]
offered = {"model": told["models"], "mode": modes, "thought_level": ["low", "high"]}
values = {name: choices[0] for name, choices in offered.items()}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def take_turn(prompt):
    with open(f"{sys.argv[0]}.log", "a") as log:
        turn = {"prompt": prompt, "pid": os.getpid(), "environment": dict(os.environ), **values}
        log.write(json.dumps({"turn": turn}) + "\n")
    text = next((text for words, text in told["answers"] if words in prompt), None)
    if text is None:
        sys.exit(1)
    time.sleep(600 * (text == "hang"))
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": "s", "update": update})


for message in map(json.loads, sys.stdin):
    method, given = message["method"], message["params"]
    if method == "session/set_config_option":
        values[given["configId"]] = given["value"]
    elif method == "session/prompt":
        take_turn(given["prompt"][0]["text"])
    options = [
        {"id": name, "currentValue": values[name], "options": [{"value": v} for v in choices]}
        for name, choices in offered.items()
    ]
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    send(id=message["id"], result=result | {"configOptions": options})
