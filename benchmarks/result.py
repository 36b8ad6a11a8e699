"""One line of the table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    what: str
    value: float
    unit: str = "ms"
    peak_mb: float | None = None
    # Another program's name, and its value for the same work.
    beside: tuple[str, float] | None = None
    # At most this value or, beside another program, this ratio.
    target: float | None = None

    def cells(self):
        peak = f"{self.peak_mb:.0f} MB" if self.peak_mb else ""
        judged, other, ratio = self.value, "", ""
        if self.beside:
            name, theirs = self.beside
            judged = self.value / theirs
            other, ratio = f"`{name}`: {self._amount(theirs)}", f"{judged:.3f}"
        verdict = ""
        if self.target:
            limit = f"{self.target:.2g}" if self.beside else self._amount(self.target)
            verdict = f"{limit}: {'met' if judged <= self.target else '**missed**'}"
        return self.what, self._amount(self.value), peak, other, ratio, verdict

    def _amount(self, value):
        return f"{value:.2f}%" if self.unit == "%" else f"{value:,.0f} {self.unit}"
