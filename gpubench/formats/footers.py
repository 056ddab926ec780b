"""Finds the totals and notes under a plain table, which would otherwise pass for trials."""

import re

import numpy as np
import pandas as pd

from gpubench.applications.readers.tables import holds_numbers

LAST_ROWS = 10
ROUNDING = 5e-3
_NUMBER = re.compile(r"[+-]?[.,]?\d")
_TOTAL = re.compile(r"\W*((grand|sub)\W*)?(totals?|average|overall)\b", re.IGNORECASE)
# These can also be honest values, as in a table of reductions.
_STATISTIC = re.compile(
    r"\W*(sum|(geo)?mean|avg|median|min(imum)?|max(imum)?|best|worst|fastest|slowest|count|"
    r"st(d|d?dev)|notes?|source|end)\b",
    re.IGNORECASE,
)


def is_summary(text: str) -> bool:
    """Whether a name is a word that people write beside a total."""
    match = _TOTAL.match(text) or _STATISTIC.match(text)
    return match is not None and not re.search(r"\w", text[match.end() :])


def refuse_footers(cells: pd.DataFrame, times: pd.Series) -> None:
    """`cells` are the parameters' columns. A footer fills at most one of them."""
    if cells.empty:
        return
    lone = cells[(cells.to_numpy() != "").sum(axis=1) <= 1]
    for name in lone:
        among_numbers = holds_numbers(cells[name])
        for line, text in lone[name].drop_duplicates(keep="last").items():
            if _NUMBER.match(text) or (not text and any(lone.loc[line])):
                continue
            is_note = cells.shape[1] > 1 or _TOTAL.match(text) or _STATISTIC.match(text)
            if (text and among_numbers and is_note) or (
                line in times.index[1:][-LAST_ROWS:]
                and _closes(text, times.loc[:line], among_numbers)
            ):
                shown = f"only {text[:40]!r}" if text else "nothing"
                raise ValueError(
                    f"line {line} has {shown} among its parameters, so it looks like a note or a "
                    "total; remove it, or if it is a trial, fill in the rest or make it the first"
                )


def _closes(text: str, times: pd.Series, among_numbers: bool) -> bool:
    """Whether a row near the end, the last of `times`, speaks of those above it."""
    if _TOTAL.match(text):
        return True
    if among_numbers and re.search(r"[\s:#*]", text):
        return True
    if not times.iloc[-1]:
        return len(text.split()) > 2 or bool(re.match(r"[^\w(]", text))
    if text and not among_numbers and not _STATISTIC.match(text):
        return False
    values = pd.to_numeric(times.str.replace(",", "."), errors="coerce").to_numpy(float)
    above = values[:-1][np.isfinite(values[:-1])]
    if len(above) < 2:
        return False
    summaries = [above.sum(), above.mean()]
    summaries += [above.min(), above.max(), np.median(above)] * bool(_STATISTIC.match(text))
    return bool(np.isclose(summaries, values[-1], rtol=ROUNDING, atol=0).any())
