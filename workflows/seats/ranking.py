"""The scores of models, from the file or URL that `team.ranking` names."""

import re
import time
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from mj.providers.http import Unreachable, exchange
from mj.reconciler import caches
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.project import Project
from mj.schema import documents
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault
from mj.schema.documents import Source
from mj.schema.facts import Network
from mj.schema.validation import Model, Text, must, validate

_FRESH_SECONDS = 24 * 3600
_CACHE = "ranking.json"


class Rank(Model):
    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)

    model: Text
    score: float
    cost: float | None = Field(None, ge=0)


class _Ranking(Model):
    model_config = ConfigDict(extra="ignore")

    models: Annotated[
        list[Rank],
        must(len, "is empty", "List at least one model."),
        must(
            lambda ranks: len({rank.model for rank in ranks}) == len(ranks),
            "names a model twice",
            "Keep one entry for each.",
        ),
    ]


def load(project: Project, network: Network) -> tuple[dict[str, Rank], list[Diagnostic]]:
    """By model. Raises Fault rather than let `auto` choose by another rule than the user's."""
    config = project.config
    if not (named := config.team.ranking):
        return {}, []
    if re.match("https?://", named):
        return _fetched(project, named, network)
    if source := documents.read(path := config.expand(named), "json"):
        return _ranks(source), []
    cause, remedy = f"the ranking {path} does not exist", "Create it, or correct the path."
    raise fault(Rule.FILE_MISSING, cause, remedy, config.place("team", "ranking"))


def _ranks(source: Source) -> dict[str, Rank]:
    ranking = validate(_Ranking, {"models": []} | source.value, (), [source])
    return {rank.model: rank for rank in ranking.models}


def _fetched(
    project: Project, url: str, network: Network
) -> tuple[dict[str, Rank], list[Diagnostic]]:
    kept, name = caches.read(project, _CACHE), digest(project.key, url)
    known = {row["model"]: Rank(**row) for row in kept["models"]} if kept.get("url") == name else {}
    if known and network is not Network.REFRESH and 0 <= time.time() - kept["at"] < _FRESH_SECONDS:
        return known, []
    why = "mj is offline"
    try:
        if network is not Network.OFFLINE:
            reply = exchange("GET", url, 2 if known else 8)
            why = f"its server answered {reply.status}"
            if reply.status == 200:
                ranks = _ranks(documents.parse(reply.body, "json", Path(_CACHE)))
                rows = [rank.model_dump() for rank in ranks.values()]
                caches.write(project, _CACHE, {"url": name, "at": time.time(), "models": rows})
                return ranks, []
    except Unreachable as error:
        why = str(error)
    except Fault:
        why = "the reply is no list of models and scores"
    cause, remedy = f"the ranking was not fetched: {why}", "Check the URL, or name a file."
    place = project.config.place("team", "ranking")
    if not known:
        raise fault(Rule.UNREADABLE, cause, remedy, place)
    return known, [Diagnostic(Rule.PROBE_FAILED, f"{cause}; using the last one", remedy, place)]
