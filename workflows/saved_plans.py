"""A saved plan is the JSON plan and its fingerprints. It holds no content, so no secret."""

import json
import os
from pathlib import Path

from mj.reconciler.plan import Plan
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.schema import documents
from mj.schema.diagnostics import Fault, Place, Rule, fault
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
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(report | {"saved": saved}, file, default=vars)


def load(path: Path, project: Project) -> Saved:
    try:
        content = json.loads(path.read_bytes())
        saved = validate(Saved, lookup(content, "saved"), (), [])
    except OSError as error:
        raise documents.unreadable(path, error) from None
    except (ValueError, RecursionError, Fault):
        raise fault(Rule.SYNTAX, f"{path.name} is not a plan", _REMEDY, Place(path)) from None
    here = os.path.realpath(project.config.path), project.config.top.project
    if content.get("format") != 1 or (saved.config, saved.project) != here:
        cause = f"{path.name} was made for another config, or by another version of mj"
        raise fault(Rule.STALE_PLAN, cause, _REMEDY, Place(path))
    return saved
