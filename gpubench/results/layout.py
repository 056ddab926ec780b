"""The two layouts of a Dataset, and selecting and joining results in either.

A list of trials has every point along the one dimension `trial`. A grid has a dimension for each
label that tells points apart, and `pending` in its gaps.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpubench.core.errors import GpubenchError, Status, unknown, warn_user
from gpubench.core.parameters import NOT_APPLICABLE, label
from gpubench.results import schema
from gpubench.results.rivals import with_inputs_group
from gpubench.results.schema import INPUTS_GROUP, INPUTS_SUMMARY, TRIAL
from gpubench.workloads.application import SIZES

MAX_GRID_VALUES = 500_000_000  # of the widest variable: 4 GB
MAX_GRID_POINTS = 5_000_000
# A grid larger than this must have a point in one of every `SPARSE` cells, unless it is asked for.
SMALL_GRID, SPARSE = 10_000, 10
# Measurements that differ in one of these are not true repeats.
SHOULD_AGREE = ("source_hash", "build_hash", "inputs_hash", "parameters", "driver", "host")
MACHINE = ("host", "driver", "device_id")


def to_trials(ds: xr.Dataset) -> xr.Dataset:
    """One trial for each point, with every label along `trial`. A grid's gaps are left out."""
    schema.check_is_result(ds)
    dimensions = schema.point_dimensions(ds)
    unlabelled = (name for name in dimensions if name not in ds.coords)
    ds = ds.assign_coords({name: np.arange(ds.sizes[name]) for name in unlabelled})
    sizes = {dimension: ds.sizes[dimension] for dimension in dimensions}
    count = math.prod(sizes.values())

    def flattened(variable: xr.Variable) -> xr.Variable:
        inner = {d: n for d, n in variable.sizes.items() if d not in sizes}
        values = variable.set_dims({**sizes, **inner}).values.reshape(count, *inner.values())
        values = values.astype(object) if values.dtype.kind in "UT" else values
        return xr.Variable((TRIAL, *inner), values, variable.attrs)

    trials = xr.Dataset(
        {name: flattened(ds.variables[name]) for name in ds.data_vars},
        coords={name: flattened(ds.variables[name]) for name in schema.label_names(ds)},
        attrs=ds.attrs,
    )
    inner = {d: ds.variables[d] for d in schema.INNER_DIMENSIONS if d in ds.indexes}
    numbers = ds[TRIAL].values if dimensions == [TRIAL] else np.arange(count)
    trials = trials.assign_coords({TRIAL: numbers, **inner})
    is_point = trials["parameters"].notnull().values & (trials["parameters"].values != "")
    return _retyped(trials if is_point.all() else trials.isel({TRIAL: is_point}))


def _retyped(trials: xr.Dataset) -> xr.Dataset:
    """With boolean flags again, which xarray's `where` and `merge` turn into numbers."""
    numeric = (trials[n] for n in schema.flag_names(trials) if trials[n].dtype != bool)
    return trials.assign({flag.name: flag.copy(data=flag.values == 1) for flag in numeric})


