"""One line of the table."""

from dataclasses import dataclass
from statistics import median

HEADER = ("What", "mj", "Peak memory", "Beside", "mj / that", "Must", "Aim")


@dataclass(frozen=True)
class Result:
    what: str
    value: float
    unit: str = "ms"
    peak_mb: float | None = None
    # Another program's name, and its value for the same work.
    beside: tuple[str, float] | None = None
    # At most this value or, beside another program, this ratio.
    must: float | None = None
    aim: float | None = None

    @property
    def judged(self):
        return self.value / self.beside[1] if self.beside else self.value

    @property
    def failed(self):
        return bool(self.must) and self.judged > self.must

    def cells(self):
        peak = f"{self.peak_mb:.0f} MB" if self.peak_mb else ""
        other, ratio = "", ""
        if self.beside:
            other, ratio = (
                f"`{self.beside[0]}`: {self._amount(self.beside[1])}",
                f"{self.judged:.3f}",
            )
        verdicts = map(self._verdict, (self.must, self.aim))
        return self.what, self._amount(self.value), peak, other, ratio, *verdicts

    def _verdict(self, bound):
        if not bound:
            return ""
        limit = f"{bound:.2g}" if self.beside else self._amount(bound)
        return f"{limit}: {'met' if self.judged <= bound else '**missed**'}"

    def _amount(self, value):
        return f"{value:.2f}%" if self.unit == "%" else f"{value:,.0f} {self.unit}"


def compare(what, runs, bounds=None):
    """`runs` are by command, mj's first. `bounds` holds a (must, aim) for any of the others."""
    (_, ours), *others = runs.items()
    value, peak = median(run.ms for run in ours), max(run.peak_mb for run in ours)
    if not others:
        yield Result(what, value, peak_mb=peak)
    for command, theirs in others:
        beside = command, median(run.ms for run in theirs)
        yield Result(what, value, "ms", peak, beside, *(bounds or {}).get(command, ()))
