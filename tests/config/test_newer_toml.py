"""TOML 1.1 is read wherever TOML is."""

from tests.support.sandbox import write


def test_adopt_reads_a_config_in_the_newer_toml(box):
    box.config('[profiles.p]\nkind = "codex"\nsettings = {\n model = "m",\n}\n')
    box.apply()
    with (box.staged("p") / "config.toml").open("a") as file:
        file.write('[mcp_servers.docs]\ncommand = "true"\n')
    box.mj("adopt", "p", "--yes")
    assert "docs" in (box.repo / "config.toml").read_text()


def test_policy_reads_an_argument_in_the_newer_toml(box):
    write(box.bin / "codex", "#!/bin/sh\n", 0o755)
    box.config('[policy]\nmcp_servers = ["docs"]\n[profiles.p]\nkind = "codex"\n')
    for comma in ("", ","):
        servers = f'mcp_servers={{ other = {{ command = "true"{comma} }} }}'
        assert "other" in box.mj("run", "p", "--", "-c", servers, status=1).stderr
