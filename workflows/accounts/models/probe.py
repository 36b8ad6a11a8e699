"""Asks ACP agents what they offer, side by side."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from mj.providers.acp import AcpError, SignInNeeded, connect
from mj.providers.acp_options import EFFORT, MODEL, Choice, choices_in
from mj.reconciler.project import Project
from mj.schema.diagnostics import Fault
from mj.workflows.accounts.models.cache import Offer
from mj.workflows.accounts.scratch import Prepare, scratch_folder

_SECONDS = 30
# An agent takes some 300 MB.
_AT_ONCE = 8


@dataclass(frozen=True)
class Failure:
    why: str
    needs_sign_in: bool = False
    login_methods: Sequence[Choice] = ()
    remedy: str | None = None


def probe_all(
    project: Project, agents: Sequence[Prepare], model: str | None
) -> list[Offer | Failure]:
    """With `model`, its efforts are asked for too."""
    room = asyncio.Semaphore(_AT_ONCE)

    async def one(prepare: Prepare) -> Offer | Failure:
        async with room:
            try:
                with scratch_folder(project) as folder:
                    argv, variables = await asyncio.to_thread(prepare, folder)
                    (cwd := folder / "cwd").mkdir()
                    return await _probe(argv, variables, str(cwd), model)
            except AcpError as error:
                return Failure(str(error))
            except Fault as failure:
                return Failure(failure.diagnostics[0].cause, remedy=failure.diagnostics[0].remedy)
            except OSError as error:
                return Failure(f"its scratch home could not be made: {error.strerror}")

    async def every() -> list[Offer | Failure]:
        return await asyncio.gather(*map(one, agents))

    return asyncio.run(every())


async def _probe(
    argv: list[str], variables: dict[str, str], cwd: str, model: str | None
) -> Offer | Failure:
    async with connect(argv, variables, cwd, seconds=_SECONDS, grace=1) as agent:
        methods = choices_in(agent.login_methods, "id")
        try:
            session = await agent.new_session(cwd)
        except SignInNeeded as error:
            return Failure(str(error), True, methods)
        models, effort = session.option(MODEL), session.option(EFFORT)
        current = models.current if models else None
        efforts = {current or "": effort.choices if effort else []}
        if model and models and model in models.values:
            await session.choose(MODEL, model)
            efforts[model] = other.choices if (other := session.option(EFFORT)) else []
    listed = models.choices if models else []
    return Offer(current, effort.current if effort else None, listed, methods, time.time(), efforts)
