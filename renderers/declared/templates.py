"""Jinja, in a sandbox whose output depends on nothing but its files and the names that it gets."""

import os
import resource
import sys
import time
import traceback
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mj.schema.diagnostics import Fault, Place, Rule, fault
from mj.schema.masking import Masker
from mj.schema.values import Table

_SECONDS = 5
# Once a template has run out of time, or it would do so again for each profile that it reaches.
_SECONDS_AGAIN = 0.1
_MEMORY = 256 << 20
_Read = Callable[[Path], str | None]


class Templates(ImmutableSandboxedEnvironment):
    """Of one config. Each is compiled once, for all the profiles that it reaches."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, folder: Path) -> None:
        super().__init__(
            loader=jinja2.FunctionLoader(self._load),
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=_printable,
            # Or it would work out constant expressions at once, and pass over their faults.
            optimized=False,
        )
        del self.globals["lipsum"], self.filters["random"]
        self._folder = folder
        self._read: _Read = lambda _: None
        self._loaded: set[str] = set()
        self._too_slow: set[Path] = set()

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`vars.values` is the key of that name, if there is one, and not the method."""
        is_key = isinstance(obj, dict) and attribute in obj
        return obj[attribute] if is_key else super().getattr(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """One operation cannot be interrupted, so it must be small."""
        sizes = [abs(x) if isinstance(x, int | float) else len(x) for x in (left, right)]
        is_power, repeats = operator == "**", any(isinstance(x, Sized) for x in (left, right))
        if (
            max(sizes) > 1e100
            or (is_power and sizes[1] > 100)
            or (repeats and sizes[0] * sizes[1] > 1e6)
        ):
            raise SecurityError(f"the result of its `{operator}` is too large")
        return super().call_binop(context, operator, left, right)

    def join_path(self, template: str, parent: str) -> str:
        """Beside the template that asks for it, or else from the config's folder."""
        beside = os.path.normpath(Path(parent).parent / template)
        from_top = os.path.normpath(self._folder / template)
        return beside if self._read(Path(beside)) is not None else from_top

    def _load(self, name: str) -> tuple[str, str, Callable[[], bool]] | None:
        if (text := self._read(Path(name))) is None:
            return None
        self._loaded.add(name)
        # Asked at each use, which is how each profile comes to know what to watch.
        return text, name, lambda: self._read(Path(name)) == text

    def render(self, path: Path, names: Table, read: _Read, limit: int) -> str:
        self._read, parts, size = read, [], 0
        tracer = sys.gettrace()
        try:
            sys.settrace(self._watchdog(path))
            for part in self.get_template(str(path)).generate(names):
                parts.append(part)
                if (size := size + len(part.encode())) > limit:
                    raise SecurityError("its output is over the limit of 1 MiB")
        except Fault:
            raise
        except Exception as error:  # A template's expressions can raise anything.
            raise self._fault(error, path) from None
        finally:
            sys.settrace(tracer)
        return "".join(parts)

    def _watchdog(self, path: Path) -> Callable[..., Any]:
        """A trace function that stops a template, or a filter, between two of its lines."""
        deadline = time.thread_time() + (_SECONDS_AGAIN if path in self._too_slow else _SECONDS)
        ceiling = _peak_memory() + _MEMORY

        def watch(frame: Any, *_: Any) -> Any:
            if time.thread_time() > deadline:
                self._too_slow.add(path)
                raise SecurityError(f"it takes over the limit of {_SECONDS} s")
            file = frame.f_code.co_filename
            if file not in self._loaded and file != jinja2.filters.__file__:
                return None
            if _peak_memory() > ceiling:
                self._too_slow.add(path)
                raise SecurityError("it takes over the limit of 256 MiB of memory")
            return watch

        return watch

    def _fault(self, error: Exception, path: Path) -> Fault:
        frames = traceback.extract_tb(error.__traceback__)
        places = [
            Place(Path(f.filename), f.lineno, 1) for f in frames if f.filename in self._loaded
        ]
        problem, remedy = str(error)[:200], "Correct it, or put literal text in {% raw %}."
        if isinstance(error, jinja2.TemplateNotFound):
            problem = f"{os.path.relpath(str(error.name), self._folder)} cannot be included"
            remedy = "Name a Markdown file or template, from this file's folder or the config's."
        elif isinstance(error, jinja2.UndefinedError):
            problem = problem.replace("'dict object' has no attribute", "there is no key")
            remedy = (
                "Define it in [vars]. A template sees `vars`, `profile`, `harness` and `target`."
            )
        elif isinstance(error, RecursionError):
            problem = "it includes or calls itself without end"
        place = places[-1] if places else Place(path, 1, 1)
        cause = f"{place.file.name} does not render: {Masker().text(problem) or 'it is too large'}"
        return fault(Rule.BAD_TEMPLATE, cause, remedy, place)


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


# With a context, so that Jinja leaves every expression until it renders.
@jinja2.pass_context
def _printable(_: Any, value: Any) -> Any:
    """A method or a generator would print its address, which differs at each run."""
    if not isinstance(value, str) and " at 0x" in repr(value):
        raise jinja2.UndefinedError("it prints something that is not text")
    return value
