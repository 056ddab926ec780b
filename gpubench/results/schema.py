"""The Dataset's variables and labels, and the values that fill its gaps.

A label is a coordinate that describes a point. A parameter's label has the attribute `role`:
"problem", "tuning", or "label" for the keys of a dict of workloads.
"""

from typing import Any

import numpy as np
import xarray as xr

from gpubench.core.errors import GpubenchError
from gpubench.core.metric import STANDARD_METRICS, Metric

TRIAL = "trial"
# These run within a point; every other dimension runs across points.
INNER_DIMENSIONS = ("sample", "kernel")
IDENTITY = ("app", "variant", "app_variant", "device", "cache", "repeat")
WITH_INTERVALS = ("time", "span_time", "wall_time")
REASON_SUFFIX = "_reason"
# A variable, and the label that tells points apart where nothing but that variable does.
INPUTS_SUMMARY, INPUTS_GROUP = "inputs_summary", "inputs_group"

NUMBERS = {
    **{metric.name: (metric.units, metric.long_name) for metric in STANDARD_METRICS},
    **{
        f"{name}_{end}": ("s", f"{word} end of the interval of {name}: see interval_kind")
        for name in WITH_INTERVALS
        for end, word in (("low", "lower"), ("high", "upper"))
    },
    "time_samples": ("s", "samples of time, in the order taken"),
    "kernel_time": ("s", "device time by kernel"),
    "launches": ("1", "launches in one solve"),
    "operations": ("op", "operations in one solve"),
    "bytes_read": ("B", "bytes read in one solve"),
    "bytes_written": ("B", "bytes written in one solve"),
    "footprint": ("B", "size of the device's buffers"),
    "timer_floor": ("s", "reading for an empty kernel"),
    "measured_at": ("s", "time of measurement since 1970 (UTC)"),
}
FLAGS = {
    "verified": "the outputs passed a check",
    "remembered": "the tuning parameters are a remembered search's",
    "converged": "the interval met the noise target",
    "near_timer_floor": "time is under ten times the timer's floor",
    "dirty": "the workload's repository had changes that were not committed",
}
TEXTS = {
    "status": "how the point ended",
    "message": "why, in words",
    "check": "how much of the output was checked",
    "time_rounds": "each round's median, fastest sample, calibration and moment (JSON)",
    "interval_kind": "whether the interval is a 95% one between runs, or holds only within a run",
    "timer": "what measured the time",
    "parameters": "the parameters that repeat the point (JSON)",
    "problem": "the problem parameters (JSON)",
    "valid_if": "the sizes for which each constraint allows this configuration (JSON)",
    "protocol": "how it was measured (JSON)",
    "device_id": "the device's id on its host",
    "device_kind": "cpu, gpu or accelerator",
    "backend": "back end",
    "driver": "driver",
    "cache_sizes": "the device's data caches, in bytes (JSON)",
    "host": "host name",
    "commit": "the commit of the workload's repository",
    "source": "kernel source",
    "source_hash": "SHA-256 of the source, shortened",
    "build_hash": "the same for the source with its headers, macros and options",
    "inputs_hash": "the same for the inputs",
    INPUTS_SUMMARY: "the inputs' types, shapes and values, which rivals share",
    "gpubench_version": "gpubench release",
}
SEARCH_VARIABLES: dict[str, tuple[type, dict[str, str]]] = {
    "objective": (object, {"long_name": "what the search optimised"}),
    "search_strategy": (object, {"long_name": "strategy"}),
    "search_seed": (float, {"units": "1", "long_name": "the strategy's seed"}),
    "search_prior": (object, {"long_name": "the earlier results that guided the search"}),
    "search_step": (float, {"units": "1", "long_name": "evaluations"}),
    "search_note": (object, {"long_name": "how the search ended"}),
    "finalist": (bool, {"long_name": "measured again, in turns with the other leaders"}),
    "tied": (bool, {"long_name": "statistically tied for the win"}),
}
# What `gb.explain` adds. Nothing else has them.
CEILING_VARIABLES = {
    "ceiling_bandwidth": {"units": "B/s", "long_name": "the most that stream reaches"},
    "ceiling_footprint": {"units": "B", "long_name": "size of stream's arrays"},
    "ceiling_flops": {"units": "op/s", "long_name": "the most that peak reaches"},
    "ceiling_arithmetic": {"long_name": "the kind of operation that is counted"},
    "ceiling_bandwidth_note": {"long_name": "why ceiling_bandwidth is missing or in doubt"},
    "ceiling_flops_note": {"long_name": "why ceiling_flops is missing or in doubt"},
}
# A parameter may have one of these names, and then takes the variable's place.
REPLACEABLE = {"cache_sizes", "commit", "dirty"}
SEL_KEYWORDS = ("indexers", "method", "tolerance", "drop")
# Names that no parameter may have.
RESERVED = frozenset(
    {
        *NUMBERS,
        *FLAGS,
        *TEXTS,
        *IDENTITY,
        *INNER_DIMENSIONS,
        *SEARCH_VARIABLES,
        *CEILING_VARIABLES,
        *SEL_KEYWORDS,
        INPUTS_GROUP,
        TRIAL,
    }
    - REPLACEABLE
)
TEXT_GAPS = {"status": "pending", "check": "none"}


