"""What each of benchdnn's fields is, at one point."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpubench.formats.exports.flags import repeating_flags, spelt
from gpubench.formats.exports.points import Row

# Each statistic's function of the samples, and the variable that holds it in a file without them.
STATISTICS: dict[str, tuple[Callable[[np.ndarray], Any], str]] = {
    "": (np.min, "time_min"),
    "-": (np.min, "time_min"),
    "0": (np.mean, "time_mean"),
    "+": (np.max, "time_max"),
}
# The type of the data that a bundled application works on, in benchdnn's spelling.
DATA_TYPES = {
    **dict.fromkeys(("cfd", "conv2d", "csr", "fft", "gem", "gemm", "hmm", "kmeans"), "f32"),
    **dict.fromkeys(("lud", "peak", "srad", "stream"), "f32"),
    **dict.fromkeys(("bfs", "dwt", "nw", "swat", "tdm"), "s32"),
    **{"beamformer": "s8", "crc": "u8", "nqueens": "u32"},
}
TYPE_PREFIXES = {"float": "f", "uint": "u", "int": "s", "complex": "c"}


def recorded(row: Row, statistic: str) -> float:
    function, variable = STATISTICS[statistic]
    return float(function(row.samples)) if len(row.samples) else row.number(variable)


def _seconds(row: Row, statistic: str) -> float:
    value = recorded(row, statistic)
    return row.number("time") if math.isnan(value) else value


def _rate(amount: float, row: Row, statistic: str) -> float:
    seconds = _seconds(row, statistic)
    return amount / seconds if seconds else 0


def _work(count: float, row: Row, rate: str) -> float:
    """Another tool's file may give the rate without the count."""
    return row.number(rate) * row.number("time") if math.isnan(count) else count


def _flops(row: Row, statistic: str) -> float:
    return _rate(_work(row.number("operations"), row, "flops"), row, statistic)


def _bandwidth(row: Row, statistic: str) -> float:
    return _rate(_work(_moved(row), row, "bandwidth"), row, statistic)


def _moved(row: Row) -> float:
    return row.number("bytes_read") + row.number("bytes_written")


def _cycles(row: Row) -> float:
    """Beside a GPU, `cycles` are the host's."""
    return row.number("gpu_cycles" if row["device_kind"] == "gpu" else "cycles")


def _clocks(row: Row, statistic: str) -> float:
    cycles = _cycles(row)
    return row.number("clock") * _seconds(row, statistic) if math.isnan(cycles) else cycles


def _frequency(row: Row, statistic: str) -> float:
    return _rate(_cycles(row), row, statistic) if row["clock"] is None else row["clock"]


def _data_type(row: Row) -> str:
    if (given := row["dt"] or row["dtype"]) is not None:
        kind = str(given).rstrip("0123456789")
        return TYPE_PREFIXES.get(kind, kind) + str(given).removeprefix(kind)
    if row["app"] == "floyd_warshall" and row["bits"]:
        return f"u{row['bits']}"
    # Only an application has presets, so a user's kernel called "gemm" is not taken for ours.
    return DATA_TYPES.get(row["app"], "") if row["problem_size"] else ""


def _problem(row: Row) -> dict[str, Any]:
    """In the workload's own order, whatever others share the Dataset."""
    labels = row.with_role("problem")
    ordered = {n: labels[n] for n in json.loads(row["problem"] or "{}") if n in labels} | labels
    return {name: value for name, value in ordered.items() if name != "problem_size"}


def _tuning(row: Row) -> dict[str, Any]:
    return {n: v for n, v in row.with_role("tuning").items() if n not in ("variant", "app_variant")}


def _pairs(parameters: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={spelt(value)}" for name, value in parameters.items())


def _implementation(row: Row) -> str:
    parts = (row[name] for name in ("variant", "app_variant", "backend"))
    return row["impl"] or ":".join(str(part) for part in parts if part is not None)


NUMBERS: dict[str, Callable[[Row, str], float]] = {
    "time": lambda row, statistic: 1e3 * _seconds(row, statistic),
    "flops": _flops,
    "bw": _bandwidth,
    "clocks": _clocks,
    "freq": _frequency,
    "ops": lambda row, _: row.number("operations"),
    "ibytes": lambda row, _: row.number("bytes_read"),
    "obytes": lambda row, _: row.number("bytes_written"),
    "iobytes": lambda row, _: _moved(row),
    "ctime": lambda row, _: 1e3 * row.number("build_time"),
}
TIMED = ("time", "flops", "bw")
TEXTS: dict[str, Callable[[Row], Any]] = {
    "idx": lambda row: row.index,
    "driver": lambda row: row["app"],
    "impl": _implementation,
    "engine": lambda row: row["device_kind"],
    "name": lambda row: row["problem_size"] or row["name"],
    "dt": _data_type,
    "desc": lambda row: row["desc"] or _pairs(_problem(row)),
    "DESC": lambda row: ",".join(map(spelt, _problem(row).values())),
    "cfg": lambda row: _pairs(_tuning(row)),
    "prb": lambda row: row["prb"] or repeating_flags(row),
}
# Each prints the workload's parameter of that name, or nothing.
OF_A_DRIVER = (
    *("alg", "flags", "activation", "direction", "attr", "axis", "dir", "group", "mb", "prop"),
    *("sdt", "ddt", "bia_dt", "tag", "stag", "wtag", "dtag", "stat_tag", "ctx-init", "ctx-exe"),
)
