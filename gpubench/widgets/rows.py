"""Results as an HTML table."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

import xarray as xr

from gpubench.model.status import Status
from gpubench.model.units import readable
from gpubench.results import schema
from gpubench.results.layout import distinguishing, to_trials
from gpubench.results.tables import table
from gpubench.widgets.style import block

MOST_ROWS = 200
MESSAGE_LENGTH = 1500


def rows_html(ds: xr.Dataset, metrics: Sequence[str], *, ranked: bool = False) -> str:
    """Failures first, so that none is missed; or, if `ranked`, the best by the first metric."""
    trials = to_trials(ds.drop_dims(schema.INNER_DIMENSIONS, errors="ignore"))
    labels = distinguishing(trials) or ["app"]
    rows = table(trials, metrics, pooled=True)
    rows = rows[rows["status"] != Status.PENDING.value]
    if rows.empty:
        return ""
    if ranked:
        rows = rows.sort_values(
            metrics[0], ascending=ds[metrics[0]].attrs.get("better") != "higher"
        )
    else:
        rows = rows.sort_values("status", key=lambda s: s == Status.OK.value, kind="stable")
    titles = [*labels, "status", metrics[0], "95% interval", *metrics[1:], "check"]
    head = "".join(f"<th>{escape(title)}</th>" for title in titles)
    body = "".join(_row(row, labels, metrics, ds) for row in rows[:MOST_ROWS].to_dict("records"))
    more = f"{len(rows) - MOST_ROWS:,} more rows are in .results" if len(rows) > MOST_ROWS else ""
    return f'<div class="gb-rows"><table><tr>{head}</tr>{body}</table></div>{block(more, "note")}'


def _row(row: dict[Any, Any], labels: Sequence[str], metrics: Sequence[str], ds: xr.Dataset) -> str:
    def shown(metric: str, end: str = "") -> str:
        value = row.get(metric + end, math.nan)
        return "" if math.isnan(value) else readable(value, ds[metric].attrs.get("units", "1"))

    is_ok = row["status"] == Status.OK.value
    low, high = shown(metrics[0], "_low"), shown(metrics[0], "_high")
    check = {"none": "not verified"}.get(row["check"], row["check"]) if is_ok else ""
    check += ", near the timer's floor" * row["near_timer_floor"]
    values = [shown(metrics[0]), low and f"{low} to {high}", *map(shown, metrics[1:]), check]
    cells = [f"<td>{escape(str(row[name]))}</td>" for name in labels]
    cells += [f'<td class="gb-{"ok" if is_ok else "failed"}">{escape(row["status"])}</td>']
    cells += [f"<td>{escape(value)}</td>" for value in values]
    html = f"<tr>{''.join(cells)}</tr>"
    if message := escape(row["message"][:MESSAGE_LENGTH]):
        html += f'<tr><td class="gb-message" colspan="{len(cells)}">{message}</td></tr>'
    return html
