"""`mj login --setup-token`: a token that does not rotate, taken from the harness's screen."""

import os
import re
import shutil
import subprocess
import termios
import threading
from contextlib import suppress
from pathlib import Path

from mj.reconciler.host import safe
from mj.reconciler.logins.store import allows, set_aside
from mj.reconciler.project import Project
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, SetupToken
from mj.renderers.logins import load_record
from mj.schema.diagnostics import Diagnostic, Rule, fault
from mj.schema.masking import MASK
from mj.workflows.accounts.login.flow import Flow, not_signed_in

# Wide enough that the token is not wrapped.
_COLUMNS = 200
_VERIFY_SECONDS = 30


def file_for(draft: Draft, harness: Harness) -> Path:
    if not harness.setup_token:
        cause = f"{harness.title} has no setup token"
        raise fault(Rule.REFUSED, cause, "Leave out --setup-token.", draft.place("kind"))
    return draft.around.config.folder / harness.setup_token.file.format(profile=draft.name)


def make(project: Project, flow: Flow, path: Path) -> tuple[bool, list[Diagnostic]]:
    """Returns whether the stored token changed."""
    recipe = flow.harness.setup_token
    assert recipe
    if not (token := _capture(flow, recipe)):
        raise not_signed_in(f"{flow.harness.title} ended without showing a token")
    _verify(flow, recipe, token)
    folder, name = os.path.split(os.path.realpath(path))
    if (old := (safe.read(folder, name) or b"").strip()) == token.encode():
        return False, []
    found = []
    if old:
        cause = f"the earlier token was set aside in {set_aside(project, flow.harness.kind, old)}"
        remedy = "Delete that file once you are sure that you do not need it."
        found.append(Diagnostic(Rule.LOGIN_SET_ASIDE, cause, remedy))
    safe.make_private_folders(folder)
    safe.replace(folder, name, f"{token}\n".encode())
    return True, found


def _capture(flow: Flow, recipe: SetupToken) -> str | None:
    """Run it on a terminal of mj's own, and show all of that but the token."""
    prefix = recipe.prefix.encode()
    whole = re.compile(re.escape(prefix) + rb"[\w-]+")
    beginnings = b"|".join(re.escape(prefix[: n + 1]) for n in range(len(prefix)))
    unfinished = re.compile(rb"(?:%b|%b)?\Z" % (whole.pattern, beginnings))
    tokens: list[bytes] = []

    def show(text: bytes) -> None:
        tokens.extend(whole.findall(text))
        safe.write_all(2, whole.sub(MASK.encode(), text))

    def copy() -> None:
        held = b""
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError), safe.closing(ours):
            while chunk := os.read(ours, 65536):
                end = unfinished.search(held := held + chunk)
                assert end
                show(held[: end.start()])
                held = held[end.start() :]
        show(held)

    ours, theirs = os.openpty()
    size = shutil.get_terminal_size()
    termios.tcsetwinsize(theirs, (size.lines, max(size.columns, _COLUMNS)))
    (copier := threading.Thread(target=copy, daemon=True)).start()
    try:
        flow.attend(flow.command(recipe.arguments), theirs)
    finally:
        os.close(theirs)
        # A browser that it opened can keep the terminal open.
        copier.join(2)
    return max(tokens, key=len).decode() if tokens else None


def _verify(flow: Flow, recipe: SetupToken, token: str) -> None:
    status = {}
    with suppress(subprocess.SubprocessError):
        done = subprocess.run(
            flow.command(recipe.status_arguments),
            env=flow.variables | {recipe.variable: token},
            cwd=flow.home.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERIFY_SECONDS,
            check=True,
        )
        status = load_record(done.stdout)
    if (login := recipe.login_from(status, token)) is None:
        raise not_signed_in(f"{flow.harness.title} does not accept the token that it showed")
    if login.label and not allows(flow.draft.profile.account, login):
        cause = f"you signed in as {login.label}, which `account` forbids"
        remedy = "Sign in with the right account."
        raise fault(Rule.WRONG_ACCOUNT, cause, remedy, flow.draft.place("account"))
