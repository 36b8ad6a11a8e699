"""A saved plan is the JSON plan, whose secrets are masked, with its fingerprints and a seal."""

import json
import os
from pathlib import Path

from mj.reconciler.host.fingerprints import digest
from mj.reconciler.plan import Plan
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.schema import documents
from mj.schema.diagnostics import Fault, Place, Rule, fault
from mj.schema.reports import FORMAT
from mj.schema.validation import Model, validate
from mj.schema.values import Table, lookup

_REMEDY = "Save one with `mj plan --out FILE`."


class Saved(Model):
    """The `saved` member of a plan file."""

    config: str
    project: str
    names: list[str]
    fingerprints: dict[str, str]


def save(path: Path, survey: Survey, plan: Plan, report: Table) -> None:
    config = survey.project.config
    saved = {
        "config": os.path.realpath(config.path),
        "project": config.top.project,
        "names": list(survey.names),
        "fingerprints": plan.approval(),
    }
    content = report | {"saved": saved}
    with open(path, "w", opener=_without_waiting) as file:
        file.write(json.dumps(content | {"seal": _seal(survey.project, content)}, default=vars))


def load(path: Path, project: Project) -> Saved:
    try:
        with open(path, "rb", opener=_without_waiting) as file:
            # A device or a large file that was named by mistake is not read to its end.
            content = json.loads(file.read() if file.peek(1).startswith(b"{") else b"")
        saved = validate(Saved, lookup(content, "saved"), (), [])
        is_whole = content.pop("seal", None) == _seal(project, content)
    except OSError as error:
        raise documents.unreadable(path, error) from None
    except ValueError, RecursionError, Fault:
        raise fault(Rule.SYNTAX, f"{path.name} is not a plan", _REMEDY, Place(path)) from None
    here = os.path.realpath(project.config.path), project.config.top.project
    if content.get("format") != FORMAT or (saved.config, saved.project) != here:
        cause = f"{path.name} was made for another config, or by another version of mj"
    elif not is_whole:
        cause = f"{path.name} was edited, or was not saved by this mj with this data directory"
    else:
        return saved
    raise fault(Rule.STALE_PLAN, cause, _REMEDY, Place(path))


def _seal(project: Project, content: Table) -> str:
    """People review the sessions and their changes, but it is the fingerprints that are applied."""
    return digest(project.key, json.dumps(content, sort_keys=True, default=vars))


def _without_waiting(name: str, flags: int) -> int:
    """A pipe serves, but one with nobody at its other end is not waited for."""
    descriptor = os.open(name, flags | os.O_NONBLOCK, 0o600)
    os.set_blocking(descriptor, True)
    return descriptor
