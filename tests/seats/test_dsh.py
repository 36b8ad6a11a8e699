import json

from tests.support.acp_agent import StandIn
from tests.support.sandbox import write


def test_dsh_gets_the_server_beside_the_editors_own(box):
    box.config('subagents.straightforward.model = "big"\n[profiles.dsh]\nkind = "dsh"')
    agent, own = StandIn(box, "dsh-acp"), {"name": "editor"}
    opening = {"id": 1, "method": "session/new", "params": {"cwd": "/", "mcpServers": [own]}}
    key = {"DEEPSEEK_API_KEY": "made-up"}
    box.mj("run", "--acp", "dsh", env=key, stdin=json.dumps(opening) + "\n")
    kept, added = agent.log("message")[0]["params"]["mcpServers"]
    assert (kept, added["name"]) == (own, "mj-agents")
    variables = {one["name"]: one["value"] for one in added["env"]}
    assert variables["MJ_SESSION_ID"] == "dsh"
    box.run(added["command"], *added["args"], env=variables)
    assert "`spawn`" in (box.data / "default/homes/dsh/dsh/AGENTS.md").read_text()


def test_dsh_in_a_container_is_not_given_this_machines_server(box):
    box.config("""
        subagents.straightforward.model = "big"
        profiles.dsh = { kind = "dsh", environment.DEEPSEEK_API_KEY = "made-up" }
        targets.pod = { kind = "docker", image = "a" }
        sessions.boxed = { profile = "dsh", target = "pod" }
    """)
    box.apply()
    agent = StandIn(box, "dsh-acp")
    write(box.bin / "docker", '#!/bin/sh\n[ "$1" != run ] || exec dsh-acp', 0o755)
    opening = {"id": 1, "method": "session/new", "params": {"cwd": "/", "mcpServers": []}}
    box.mj("run", "--acp", "boxed", stdin=json.dumps(opening) + "\n")
    assert agent.log("message")[0]["params"]["mcpServers"] == []