def attributes(name: str) -> dict[str, Any]:
    if standard := next((m for m in STANDARD_METRICS if m.name == name), None):
        return metric_attributes(standard)
    if name in NUMBERS:
        return dict(zip(("units", "long_name"), NUMBERS[name], strict=True))
    return {"long_name": (FLAGS | TEXTS)[name]}


def metric_attributes(metric: Metric) -> dict[str, Any]:
    return {
        "units": metric.units,
        "long_name": metric.long_name,
        "better": "higher" if metric.higher_is_better else "lower",
        **({"time_exponent": metric.time_exponent} if metric.time_exponent else {}),
    }


def gap_filled(name: str, like: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """An array of gaps for a variable: text stays text, and flags stay boolean."""
    if like.kind == "b":
        return np.zeros(shape, bool)
    if like.kind in "iufc":
        return np.full(shape, np.nan, np.result_type(like, np.float32))
    return np.full(shape, TEXT_GAPS.get(name, ""), object)


def label_array(values: Any) -> np.ndarray:
    """Labels in one array without changing any: text is never cut, nor numbers turned to text."""
    values = list(values)
    kinds = {type(value) for value in values}
    is_uniform = kinds in ({bool}, {int}, {float}, {int, float})
    array = np.array(values, dtype=None if is_uniform else object)
    return array if kinds != {int} or array.dtype.kind == "i" else np.array(values, object)


def check_is_result(ds: xr.Dataset) -> None:
    needed = ("status", "message", "parameters", *(n for n in FLAGS if n not in REPLACEABLE))
    if missing := [name for name in needed if name not in ds]:
        raise GpubenchError(
            f"This Dataset has no {missing[0]!r}, so it is not a whole gpubench result. Keep all "
            "variables when selecting; to merge repeats, use ds.gb.table(pooled=True)."
        )


def has_ceilings(ds: xr.Dataset) -> bool:
    return "ceiling_bandwidth" in ds


def point_dimensions(ds: xr.Dataset) -> list[str]:
    if "status" not in ds:
        check_is_result(ds)
    return [str(dimension) for dimension in ds["status"].dims]


def label_names(ds: xr.Dataset) -> list[str]:
    """The coordinates that describe a point: dimensions first."""
    names = [*point_dimensions(ds), *map(str, ds.coords)]
    return [
        n for n in dict.fromkeys(names) if n in ds.coords and n not in (*INNER_DIMENSIONS, TRIAL)
    ]


def labels_but_repeat(ds: xr.Dataset) -> list[str]:
    """The labels in which a point's repeats all agree."""
    return [name for name in label_names(ds) if name != "repeat"]


def role_of(ds: xr.Dataset, name: str) -> str | None:
    return ds.variables[name].attrs.get("role") if name in ds.variables else None


def with_role(ds: xr.Dataset, role: str) -> list[str]:
    return [name for name in label_names(ds) if role_of(ds, name) == role]


def has_versions(ds: xr.Dataset) -> bool:
    """Whether `variant` labels versions of one job, as after `gb.run({"old": a, "new": b})`."""
    return role_of(ds, "variant") == "label"


def flag_names(ds: xr.Dataset) -> list[str]:
    """The variables that are true or false, even once `where` or `merge` has made them numbers."""
    of_a_search = (name for name, (kind, _) in SEARCH_VARIABLES.items() if kind is bool)
    return [name for name in (*FLAGS, *of_a_search) if name in ds.data_vars]


def numeric_names(ds: xr.Dataset) -> list[str]:
    """The variables that hold one number for each point."""
    inner, flags = set(INNER_DIMENSIONS), flag_names(ds)
    return [
        str(name)
        for name, each in ds.data_vars.items()
        if each.dtype.kind in "fiu" and not inner & set(each.dims) and name not in flags
    ]


def metric_names(ds: xr.Dataset) -> list[str]:
    """`numeric_names` without the ends of intervals."""
    names = numeric_names(ds)
    ends = {f"{name}_{end}" for name in names for end in ("low", "high")}
    return [name for name in names if name not in ends]


def own_metrics(ds: xr.Dataset) -> list[str]:
    """The numbers that the schema does not describe: a workload's, a probe's or a user's."""
    return [name for name in numeric_names(ds) if name not in (*NUMBERS, *SEARCH_VARIABLES)]
