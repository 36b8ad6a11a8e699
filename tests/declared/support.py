"""Real git repositories, with signed commits if a test wants them."""

import shutil

from tests.support.batch import fill, load
from tests.support.sandbox import write

SECRET = "made-up-team-secret-5150"


def skill(name, body="Steps."):
    return f"---\nname: {name}\ndescription: Does a thing.\n---\n{body}\n"


def profiles(*kinds):
    return "".join(f'[profiles.{kind}]\nkind = "{kind}"\n' for kind in kinds)


def home(box, name, kind=None):
    return box.data / "default/homes" / name / (kind or name)


def settings(box, kind, file):
    return load(home(box, kind) / file)


def secrets(box, **values):
    text = "".join(f'{name} = "{value}"\n' for name, value in values.items())
    return write(box.repo / "secrets.toml", text, 0o600)


def errors(box, *args, status=1, **options):
    return box.json(*args or ["plan"], status=status, **options)["diagnostics"]


def only_error(box, code, *args, **options):
    (found,) = [d for d in errors(box, *args, **options) if d["severity"] == "error"]
    assert found["code"] == code, found
    return found


def holders(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


def signing_key(box, name):
    """The private key's path, and its line for a file of allowed signers."""
    if not (box.bin / "ssh-keygen").exists():
        (box.bin / "ssh-keygen").symlink_to(shutil.which("ssh-keygen"))
    box.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path := box.root / name)
    return path, path.with_suffix(".pub").read_text().strip()


class Repo:
    def __init__(self, box, folder):
        self.box, self.path = box, box.root / folder
        self.path.mkdir(exist_ok=True)
        write(box.home / ".gitconfig", "[user]\nname = test\nemail = test@example.test\n")
        self.git("init", "-q", "-b", "main")

    def git(self, *args, **options):
        return self.box.run("git", "-C", self.path, *args, **options).stdout.strip()

    def commit(self, files=None, *args, key=None, env=None):
        fill(self.path, files or {})
        self.git("add", "-A")
        signing = ("-c", "gpg.format=ssh", "-c", f"user.signingKey={key}") if key else ()
        flags = ("-S", *args) if key else args
        self.git(*signing, "commit", "-q", "--allow-empty", "-m", "Change", *flags, env=env)
        return self.head

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")
