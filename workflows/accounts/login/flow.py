"""Has a harness sign in: by a method of its ACP server, or through its own CLI."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
lazy import asyncio

from mj.providers.acp_options import text_at
from mj.reconciler import launch
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, SignIn
from mj.schema.diagnostics import Fault, Rule, fault, suggest
from mj.schema.values import Table, strings_in, table_at
from mj.workflows.accounts.servers import run_attached
lazy from mj.providers.acp import AcpError, connect

_GREETING_SECONDS = 30


def not_signed_in(cause: str, remedy: str = "Run `mj login` again.") -> Fault:
    return fault(Rule.SIGN_IN_FAILED, cause, f"{remedy} The profile's login is as it was.")


@dataclass
class Flow:
    draft: Draft
    harness: Harness
    # The scratch home, and the environment that points at it.
    home: Path
    variables: dict[str, str]
    tell: Callable[[str], None]

    def __post_init__(self) -> None:
        # With one of these, a harness would take itself for signed in.
        for name in self.harness.competing_variables:
            self.variables.pop(name, None)

    @property
    def recipe(self) -> SignIn:
        assert self.harness.sign_in
        return self.harness.sign_in

    def run(self, method: str | None, *, cli: bool) -> None:
        """Raises Fault unless the harness says that it has signed in."""
        recipe = self.recipe
        if cli or (recipe.by_cli and method in (None, recipe.method)):
            self.attend(self.command(recipe.arguments))
        elif chosen := self._choose(method):
            self._by_method(chosen)
        else:
            self.attend(self.command(recipe.arguments))

    def command(self, arguments: Sequence[str]) -> list[str]:
        return [*launch.harness_command(self.harness, self.variables, acp=False), *arguments]

    def attend(self, argv: list[str], output: int = 2) -> None:
        """Hand the terminal to a command. What it prints is no result of mj's."""
        with _standard_output(output), chdir(self.home.parent):
            status = run_attached(argv, self.variables)
        if status:
            raise not_signed_in(f"the sign-in of {self.harness.title} ended with status {status}")

    def _choose(self, wanted: str | None) -> Table | None:
        """None if the CLI has to do it."""

        async def advertised() -> list[Table]:
            launched = self._server(), self.variables, str(self.home.parent)
            async with connect(*launched, seconds=_GREETING_SECONDS, grace=1) as agent:
                return agent.login_methods

        try:
            methods = {method["id"]: method for method in asyncio.run(advertised())}
        except (AcpError, Fault) as error:
            cause = f"`{' '.join(self.harness.acp_command)}` cannot run: {error}"
            if wanted:
                raise not_signed_in(cause, "Install it, or leave out --method.") from None
            self.tell(f"{cause}. Signing in through `{self.harness.command}`.")
            return None
        usable = methods.keys() - set(self.recipe.unsynced_methods)
        if wanted and wanted not in usable:
            cause = f"{self.harness.title} has no login method `{wanted}` that mj can use"
            raise fault(Rule.UNKNOWN_NAME, cause, suggest(wanted, usable))
        only = next(iter(usable)) if len(usable) == 1 else ""
        return methods.get(wanted or self.recipe.method or only)

    def _server(self) -> list[str]:
        return launch.harness_command(self.harness, self.variables, acp=True)

    def _by_method(self, method: Table) -> None:
        name = method["id"]
        if method.get("type") == "terminal":
            added = table_at(method, "env")
            self.variables |= {key: text for key, text in added.items() if isinstance(text, str)}
            self.variables |= self.harness.home_variables(self.home)
            self.attend([*self._server(), *(word for _, word in strings_in(method.get("args")))])
            return
        if keys := self.recipe.key_methods.get(name):
            self._pass_key(keys)
        else:
            title = text_at(method, "name") or name
            self.tell(f"Waiting for the sign-in ({title}). If no page opens, try --cli.")

        async def authenticate() -> None:
            async with connect(self._server(), self.variables, str(self.home.parent)) as agent:
                await agent.authenticate(name, lambda message, url: self.tell(f"{message} {url}"))

        try:
            asyncio.run(authenticate())
        except AcpError as error:
            remedy = "Try again, or with another --method, or with --cli."
            raise not_signed_in(f"the method `{name}` failed: {error}", remedy) from None

    def _pass_key(self, names: Sequence[str]) -> None:
        draft = self.draft
        if draft.profile.auth == "login":
            cause = 'this method stores an API key, and the profile has auth = "login"'
            raise fault(Rule.WRONG_PAYER, cause, "Remove `auth`.", draft.place("auth"))
        # The profile's own outranks any that is exported.
        for find in (draft.declared, draft.around.environ.get):
            if keys := {name: key for name in names if (key := find(name))}:
                self.variables |= keys
                return
        raise not_signed_in(f"this method needs {' or '.join(names)}", "Export the key.")


@contextmanager
def _standard_output(descriptor: int) -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
