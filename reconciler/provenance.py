"""Whether a config is exactly a commit, and one that an allowed key has signed."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from mj.providers import git, signatures
from mj.renderers.sources import NEVER_STAGED
from mj.schema.config import Config
from mj.schema.diagnostics import Place, Rule, fault
from mj.schema.locations import LOCAL_FILE, LOCK_FILE, SECRETS_FILE


def check(config: Config, environ: Mapping[str, str], read: Iterable[str] = ()) -> None:
    """Raises Fault if the work tree has changes, or if HEAD lacks the signature that it needs.

    `read` are the files that declarations have turned out to draw on.
    """
    rule = Rule.NOT_SIGNED if config.top.git else Rule.NOT_FOLLOWED
    root = git.work_tree(Path(os.path.realpath(config.path)).parent)
    if not root or not (head := git.commit_of(root, environ, "HEAD")):
        cause = f"{config.path.name} is in no git commit"
        raise fault(rule, cause, "Commit it, or clone its repository.", Place(config.path))
    check_signature(config, environ, root, head)
    paths = (config.path, config.folder / LOCK_FILE, *config.named_paths(homes=False))
    tracked = git.index(root, environ)
    suspects = git.changes(root, environ, _inside(root, paths))
    suspects += [name for name, is_watched in tracked.items() if not is_watched]
    for name in _inside(root, read):
        # A submodule is listed as one entry, and its own changes are among the above.
        if tracked.keys().isdisjoint(map(str, (name, *Path(name).parents))):
            suspects.append(name)
    for name in suspects:
        if NEVER_STAGED.union((LOCAL_FILE, SECRETS_FILE)).isdisjoint(name.split("/")):
            remedy = "Commit it" + " with a signature" * bool(config.top.git) + ", or undo it."
            raise fault(rule, f"{name} is not as the commit has it", remedy, Place(root / name))


def _inside(root: Path, paths: Iterable[Path | str]) -> list[str]:
    real = (Path(os.path.realpath(path)) for path in paths)
    return [str(path.relative_to(root)) for path in real if path.is_relative_to(root)]


def check_signature(
    config: Config, environ: Mapping[str, str], root: Path, commit: str, *, is_new: bool = False
) -> None:
    if not (keys := config.top.git):
        return
    signers = _key_file(config, environ, "allowed_signers", keys.allowed_signers)
    revoked = keys.revoked_keys and _key_file(config, environ, "revoked_keys", keys.revoked_keys)
    if not shutil.which("ssh-keygen", path=environ.get("PATH", "")):
        problem, remedy = "cannot be verified without ssh-keygen", "Install OpenSSH's client."
    elif not signatures.verifies(root, environ, commit, signers, revoked or None):
        problem = f"is unsigned, or its key is revoked, expired or not in {signers.name}"
        remedy = "Check out a signed commit, or sign this one with `git commit --amend -S`."
    elif is_new and not signatures.signer_is_current(root, environ, commit, signers):
        problem, remedy = "is signed with a key that has expired", "Sign it with a current key."
    else:
        return
    place = config.place("git", "allowed_signers")
    raise fault(Rule.NOT_SIGNED, f"the commit {commit[:12]} {problem}", remedy, place)


def _key_file(config: Config, environ: Mapping[str, str], key: str, written: str) -> Path:
    path = config.expand(written)
    is_ours = git.work_tree(Path(os.path.realpath(path))) == git.work_tree(config.folder)
    # git passes over a list of revoked keys that it cannot read.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        problem, remedy = "is no file that can be read", "Create it, or correct the path."
    elif is_ours and git.tracks(path, environ):
        problem, remedy = (
            "is in git, so a commit could vouch for itself",
            "Name a copy outside git.",
        )
    else:
        return path
    raise fault(Rule.NOT_SIGNED, f"{path} {problem}", remedy, config.place("git", key))
