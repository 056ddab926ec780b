"""What `%bench` does, and how it shows the result. None of it needs IPython."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import xarray as xr

from gpubench.api.running import run
from gpubench.core.errors import GpubenchError, GpubenchWarning, warn_user
from gpubench.core.protocol import Protocol
from gpubench.core.units import digits, prefix_for, readable
from gpubench.workloads.statement import Statement

BUDGET = 0.5
# The ends of an interval that are this many times apart each get a unit.
WIDE = 10
MOST_KERNELS = 8
LONGEST_KERNEL_NAME = 90
# The host's time is worth a mention if it is this many times the device's.
WALL_SHOWN_FROM = 1.1
FAINT = "color: var(--jp-ui-font-color2, #666)"
# Kernels' names may hold dollar signs.
NO_MATH = "tex2jax_ignore mathjax_ignore"
CELL = "padding: 1px 12px 1px 0; white-space: nowrap"


def bench(
    code: str,
    namespace: Mapping[str, Any],
    *,
    preamble: str = "",
    device: str = "auto",
    cold: bool = False,
    budget: float = BUDGET,
) -> xr.Dataset:
    """Measure `code` on copies of the variables that it reads. Raises unless that succeeds."""
    statement = Statement.of(code, namespace, preamble)
    protocol = Protocol(budget=budget, cache="cold" if cold else "warm")
    with warnings.catch_warnings(record=True, action="always", category=GpubenchWarning) as remarks:
        ds = run(statement, device=device, protocol=protocol, progress=False)
    if (status := ds.status.item()) == "pending":
        raise KeyboardInterrupt
    if status != "ok":
        raise GpubenchError(ds.message.item())
    for remark in remarks:
        warn_user(str(remark.message))
    return ds


class Launched(NamedTuple):
    """A line of the table of kernels, as text."""

    time: str
    share: str
    launches: str
    name: str


@dataclass(frozen=True)
class Summary:
    """The result of one point, for a terminal or a notebook."""

    ds: xr.Dataset

    def _value(self, name: str) -> Any:
        return self.ds[name].item()

    def _times(self) -> tuple[str, str]:
        """The median, and its interval in the same unit, with enough digits to tell its ends."""
        time, low, high = (self._value(name) for name in ("time", "time_low", "time_high"))
        divisor, unit = prefix_for(time, "s")
        if not (math.isfinite(low) and math.isfinite(high)):
            return readable(time, "s"), "no interval"
        if high > WIDE * low:
            return readable(
                time, "s"
            ), f"95% interval {readable(low, 's')} to {readable(high, 's')}"
        places = len(digits(time / divisor, in_column=True).partition(".")[2])
        places += f"{low / divisor:.{places}f}" == f"{high / divisor:.{places}f}"
        time, low, high = (f"{each / divisor:.{places}f}" for each in (time, low, high))
        return f"{time} {unit}", f"95% interval {low} to {high} {unit}"

    def _facts(self) -> str:
        samples, wall = int(self.ds.time_samples.count()), self._value("wall_time")
        facts = [f"{samples:,} samples on {self._value('device')}, by {self._value('timer')}"]
        if wall > WALL_SHOWN_FROM * self._value("time"):
            facts.append(f"wall time {readable(wall, 's')}")
        if self._value("cache") == "cold":
            facts.append("cold cache")
        if self._value("near_timer_floor"):
            facts.append("near the timer's floor")
        return f"{'; '.join(facts)}. Not verified. {self._value('message')}".strip()

    def _kernels(self) -> list[Launched]:
        """The longest first. The last line sums up any that there is no room for."""
        if "kernel" not in self.ds.dims:
            return []
        table = self.ds[["kernel_time", "launches"]].to_dataframe()[["kernel_time", "launches"]]
        table = table.dropna().sort_values("kernel_time", ascending=False)
        rows, total = list(table.itertuples()), table.kernel_time.sum()
        if len(rows) > MOST_KERNELS:
            rest = table.iloc[MOST_KERNELS - 1 :]
            rows[MOST_KERNELS - 1 :] = [(f"{len(rest)} others", *rest.sum())]
        return [
            Launched(readable(time, "s"), f"{time / total:.0%}", f"{launches:,.0f}\u00d7", name)
            for name, time, launches in rows
        ]

    def __repr__(self) -> str:
        kernels = [
            f"{time:>10} {share:>5} {launches:>5}  {_shortened(name)}"
            for time, share, launches, name in self._kernels()
        ]
        return "\n".join(["{} ({})".format(*self._times()), *kernels, self._facts()])

    def _repr_html_(self) -> str:
        time, interval = self._times()
        rows = "".join(
            '<tr style="background: none">'
            + "".join(f'<td style="{CELL}; text-align: right">{text}</td>' for text in numbers)
            + f'<td style="{CELL}; text-align: left; font-family: monospace" '
            + f'title="{escape(name)}">{escape(_shortened(name))}</td></tr>'
            for *numbers, name in self._kernels()
        )
        table = f'<table style="margin: 2px 0; table-layout: auto">{rows}</table>' if rows else ""
        return (
            f'<div class="{NO_MATH}"><b style="font-size: 1.25em">{time}</b>&ensp;'
            f'<span style="{FAINT}">{interval}</span>{table}'
            f'<div style="font-size: 12px; {FAINT}">{escape(self._facts())}</div></div>'
        )


def _shortened(name: str) -> str:
    return name if len(name) <= LONGEST_KERNEL_NAME else f"{name[: LONGEST_KERNEL_NAME - 3]}..."
