"""Uncoalesced accesses, bank conflicts and divergence, from what warps did at each line."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gpubench.core.units import digits
from gpubench.results.evidence import MEASURED, SIMULATED, Evidence, Finding, gain_from

# Faults are compared in cycles of a multiprocessor. In one it serves a sector or a pass through
# the banks, or issues this many instructions.
ISSUED_IN_A_CYCLE = 4
# An access that is only misaligned takes 5 sectors for 4.
LEAST_RATIO = 1.5
# A line is named if it wastes this share of its kernel's sectors, passes or lanes, and mending it
# could gain this much.
LEAST_EXCESS, LEAST_GAIN = 0.1, 1.03
# With fewer neighbours than this at one distance, an access has no stride.
REGULAR = 0.5
# Neighbours this close take fields of structures, or short runs, and not rows.
LARGEST_STRUCTURE = 64
WIDEST_ACCESS = 16
VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}

Row = Any  # one of `results.lines`


class Fault(NamedTuple):
    """`wasted` gives the cycles that each row wastes, and 0 for one without this fault."""

    kind: str
    wasted: Callable[[pd.DataFrame], pd.Series]
    describe: Callable[[Row], tuple[str, str]]


def line_findings(point: Evidence) -> Iterator[Finding]:
    """One for each line with a fault. Its gain is that of the GPU for which it was found."""
    if (rows := point.lines).empty:
        return
    issuing = rows["kernel_instructions"].fillna(0) / ISSUED_IN_A_CYCLE
    rows = rows.assign(cycles=rows["kernel_sectors"] + rows["kernel_wavefronts"] + issuing)
    all_cycles = rows.groupby("kernel")["cycles"].first().sum()
    for fault in FAULTS:
        faulty = rows.assign(wasted=(wasted := fault.wasted(rows)))[wasted > 0]
        for _, line in faulty.groupby(["kernel", "file", "line"]):
            worst = line.loc[line["wasted"].idxmax()]
            # A CPU's times say nothing of which kernel a GPU would spend its time in.
            weight = (
                point.share_of_time(worst.kernel) if point.is_gpu else worst.cycles / all_cycles
            )
            gain = gain_from(weight * line["wasted"].sum() / worst.cycles)
            if line["excess_share"].sum() >= LEAST_EXCESS and gain >= LEAST_GAIN:
                evidence, advice = fault.describe(worst)
                yield Finding(
                    *(fault.kind, worst.kernel, int(worst.line) or None),
                    f"{_place(worst)} {evidence}{_origin(worst)}.",
                    *(advice, gain, SIMULATED if worst.simulated else MEASURED),
                    *(worst.file, worst.code),
                )


def _excess(name: str) -> Callable[[pd.DataFrame], pd.Series]:
    def wasted(rows: pd.DataFrame) -> pd.Series:
        used, ideal = rows[name], rows[f"ideal_{name}"]
        return (used - ideal).where(used >= LEAST_RATIO * ideal, 0)

    return wasted


def _excess_sectors(rows: pd.DataFrame) -> pd.Series:
    """A vector too wide for one instruction has gaps in each, but its neighbours fill them."""
    is_unbroken = (rows["stride"] == rows["width"]) & (rows["stride_share"] >= REGULAR)
    return _excess("sectors")(rows).mask(is_unbroken & (rows["width"] > WIDEST_ACCESS), 0)


def _idle(rows: pd.DataFrame) -> pd.Series:
    return rows["idle_lanes"].fillna(0) / rows["warp_size"] / ISSUED_IN_A_CYCLE


def _place(row: Row) -> str:
    place = f"Line {row.line}" if row.line else f"Code in {row.kernel} with no known line"
    file = Path(row.file).name if Path(row.file).is_absolute() else row.file
    return f"{place} of {file}" if file and row.line else place


def _origin(row: Row) -> str:
    return f" (simulated for the {row.geometry})" if row.simulated else ""


def _is_strided(row: Row) -> bool:
    return bool(row.stride_share >= REGULAR and abs(row.stride) > row.width)


def _is_scattered(row: Row) -> bool:
    return bool(row.stride_share < REGULAR)


def _access(row: Row) -> str:
    """Such as "reads `x` with neighbouring work-items 1,024 bytes apart, so a warp would"."""
    target = f"`{row.argument}`" if row.argument else f"{row.space} memory"
    if _is_strided(row):
        manner = f" with neighbouring work-items {abs(row.stride):,.0f} bytes apart, so"
    else:
        manner = " at scattered places, so" if _is_scattered(row) else ", where"
    return (
        f"{VERBS[row.operation]} {target}{manner} a warp {'would' if row.simulated else 'has to'}"
    )


def _uncoalesced(row: Row) -> tuple[str, str]:
    used, ideal = (digits(n / row.requests) for n in (row.sectors, row.ideal_sectors))
    verb = "fetch" if row.operation == "load" else "touch"
    worth = "1 sector's" if ideal == "1" else f"{ideal} sectors'"
    if _is_strided(row) and abs(row.stride) <= LARGEST_STRUCTURE:
        advice = (
            "Give neighbouring work-items neighbouring elements: keep each field in an array of "
            "its own, and let a work-item's loop step by the number of work-items."
        )
    elif _is_scattered(row):
        advice = "Sort or renumber the data, so that neighbouring work-items use nearby elements."
    elif row.stride_share >= REGULAR and not _is_strided(row):
        advice = (
            f"Give a warp one unbroken run: make the work-group {row.warp_size} wide in its first "
            f"dimension, and start each row at a multiple of {row.sector_bytes} bytes."
        )
    else:
        advice = (
            "Let the first index run along the row. If another access then runs down a column, "
            "as in a transpose, pass a tile through local memory."
        )
    return f"{_access(row)} {verb} {used} sectors for {worth} worth", advice


def _bank_conflict(row: Row) -> tuple[str, str]:
    used, ideal = (digits(n / row.requests) for n in (row.wavefronts, row.ideal_wavefronts))
    evidence = (
        f"{_access(row)} make {used} passes through the {row.banks} banks where {ideal} would do"
    )
    if _is_scattered(row):
        return evidence, "Arrange the array so that a warp's work-items use different banks."
    return evidence, (
        "If this runs down a column, pad each row of the array by one element. Otherwise give "
        "neighbouring work-items neighbouring elements."
    )


def _divergence(row: Row) -> tuple[str, str]:
    splits = "would split" if row.simulated else "splits"
    # ncu does not count how often an early return splits a warp.
    often = f" in {row.divergent_share:.0%} of its visits" if row.divergent_share >= 0 else ""
    evidence = (
        f"{splits} a warp{often}, which leaves {row.excess_share:.0%} of the kernel's lanes idle"
    )
    return evidence, (
        f"Give each run of {row.warp_size} work-items the same path and the same number of "
        "turns: group the work by its kind or length, or compute the choice without a branch."
    )


FAULTS = (
    Fault("uncoalesced", _excess_sectors, _uncoalesced),
    Fault("bank_conflict", _excess("wavefronts"), _bank_conflict),
    Fault("divergence", _idle, _divergence),
)
