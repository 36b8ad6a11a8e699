"""A login in each harness's own format, in a profile's home or a staged one."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime

from tests.support.sandbox import write

_COLUMNS = "(id, integration_id, label, value, active, time_created, time_updated)"


def rfc3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def settled(path):
    """Backdate a file, since mj waits for one that a harness may still be writing."""
    moment = path.stat().st_mtime - 60
    os.utime(path, (moment, moment))


class Home:
    file = "auth.json"

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / self.file

    def read(self):
        return json.loads(self.path.read_text())

    def put(self, tokens):
        self.overwrite(self.record(tokens))

    def overwrite(self, content):
        written = write(self.path.with_name(".written"), content, 0o600)
        settled(written)
        written.rename(self.path.resolve())

    def log_out(self):
        self.path.unlink()

    def holds(self, tokens):
        """In full, or with None, nothing at all."""
        if tokens is None or not self.path.exists():
            return tokens is None and not self.path.exists()
        text = self.path.read_text()
        return f'"{tokens.access}"' in text and f'"{tokens.refresh}"' in text

    def follows(self, tokens):
        return self.holds(tokens)


class Codex(Home):
    kind = "codex"
    blank = {"auth_mode": "chatgpt", "tokens": {"access_token": "", "refresh_token": ""}}

    def record(self, tokens):
        held = {"id_token": tokens.access, "access_token": tokens.access}
        held |= {"refresh_token": tokens.refresh, "account_id": tokens.workspace}
        return {"auth_mode": "chatgpt", "tokens": held, "last_refresh": rfc3339(tokens.issued)}


class Claude(Home):
    kind = "claude"
    file = ".credentials.json"
    blank = {"claudeAiOauth": {"accessToken": "", "refreshToken": "", "expiresAt": 0}}

    def record(self, tokens):
        oauth = {"accessToken": tokens.access, "refreshToken": tokens.refresh}
        oauth |= {"expiresAt": tokens.expires * 1000, "scopes": ["user:inference", "user:profile"]}
        return (self.read() if self.path.exists() else {}) | {"claudeAiOauth": oauth}

    def put(self, tokens):
        super().put(tokens)
        account = {"accountUuid": tokens.user, "organizationUuid": tokens.workspace}
        named = {"oauthAccount": account | {"emailAddress": tokens.email}}
        write(self.folder / ".claude.json", self.state() | named)

    def state(self):
        path = self.folder / ".claude.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def follows(self, tokens):
        oauth = self.read()["claudeAiOauth"]
        return oauth["accessToken"] == tokens.access and "refreshToken" not in oauth


class Kimi(Home):
    kind = "kimi"
    file = "credentials/kimi-code.json"
    blank = {"access_token": "", "refresh_token": "", "expires_at": 0, "expires_in": 0}

    def record(self, tokens):
        held = {"access_token": tokens.access, "refresh_token": tokens.refresh}
        return held | {"expires_at": tokens.expires, "expires_in": 900, "scope": "kimi-code"}


class KimiGlobal(Kimi):
    file = "credentials/kimi-code-env-0e4f99c69cc27850.json"


class Grok(Home):
    kind = "grok"
    blank = {"https://auth.example.test::client": {"key": ""}}

    def record(self, tokens):
        grant = {"key": tokens.access, "refresh_token": tokens.refresh, "auth_mode": "oidc"}
        grant |= {"user_id": tokens.user, "team_id": tokens.workspace, "email": tokens.email}
        return dict.fromkeys(self.blank, grant | {"expires_at": rfc3339(tokens.expires)})


class Muse(Home):
    kind = "muse"
    blank = {"providers": {"meta": {"mechanism": "oauth", "access_token": ""}}}

    def record(self, tokens):
        grant = {"access_token": tokens.access, "refresh_token": tokens.refresh}
        grant |= {"mechanism": "oauth", "expires_at": tokens.expires, "user_email": tokens.email}
        return {"schema_version": 1, "providers": {"meta": grant | {"api_key": "made-up-key"}}}


class OpenCode(Home):
    kind = "opencode"
    file = ".data/opencode/opencode.db"
    blank = {"type": "oauth", "refresh": "", "access": "", "expires": 0}

    def __init__(self, folder, row="cred_1"):
        super().__init__(folder)
        self.row = row

    def sql(self, statement, *values):
        """Like OpenCode's first start, it makes the table and imports the rows that wait."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute(
                "create table if not exists credential (id text primary key, integration_id text,"
                " label text, value text, active integer, time_created, time_updated)"
            )
            if (waiting := self.path.with_name("mjolnir-credentials.json")).exists():
                for row in json.loads(waiting.read_text()):
                    database.execute(
                        f"insert into credential {_COLUMNS} values"
                        " (:id, :integrationID, :label, :value, :active, 1, 1)",
                        row | {"value": json.dumps(row["value"])},
                    )
                waiting.unlink()
            return database.execute(statement, values).fetchall()

    def record(self, tokens):
        value = {"type": "oauth", "methodID": "chatgpt-browser", "access": tokens.access}
        value |= {"refresh": tokens.refresh, "expires": tokens.expires * 1000}
        return value | {"metadata": {"accountID": tokens.workspace}}

    def overwrite(self, content):
        value = content if isinstance(content, str) else json.dumps(content)
        self.sql(
            f"insert into credential {_COLUMNS} values (?1, 'openai', 'default', ?2, 1, 1, 1)"
            " on conflict (id) do update set value = ?2",
            *(self.row, value),
        )
        settled(self.path)

    def select(self):
        self.sql("update credential set active = (id = ?)", self.row)

    def selected(self):
        order = "active desc, time_created desc, id desc"
        return self.sql(f"select id from credential order by {order}")[0][0]

    def log_out(self):
        self.sql("delete from credential where id = ?", self.row)

    def holds(self, tokens):
        rows = self.sql("select value from credential where id = ?", self.row)
        return [json.loads(value) for (value,) in rows] == ([self.record(tokens)] if tokens else [])


def install_claude_stand_in(folder, url):
    """A `claude` that renews at `url` as `claude auth login` does, and says what it was given."""
    script = f"""\
        #!{sys.executable} -IS
        import json, os, pathlib, sys, time, urllib.error, urllib.request
        env = os.environ
        home = pathlib.Path(env.get("CLAUDE_CONFIG_DIR") or env["HOME"] + "/.claude")
        given = {{
            "refresh_token": env["CLAUDE_CODE_OAUTH_REFRESH_TOKEN"],
            "arguments": sys.argv[1:],
            "environment": dict(env),
            "locks": [str(p) for p in (*home.glob("*.lock"), *home.parent.glob("*.lock"))],
        }}
        try:
            reply = json.load(urllib.request.urlopen("{url}", json.dumps(given).encode()))
        except urllib.error.HTTPError as error:
            sys.exit(f"Login failed for {{given['refresh_token']}}: status code {{error.code}}")
        oauth = {{
            "accessToken": reply["access_token"],
            "refreshToken": reply["refresh_token"],
            "expiresAt": int(time.time() + reply["expires_in"]) * 1000,
            "scopes": env["CLAUDE_CODE_OAUTH_SCOPES"].split(),
        }}
        (home / ".credentials.json").write_text(json.dumps({{"claudeAiOauth": oauth}}))
    """
    (folder / "claude").unlink(missing_ok=True)
    write(folder / "claude", script, 0o755)
