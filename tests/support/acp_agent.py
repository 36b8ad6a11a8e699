"""A stand-in for an ACP agent and its CLI. `install` makes a program of this file.

Its behaviour is read from PROGRAM.json, and what it was given is added to PROGRAM.log.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


class StandIn:
    def __init__(self, box, name, **behaviour):
        self.path = box.bin / name
        self.path.unlink(missing_ok=True)
        self.path.write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
        self.path.chmod(0o755)
        self.behave(**behaviour)

    def behave(self, **behaviour):
        Path(f"{self.path}.json").write_text(json.dumps(behaviour))

    def log(self, key):
        path = Path(f"{self.path}.log")
        entries = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [entry[key] for entry in entries if key in entry]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


class Agent:
    def __init__(self):
        self.told = json.loads(Path(f"{sys.argv[0]}.json").read_text())
        self.home = Path(os.environ.get(self.told.get("home", ""), "/nowhere"))
        self.models = self.told.get("models", ["big", "small", "tiny"])
        self.values = {"model": "big", "effort": "low"} | self.told.get("values", {})

    def note(self, **entry):
        with open(f"{sys.argv[0]}.log", "a") as log:
            print(json.dumps(entry), file=log)

    def start(self):
        files = [path for path in self.home.rglob("*") if path.is_file()]
        found = {str(path.relative_to(self.home)): path.read_text() for path in files}
        self.note(arguments=sys.argv[1:], environment=dict(os.environ), files=found)
        if partner := self.told.get("waits_for"):
            while not Path(f"{partner}.log").exists():
                time.sleep(0.01)
        if self.told.get("wedged"):
            script = "trap '' TERM; while :; do sleep 1; done"
            self.note(child=subprocess.Popen(["sh", "-c", script]).pid)
            time.sleep(600)
        if "login" in sys.argv or "--login" in sys.argv:
            print("Signing in")
            self.sign_in()
            sys.exit(self.told.get("status", 0))
        print("A banner, which is no JSON", flush=True)
        for message in map(json.loads, sys.stdin):
            if "method" not in message:
                continue
            self.note(message=message)
            if (method := message["method"]) in self.told.get("errors", {}):
                error = {"code": self.told["errors"][method], "message": "made-up-secret"}
                reply = {"error": error}
            else:
                reply = {"result": self.answer(method, message["params"])}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
            if method == "session/new" and self.told.get("chatty"):
                news = {"method": "session/update", "params": {"sessionId": "s"}}
                print(json.dumps(news), flush=True)

    def sign_in(self):
        for name, content in self.told.get("stores", {}).items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(content)

    def answer(self, method, parameters):
        if method == "initialize":
            return {"protocolVersion": 1, "authMethods": self.told.get("methods", [])}
        if method == "authenticate":
            return self.sign_in()
        if method == "session/set_config_option":
            self.values[parameters["configId"]] = parameters["value"]
        opened = {"sessionId": "s"} if method == "session/new" else {}
        return opened | self.told.get("session", {"configOptions": self.options()})

    def options(self):
        efforts = ["low", "high"] if self.values["model"] == "big" else ["low"]
        offered = {"model": self.models, "effort": efforts} | self.told.get("options", {})
        return [
            {
                "id": name,
                "category": "thought_level" if name == "effort" else name,
                "currentValue": self.values[name],
                "options": [{"value": value, "name": value.title()} for value in values],
            }
            for name, values in offered.items()
        ]


if __name__ == "__main__":
    Agent().start()
