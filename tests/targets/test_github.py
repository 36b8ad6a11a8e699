"""The GitHub token on an SSH host, with the real git and gh. Neither makes a request."""

import shutil

import pytest

from tests.support.sandbox import write
from tests.targets.support import PROFILE, TOKEN, session

pytestmark = pytest.mark.targets

HUB = '[targets.hub]\nkind = "bare"\nmachine = "far"\ngithub_token = true\n'


@pytest.fixture
def hub(box, far, source):
    """The session `with` is on a target that asks, and `without` on the same host."""
    assert shutil.which("gh"), "Install gh."
    (box.bin / "gh").symlink_to(shutil.which("gh"))
    for tool in ("git", "gh"):
        (far.login_bin / tool).symlink_to(shutil.which(tool))
    quiet = 'environment = { GH_NO_UPDATE_NOTIFIER = "1", GIT_TERMINAL_PROMPT = "0" }\n'
    box.config(
        PROFILE + quiet + session("with", "hub") + session("without", "far") + far.tables + HUB
    )
    box.apply()
    box.env["GH_TOKEN"] = TOKEN


def there(box, *command, session="with", **options):
    return box.mj("exec", session, "--", *command, **options)


@pytest.mark.usefixtures("hub")
def test_git_and_gh_have_it_for_github_alone_and_only_where_it_is_asked_for(box, far, network):
    write(far.home / ".gitconfig", "[credential]\nhelper = store\n")
    script = """
        ask() { printf 'url=%s\\n\\n' "$1" | git credential fill; }
        ask https://github.com/a/b | git credential approve
        ask https://github.com/a/b
        for url in http://github.com https://github.com.example.test https://example.test; do
            ask $url || echo refused
        done
        gh auth token
    """
    assert there(box, "sh", "-c", script).stdout.split() == [
        *("protocol=https", "host=github.com", "username=x-access-token", f"password={TOKEN}"),
        *("refused", "refused", "refused", TOKEN),
    ]
    assert TOKEN not in there(box, "env", session="without").stdout
    files = [network.log, *far.home.rglob("*"), *box.data.rglob("*")]
    assert not [path for path in files if path.is_file() and TOKEN.encode() in path.read_bytes()]


@pytest.mark.usefixtures("hub")
def test_its_sources_in_order_and_a_warning_without_any(box):
    def token(**env):
        return there(box, "sh", "-c", "echo $GH_TOKEN", env=env)

    assert token(GITHUB_TOKEN="second").stdout == f"{TOKEN}\n"
    assert token(GH_TOKEN="", GITHUB_TOKEN="second").stdout == "second\n"
    assert "MJ803" in token(GH_TOKEN="").stderr
    login = "github.com:\n  user: a\n  oauth_token: third\n  users: {a: {oauth_token: third}}\n"
    write(box.home / ".config/gh/hosts.yml", login)
    write(box.home / ".config/gh/config.yml", 'version: "1"\n')
    assert token(GH_TOKEN="").stdout == "third\n"


@pytest.mark.usefixtures("hub")
def test_a_branch_that_turns_it_on_is_asked_about_even_for_a_new_session(box):
    text = (box.repo / "config.toml").read_text()
    changed = text.replace("[targets.far]\n", "[targets.far]\ngithub_token = true\n")
    box.config(changed + session("fresh", "hub"))
    for words in (["without"], ["without", "--no-apply"], ["fresh"]):
        refused = box.mj("exec", *words, "--", "env", status=1)
        assert "$MJ_GITHUB_ACCESS" in refused.stdout + refused.stderr
        assert TOKEN not in refused.stdout + refused.stderr
    box.apply()
    assert TOKEN in there(box, "env", session="without").stdout