def codes_of(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each value's position among the distinct ones, which keep their order of appearance."""
    if values.dtype.kind in "biu":
        codes, uniques = pd.factorize(values)
        return codes, uniques.tolist()
    distinct: dict[Any, int] = {}
    plain = ("nan" if value != value else value for value in values.tolist())
    codes = np.array([distinct.setdefault(value, len(distinct)) for value in plain], np.intp)
    return codes, values[np.unique(codes, return_index=True)[1]].tolist()


def groups_of(trials: xr.Dataset, names: Sequence[str]) -> np.ndarray:
    """A number for each trial, equal where all of `names` are."""
    groups = np.zeros(trials.sizes[TRIAL], np.intp)
    for name in names:
        codes, distinct = codes_of(trials[name].values)
        groups = codes_of(groups * len(distinct) + codes)[0]
    return groups


def distinguishing(trials: xr.Dataset, start: Sequence[str] = ()) -> list[str]:
    """`start`, and then only those labels that tell further trials apart."""
    labels = schema.labels_but_repeat(trials)
    first = [name for name in ("app", "device", "problem_size") if name in labels]
    problem = schema.with_role(trials, "problem")
    chosen = list(start)
    groups = groups_of(trials, chosen)
    names = dict.fromkeys([*first, *problem, *["variant"] * ("variant" in labels), *labels])
    for name in sorted(names, key=lambda name: name == INPUTS_GROUP):  # any other says more
        codes, distinct = codes_of(trials[name].values)
        finer = codes_of(groups * len(distinct) + codes)[0]
        if finer.max(initial=0) > groups.max(initial=0):
            chosen, groups = [*chosen, name], finer
    return chosen


def in_natural_order(labels: list[Any]) -> list[Any]:
    """Numbers ascending and sizes from tiny to huge; any other text stays in its order."""

    def position(value: Any) -> tuple[int, float]:
        if not isinstance(value, str):
            return 0, value
        return (1, SIZES.index(value)) if value in SIZES else (2, value == NOT_APPLICABLE)

    return sorted(labels, key=position)


def ordered_codes(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """As `codes_of`, with the distinct values in their natural order."""
    codes, distinct = codes_of(values)
    ordered = in_natural_order(distinct)
    rank = {id(value): position for position, value in enumerate(ordered)}  # by id, for NaN's sake
    return np.array([rank[id(value)] for value in distinct], np.intp)[codes], ordered


def is_sparse(cells: int, points: int) -> bool:
    """Whether points would leave a large grid nearly empty, and so stay a list of trials."""
    return cells > max(SMALL_GRID, SPARSE * points)


def to_grid(
    trials: xr.Dataset,
    dimensions: Sequence[str],
    *,
    gap: tuple[Status, str] = (Status.PENDING, ""),
    ordered: bool = False,
) -> xr.Dataset:
    """Spread trials over `dimensions`, which must tell them all apart.

    gap: the status and message of the cells that no trial fills.
    ordered: sort each dimension's labels, which otherwise keep their order of appearance.
    """
    if not trials.sizes[TRIAL]:
        raise GpubenchError("These results hold no point yet, so they have no grid.")
    axes, positions = {}, []
    for name in dimensions:
        codes, labels = (ordered_codes if ordered else codes_of)(trials[name].values)
        axes[name] = xr.Variable(name, schema.label_array(labels), trials[name].attrs)
        positions.append(codes)
    shape = tuple(axis.size for axis in axes.values())
    _refuse_too_large(trials, dict(zip(dimensions, shape, strict=True)))
    cells = np.ravel_multi_index(positions, shape) if shape else np.zeros(1, np.intp)

    def spread(name: str) -> xr.Variable:
        variable = trials.variables[name]
        inner, count = variable.shape[1:], math.prod(shape)
        if len(cells) == count:
            values = np.empty((count, *inner), variable.dtype)
        else:
            values = schema.gap_filled(name, variable.dtype, (count, *inner))
            if name in ("status", "message"):
                values[:] = str(gap[name == "message"])
        values[cells] = variable.values
        return xr.Variable(
            (*axes, *variable.dims[1:]), values.reshape(shape + inner), variable.attrs
        )

    others = [str(n) for n in trials.coords if n not in (*axes, *schema.INNER_DIMENSIONS, TRIAL)]
    along = dict(zip(dimensions, positions, strict=True))
    coords = axes | {name: _along_fewest(trials.variables[name], along) for name in others}
    coords |= {d: trials.variables[d] for d in schema.INNER_DIMENSIONS if d in trials.indexes}
    return xr.Dataset({n: spread(str(n)) for n in trials.data_vars}, coords, trials.attrs)


def _along_fewest(variable: xr.Variable, positions: Mapping[str, np.ndarray]) -> xr.Variable:
    """A label along just the dimensions that it depends on: a scalar if it is constant."""
    codes, labels = codes_of(variable.values)

    def table_over(names: list[str]) -> np.ndarray | None:
        table = np.full([positions[name].max() + 1 for name in names], -1)
        index = tuple(positions[name] for name in names)
        table[index] = codes if names else codes[0]
        return table if (table[index] == codes).all() else None

    needed = list(positions)
    for name in reversed(list(positions)):
        if table_over(fewer := [other for other in needed if other != name]) is not None:
            needed = fewer
    table = table_over(needed)
    assert table is not None
    choices = schema.label_array([*labels, NOT_APPLICABLE] if (table < 0).any() else labels)
    return xr.Variable(needed, choices[table.ravel()].reshape(table.shape), variable.attrs)


def _refuse_too_large(trials: xr.Dataset, sizes: Mapping[str, int]) -> None:
    points = math.prod(sizes.values())
    widest = max(trials.sizes.get(name, 1) for name in schema.INNER_DIMENSIONS)
    limit = min(MAX_GRID_POINTS, MAX_GRID_VALUES // max(widest, 1))
    if points > limit:
        raise GpubenchError(
            f"A grid over {', '.join(sizes)} would have {points:,} points; the limit is "
            f"{limit:,}. Fix some parameters with ds.gb.sel first."
        )


def select(ds: xr.Dataset, wanted: Mapping[str, Any]) -> xr.Dataset:
    """The points with these labels. A list keeps its dimension, and one value drops it."""
    ds = with_inputs_group(ds) if INPUTS_GROUP in wanted else ds
    for name, value in wanted.items():
        if name not in schema.label_names(ds):
            raise unknown("parameter", name, schema.label_names(ds))
        several = isinstance(value, list | range | np.ndarray)
        labels = [label(each) for each in (value if several else [value])]
        positions: dict[Any, list[int]] = {}
        for position, each in enumerate(ds[name].values.ravel().tolist()):
            positions.setdefault(each, []).append(position)
        for each in labels:
            if each not in positions:
                raise unknown(f"value of {name}", each, list(positions)[:20])
        chosen = [position for each in dict.fromkeys(labels) for position in positions[each]]
        if name in ds.dims:
            ds = ds.isel({name: chosen if several or len(chosen) > 1 else chosen[0]})
        elif ds[name].ndim == 1:
            ds = ds.isel({ds[name].dims[0]: sorted(chosen)})
        elif ds[name].ndim:
            ds = select(to_trials(ds), {name: value})
    return ds


def combine(datasets: Iterable[xr.Dataset]) -> xr.Dataset:
    """Join results into one Dataset, with nothing lost.

    datasets: a list of results. The result is a list of trials if any of them is, or if the points
        would fill under a tenth of a grid of over 10,000.

    A label that differs, such as the device, becomes a dimension. So do inputs that differ, as
    `inputs_group`. A point measured more than once
    goes along `repeat`, and one measured nowhere is `pending`. To keep two runs of the same points
    apart, label each first: `ds.assign_coords(version="old")`.

    Example:
        >>> ds = gb.recorded("h100_floyd_warshall")
        >>> gb.combine([ds.sel(n=512), ds.sel(n=256)]).n.values.tolist()
        [256, 512]
    """
    parts = [] if isinstance(datasets, xr.Dataset) else list(datasets)
    if not parts or not all(isinstance(ds, xr.Dataset) and "parameters" in ds for ds in parts):
        raise GpubenchError("combine takes a list of gpubench results, as in gb.combine([a, b]).")
    lists = [to_trials(_with_inner_dimensions(ds)) for ds in parts]
    trials = with_inputs_group(concatenate([_without_inputs_group(each) for each in lists]))
    _warn_of_lost_attributes(parts)
    if sum(bool((ds["device"] == "").any()) for ds in parts if "device" in ds) > 1:
        _warn_of_unnamed_devices(trials)
    dimensions = dict.fromkeys(name for ds in parts for name in schema.point_dimensions(ds))
    if TRIAL in dimensions:
        return trials
    varying = [name for name in ("app", "device") if len(set(trials[name].values)) > 1]
    names = dict.fromkeys([*varying, *dimensions])
    trials, axes = _with_repeats(trials, [n for n in names if n not in ("repeat", INPUTS_GROUP)])
    cells = math.prod(len(codes_of(trials[name].values)[1]) for name in axes)
    if is_sparse(cells, trials.sizes[TRIAL]):
        return trials.assign_coords({TRIAL: np.arange(trials.sizes[TRIAL])})
    return to_grid(trials, axes, ordered=True)


def _without_inputs_group(trials: xr.Dataset) -> xr.Dataset:
    """Its numbers mean nothing beside another Dataset's."""
    return trials.drop_vars(INPUTS_GROUP, errors="ignore") if INPUTS_SUMMARY in trials else trials


def _warn_of_lost_attributes(parts: Sequence[xr.Dataset]) -> None:
    for name in dict.fromkeys(name for ds in parts for name in ds.attrs):
        if len({repr(ds.attrs[name]) for ds in parts if name in ds.attrs}) > 1:
            warn_user(
                f"These results differ in the attribute {name!r}, and only the first is kept. To "
                f"keep each, make it a label first: ds.assign_coords({name}=ds.attrs[{name!r}])."
            )


def _warn_of_unnamed_devices(trials: xr.Dataset) -> None:
    """Warn only if one point has two times: replays of one file agree, two devices do not."""
    unnamed = trials.isel({TRIAL: trials["device"].values == ""})
    labels = schema.label_names(unnamed)
    if groups_of(unnamed, [*labels, "time"]).max() > groups_of(unnamed, labels).max():
        warn_user(
            "Several of these results name no device, so their points now count as one device's. "
            "To keep them apart, label each first: ds.assign_coords(device='A100')."
        )


def _with_inner_dimensions(ds: xr.Dataset) -> xr.Dataset:
    """Put back `sample` and `kernel` where a selection has dropped them."""
    by_kernel = [f"kernel_{name}" for name in ds.data_vars if f"kernel_{name}" in ds.data_vars]
    for dimension, names in {
        "sample": ["time_samples"],
        "kernel": list(dict.fromkeys(["kernel_time", "launches", *by_kernel])),
    }.items():
        if dimension in ds.dims:
            continue
        labels = [ds[dimension].item()] if dimension in ds.coords else []
        kept = {name: ds[name].variable for name in names if name in ds and labels}
        ds = ds.drop_vars([dimension, *names], errors="ignore")
        ds = ds.assign({n: v.set_dims([*v.dims, dimension]) for n, v in kept.items()})
        ds = ds.assign_coords({dimension: np.array(labels, object)})
    return ds


def as_grid(ds: xr.Dataset) -> xr.Dataset:
    """Either layout as a grid: dimensions for the problems, then for each tuning parameter."""
    if TRIAL not in ds.dims:
        return ds
    trials = to_trials(ds)
    tuning = schema.with_role(trials, "tuning")
    varying = [name for name in tuning if len(codes_of(trials[name].values)[1]) > 1]
    return grid(trials, [*distinguishing(trials.drop_vars(tuning)), *varying])


def grid(trials: xr.Dataset, start: Sequence[str] = ()) -> xr.Dataset:
    """Trials with a dimension for `start` and for every other label that tells them apart."""
    return to_grid(*_with_repeats(trials, start), ordered=True)


def _with_repeats(trials: xr.Dataset, start: Sequence[str]) -> tuple[xr.Dataset, list[str]]:
    """Each measurement once, numbered within its point; and the labels that tell them all apart."""
    dimensions = distinguishing(trials, start)
    trials = _without_redundant(trials, groups_of(trials, dimensions))
    cells = groups_of(trials, dimensions)
    seen: Counter[int] = Counter()
    repeats = []
    for cell in cells.tolist():
        repeats.append(seen[cell])
        seen[cell] += 1
    trials = trials.drop_vars("repeat", errors="ignore")
    if any(repeats):
        _warn_of_unlike_repeats(trials, dimensions)
        trials, dimensions = trials.assign_coords(repeat=(TRIAL, repeats)), [*dimensions, "repeat"]
    return trials, dimensions


def _without_redundant(trials: xr.Dataset, cells: np.ndarray) -> xr.Dataset:
    """Drop second copies of one measurement, and pending points that were measured elsewhere."""
    pending = trials["status"].values == Status.PENDING.value
    measured = set(cells[~pending].tolist())
    machines = groups_of(trials, [name for name in MACHINE if name in trials]).tolist()
    first: dict[Any, int] = {}
    keep, copies = [], []
    for index, (cell, moment) in enumerate(
        zip(cells.tolist(), trials["measured_at"].values.tolist(), strict=True)
    ):
        # Other tools' files carry no moment, and their repeats are all kept.
        taken = (machines[index], moment if moment == moment else -index)
        key = (cell, "pending" if pending[index] else taken)
        if first.setdefault(key, index) != index:
            copies.append((first[key], index))
        elif not (pending[index] and cell in measured):
            keep.append(index)
    return _filled(trials, copies).isel({TRIAL: keep})


def _filled(trials: xr.Dataset, copies: list[tuple[int, int]]) -> xr.Dataset:
    """Fill each trial's gaps from its copy, whose journal may have gained metrics since."""
    if not copies:
        return trials
    filled = {}
    for name in (str(name) for name in trials.data_vars if name not in schema.RESERVED):
        values = trials[name].values.copy()
        for kept, copy in copies:
            own = values[kept : kept + 1]
            is_gap = np.isnan(own) if values.dtype.kind == "f" else ~own.astype(bool)
            own[is_gap] = values[copy : copy + 1][is_gap]
        filled[name] = values
    for name, values in filled.items():
        if values.dtype.kind == "f" and (reason := name + schema.REASON_SUFFIX) in filled:
            filled[reason][~np.isnan(values)] = ""
    return trials.assign({name: trials[name].copy(data=each) for name, each in filled.items()})


def _warn_of_unlike_repeats(trials: xr.Dataset, dimensions: list[str]) -> None:
    timed = trials.isel({TRIAL: trials["status"].values == Status.OK.value})
    cells = groups_of(timed, dimensions).max(initial=0)
    # Where all have a summary, repeats have the same inputs, though random ones differ in hash.
    is_summarised = INPUTS_SUMMARY in timed and timed[INPUTS_SUMMARY].values.all()
    for name in (name for name in SHOULD_AGREE if name != "inputs_hash" or not is_summarised):
        if groups_of(timed, [*dimensions, name]).max(initial=0) > cells:
            example = "machine='a'" if name in MACHINE else "version='old'"
            warn_user(
                f"Some points were measured more than once with a different {name}, and now lie "
                "along `repeat`. To keep them apart, label each Dataset first: "
                f"ds.assign_coords({example})."
            )


def concatenate(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """Lists of trials end to end. What one of them lacks is filled as a gap."""
    kernels = list(dict.fromkeys(k for part in parts for k in part["kernel"].values.tolist()))
    inner = {"kernel": len(kernels), "sample": max(part.sizes["sample"] for part in parts)}
    names = dict.fromkeys(str(name) for part in parts for name in part.data_vars)
    # `commit` is a variable of a run, and a label of a history.
    names = {name: None for name in names if not any(name in part.coords for part in parts)}
    variables = {name: _joined(name, parts, kernels, inner) for name in names}
    coords = {"kernel": xr.Variable("kernel", np.array(kernels, object))}
    coords["sample"] = xr.Variable("sample", np.arange(inner["sample"]))
    for name in dict.fromkeys(name for part in parts for name in schema.label_names(part)):
        absent = 0 if name == "repeat" else NOT_APPLICABLE
        labels = [
            value
            for part in parts
            for value in (
                part[name].values.tolist() if name in part else [absent] * part.sizes[TRIAL]
            )
        ]
        attrs = next(part[name].attrs for part in parts if name in part)
        coords[name] = xr.Variable(TRIAL, schema.label_array(labels), attrs)
    coords[TRIAL] = xr.Variable(TRIAL, np.arange(sum(part.sizes[TRIAL] for part in parts)))
    attrs = {key: value for part in reversed(parts) for key, value in part.attrs.items()}
    return xr.Dataset(variables, coords, attrs)


def _joined(
    name: str, parts: Sequence[xr.Dataset], kernels: list[str], inner: dict[str, int]
) -> xr.Variable:
    holders = [part.variables[name] for part in parts if name in part]
    model = holders[0]
    if len(units := {holder.attrs.get("units") for holder in holders}) > 1:
        raise GpubenchError(f"{name} has different units in these results: {units}. Convert one.")
    dtype = np.result_type(*(holder.dtype for holder in holders))
    # One tool's time is a minimum and another's a mean, so neither may label the other's.
    is_alike = len({holder.attrs.get("long_name") for holder in holders}) == 1
    attrs = model.attrs if is_alike else model.attrs | {"long_name": name}
    blocks = []
    for part in parts:
        shape = (part.sizes[TRIAL], *(inner.get(str(d), model.sizes[d]) for d in model.dims[1:]))
        if name in part and part[name].shape == shape and "kernel" not in model.dims:
            blocks.append(part[name].values)
            continue
        block = schema.gap_filled(name, dtype, shape)
        if name in part and "kernel" in model.dims:
            block[:, [kernels.index(k) for k in part["kernel"].values.tolist()]] = part[name].values
        elif name in part:
            block[:, : part[name].shape[1]] = part[name].values
        blocks.append(block)
    return xr.Variable(model.dims, np.concatenate(blocks), attrs)
