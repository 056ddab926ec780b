"""A history: results with the dimension `commit`. Where to look for its steps, and naming them."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpubench.core.errors import GpubenchError, Status
from gpubench.core.git import SHORT
from gpubench.results import schema
from gpubench.results.points import names_of
from gpubench.results.tables import has_failed, split, table, telling_apart

COMMIT = "commit"
STEPS = ("slower", "faster")
VARIABLES: dict[str, dict[str, Any]] = {
    "verdict": {"long_name": "faster, slower, same or ambiguous, against the commit before"},
    "against": {"long_name": "the last commit before it that has a time"},
    "ratio": {"units": "1", "long_name": "time / that of the commit before", "better": "lower"},
    "ratio_low": {"units": "1", "long_name": "lower end of the interval of ratio"},
    "ratio_high": {"units": "1", "long_name": "upper end of the interval of ratio"},
    "retested": {"long_name": "the two commits were measured again, in turns with each other"},
    "subject": {"long_name": "the first line of the commit's message"},
    "commit_date": {"long_name": "when it was committed (ISO 8601)"},
}
# A step shows between this many commits on either side; the wider, the less noise counts.
WINDOWS = (1, 2, 4, 8)
# A step just over the threshold reads below it half of the time.
SHARE_OF_THRESHOLD = 0.7
# In standard errors. It only decides what is measured further, so it is lenient.
WORTH_A_LOOK = 2.0
# With fewer differences than this, they say little of the noise.
FEWEST_FOR_NOISE = 6
# From the median difference between neighbours to the standard deviation of one time.
NOISE_PER_DIFFERENCE = 1 / (0.6745 * math.sqrt(2))
MESSAGE_LENGTH = 200


def likeliest_step(
    times: Sequence[float], steps: Collection[int], tried: Collection[int], threshold: float
) -> int | None:
    """The position whose time most plainly differs from those before it, if any is worth a test.

    steps: the positions of those that are known, across which nothing is compared.
    tried: the positions that have been tested, and are passed over.
    """
    levels = np.log(times)
    differences = np.abs(np.diff(levels))
    is_telling = len(differences) >= FEWEST_FOR_NOISE
    noise = NOISE_PER_DIFFERENCE * float(np.median(differences)) if is_telling else 0.0
    scores = {}
    for start, end in itertools.pairwise([0, *sorted(steps), len(levels)]):
        for position, width in itertools.product(range(start + 1, end), WINDOWS):
            before = levels[max(start, position - width) : position]
            after = levels[position : min(end, position + width)]
            change = abs(after.mean() - before.mean())
            score = change / math.sqrt(1 / len(before) + 1 / len(after))
            is_large = change > SHARE_OF_THRESHOLD * math.log1p(threshold)
            if position not in tried and is_large and score > WORTH_A_LOOK * noise:
                scores[position, width] = score
    return max(scores, key=scores.__getitem__)[0] if scores else None


def is_history(ds: xr.Dataset) -> bool:
    return COMMIT in ds.coords and all(name in ds.data_vars for name in ("status", *VARIABLES))


def history_table(ds: xr.Dataset, y: str = "time") -> pd.DataFrame:
    """A row for each commit and point, oldest first. `line` names the point."""
    if COMMIT not in ds.coords:
        raise GpubenchError(
            "These results have no dimension `commit`. Make some with gb.history or "
            "`gpubench history`."
        )
    described = [name for name in VARIABLES if name in ds.data_vars]
    rows = table(ds, [y], pooled=True, extra=described)
    rows = rows.assign(**{name: "" for name in ("verdict", "subject") if name not in rows})
    dimensions = [name for name in schema.point_dimensions(ds) if name != COMMIT]
    labels = [name for name in (*dimensions, *schema.label_names(ds)) if name in rows]
    # Only what tells one commit's points apart: a default may change from commit to commit.
    apart = telling_apart(rows, list(dict.fromkeys(labels)), [COMMIT])
    rows.insert(1, "line", names_of(rows, apart) if apart else "")
    shown = [
        COMMIT,
        "line",
        "app",
        "device",
        *apart,
        "subject",
        "status",
        y,
        f"{y}_low",
        f"{y}_high",
    ]
    return rows[[n for n in dict.fromkeys([*shown, *described, "verdict", "message"]) if n in rows]]


def change_of(ratio: float) -> str:
    """As a share of the time before, such as `+15%`."""
    return f"{ratio - 1:+.1%}" if abs(ratio - 1) < 0.1 else f"{ratio - 1:+.0%}"


def summary(ds: xr.Dataset) -> list[str]:
    """A line for each step, each possible slowdown, and each commit where a point began to fail."""
    rows, lines, bound = history_table(ds), [], 1 + ds.attrs["threshold"]
    for points in split(rows, ["line"]):
        measured = points[points["status"] != Status.PENDING.value]
        where = f" at {points['line'].iloc[0]}" * bool(points["line"].iloc[0])
        failed = has_failed(measured)
        for index, row in measured.iterrows():
            name = f"{row[COMMIT][:SHORT]} {row['subject']}".strip()
            is_open = row["retested"] and row["verdict"] == "ambiguous" and row["ratio"] > bound
            if row["verdict"] in STEPS or is_open:
                passed = _passed_over(points, row)
                lines.append(f"{row['verdict']}{where} ({change_of(row['ratio'])}): {name}{passed}")
            elif failed[index] and not failed.shift(fill_value=False)[index]:
                cause = " ".join(row["message"].split())[:MESSAGE_LENGTH]
                lines.append(f"{row['status']}{where} from {name}: {cause}")
    count = rows.loc[rows["verdict"].isin(STEPS), COMMIT].nunique()
    measured_count = rows.loc[rows["status"] != Status.PENDING.value, COMMIT].nunique()
    total = rows[COMMIT].nunique()
    found = f"{count or 'No'} step{'s' * (count > 1)} in {total} commit{'s' * (total != 1)}"
    return [
        found + f", of which {measured_count} were measured" * (measured_count < total) + ".",
        *lines,
    ]


def _passed_over(points: pd.DataFrame, row: pd.Series) -> str:
    """The change may belong to any commit since the last one with a time."""
    commits = points[COMMIT].tolist()
    start = commits.index(row["against"]) + 1 if row["against"] in commits else 0
    count = commits.index(row[COMMIT]) - start
    others = (
        "the commit before it, which has"
        if count == 1
        else f"one of the {count} before it, which have"
    )
    return f" (or {others} no time)" * bool(count)
