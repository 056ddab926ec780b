"""The files that AIWC writes for one launch, and for the transfers of a run."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

from gpubench.formats import aiwc_rows
from gpubench.formats.aiwc_rows import IN_PERCENT, Values
from gpubench.formats.numerals import Numerals
from gpubench.formats.sheets import Line, Row, Table, first_table, key, tables
from gpubench.results.imported import caution

HEADER = ("metric", "count")
NAMES = {
    **{key(label): name for label, _, name in (*aiwc_rows.ROWS_2021, aiwc_rows.ESTIMATED_ROW)},
    **{key(label): name for label, name in aiwc_rows.LABELS_2018.items()},
}
TRANSFERS = {key(label): name for label, name in aiwc_rows.TRANSFERS.items()}
NEEDED = {"instructions": "Total Instruction Count", "work_items": "Work-items"}
CHUNK_BYTES = 1 << 20
LONGEST_NUMBER = 20
MOST_LENGTHS = 1_000_000


@dataclass
class Launch:
    """`values` hold by our definitions. `reported` has the file's own, where those differ."""

    kernel: str
    invocation: int
    values: Values
    reported: Values = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    is_estimated: bool = False
    itb: Counter[int] | None = None


def is_aiwc_csv(lines: Sequence[Line]) -> bool:
    table = first_table(lines, HEADER)
    if table is None:
        return False
    cells = (cell for _, text in lines for cell in text.split(table.separator))
    return any(key(cell) in ("totalinstructioncount", *TRANSFERS) for cell in cells)


def table_of(lines: Sequence[Line]) -> Table:
    found = tables(lines, HEADER)
    if not found:
        raise ValueError("it has no header like metric,category,count or metric,count")
    if len(found) > 1:
        raise found[1].header.refusal("starts a second table; give each launch a file of its own")
    return found[0]


def launch_of(table: Table, kernel: str, invocation: int, *, is_ours: bool) -> Launch:
    given = _values(table)
    is_estimated = bool(given.pop("estimated", 0))
    if is_ours:
        return Launch(kernel, invocation, given, is_estimated=is_estimated)
    # The category is only a word, which someone may have removed. The rows show the generation.
    is_2021 = "category" in table.positions or "work_groups" in given
    values, doubts = (aiwc_rows.corrected_2021 if is_2021 else aiwc_rows.corrected_2018)(given)
    values = {n: v for n, v in values.items() if n not in doubts and math.isfinite(v)}
    reported = {name: value for name, value in given.items() if values.get(name) != value}
    return Launch(kernel, invocation, values, reported, doubts, is_estimated)


def _values(table: Table) -> Values:
    values, seen, strangers = {}, set(), []
    for row, value in _counts(table):
        label = table.cell(row, "metric")
        if (name := NAMES.get(key(label))) is None:
            strangers.append(label or row.text)
            continue
        if key(label) in seen:
            raise row.refusal("repeats a metric; give each launch a file of its own")
        seen.add(key(label))
        if math.isfinite(value):
            values[name] = value / 100 if name in IN_PERCENT else value
    for name, label in NEEDED.items():
        if not values.get(name):
            raise ValueError(f"it gives no {label}; give the whole file as AIWC wrote it")
    if strangers:
        caution(f"{len(strangers)} row(s) such as {strangers[0][:60]!r} are not AIWC's: left out.")
    return values


def _counts(table: Table) -> list[tuple[Row, float]]:
    """Each row with its number; NaN for a row that is not AIWC's, and for a ratio to nothing."""
    numerals = Numerals(table.cell(row, "count") for row in table.rows)

    def number(row: Row) -> float:
        label, text = key(table.cell(row, "metric")), table.cell(row, "count")
        if (label not in NAMES and label not in TRANSFERS) or text.lower() == "inf":
            return math.nan
        if row.is_torn or len(row.cells) > len(table.header.cells):
            raise row.refusal("has more cells than the header; correct it")
        if (value := numerals.number_or_gap(text, row, "count")) < 0:
            raise row.refusal("has a count below zero; correct it")
        return value

    return [(row, number(row)) for row in table.rows]


def transfers_of(table: Table) -> dict[tuple[str, str], float]:
    """By kernel and direction. AIWC repeats a kernel's total each time that the kernel returns."""
    return {
        (table.cell(row, "kernel"), TRANSFERS[label]): count
        for row, count in _counts(table)
        if (label := key(table.cell(row, "metric"))) in TRANSFERS and math.isfinite(count)
    }


def stretches_of(log: IO[bytes]) -> Counter[int]:
    words: Counter[bytes] = Counter()
    while chunk := log.read(CHUNK_BYTES):
        words.update((chunk + log.readline(LONGEST_NUMBER)).split())
        if len(words) > MOST_LENGTHS:
            raise ValueError(f"it has more than the limit of {MOST_LENGTHS:,} different lines")
    stretches: Counter[int] = Counter()
    for word, count in words.items():
        text = word.decode("utf-8-sig", errors="replace")
        if not text.isdecimal() or len(text) >= LONGEST_NUMBER:
            raise ValueError(f"it holds {text[:40]!r}, where a number of instructions is needed")
        stretches[int(text)] += count
    return stretches
