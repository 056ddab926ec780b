"""The fixed layouts of beanfarmer's table and of the Floyd-Warshall study's chrono CSV."""

import csv
import io
import json
import math

import xarray as xr

from gpubench.formats.exports.points import (
    Row,
    measured_rows,
    spreadsheet_safe,
    warn_of_hidden_labels,
)

BEANFARMER_PARAMETERS = {
    "Nants": "nantennas",
    "Nbeams": "nbeams",
    "Npol": "npol",
    "Nchans": "nchannels",
    "Naccumulate": "naccumulate",
    "Nchunks": "nchunks",
    "Nthreads": "nwarps_per_block",
}
BEANFARMER_RESULTS = ("Nops", "Benchmark(s)", "Performance(Tops/s)", "Realtime_fraction")
WARP = 32
CHRONO_HEADER = "version,seed,n,b,t,Time(ms),Mean Squared Error(ms),Mean Squared Error(%)"


def beanfarmer_table(ds: xr.Dataset) -> str:
    names = list(BEANFARMER_PARAMETERS.values())
    rows = measured_rows(ds, names, "beanfarmer's table")
    warn_of_hidden_labels(rows, names, "beanfarmer's table")
    lines = ["  ".join(f"#{title}" for title in (*BEANFARMER_PARAMETERS, *BEANFARMER_RESULTS))]
    for row in rows:
        *sizes, warps = (int(row[name]) for name in names)
        operations, time = row.number("operations"), row.number("time")
        results = (operations, time, operations / time / 1e12, row.number("realtime_fraction"))
        lines.append("\t".join([*map(str, (*sizes, WARP * warps)), *(f"{x:g}" for x in results)]))
    return "\n".join(lines) + "\n"


def chrono_csv(ds: xr.Dataset) -> str:
    """Of device time, the one that has samples. The study's own covers both copies too."""
    block = "block" if "block" in ds.coords or "b" not in ds.coords else "b"
    rows = measured_rows(ds, ["n", block], "The chrono CSV")
    warn_of_hidden_labels(rows, ["variant", "version", "n", block], "The chrono CSV")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(CHRONO_HEADER.split(","))
    for row in rows:
        version = row["variant"] or row["version"] or row["app"] or ""
        labels = [spreadsheet_safe(each) for each in (version, _seed(row), row["n"], row[block])]
        writer.writerow([*labels, spreadsheet_safe(row["t"] or 1), *_chrono_times(row)])
    return text.getvalue()


def _seed(row: Row) -> object:
    return json.loads(row["protocol"] or "{}").get("seed", row["seed"])


def _chrono_times(row: Row) -> list[str]:
    """The mean, and under the study's name for it, the samples' standard deviation."""
    mean = row.samples.mean() if len(row.samples) else row.number("time")
    deviation = row.samples.std() if len(row.samples) > 1 else row.number("time_std")
    if math.isnan(deviation):
        return [f"{1e3 * mean:f}", "", ""]
    return [f"{1e3 * mean:f}", f"{1e3 * deviation:f}", f"{100 * deviation / mean:f}%"]
