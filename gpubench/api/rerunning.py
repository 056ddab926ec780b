"""rerun."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from gpubench.api import provenance
from gpubench.api.running import Progress, Store, checked_protocol, start
from gpubench.engine.discovery import find_devices, select
from gpubench.formats.exports.points import Row, rows_of
from gpubench.model.application import Application
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError, GpubenchWarning
from gpubench.model.labels import NOT_APPLICABLE, from_json, to_json
from gpubench.model.protocol import Protocol
from gpubench.model.space import Space
from gpubench.model.status import Status
from gpubench.results import schema
from gpubench.results.joining import concatenate, grid
from gpubench.results.layout import groups_of, to_grid, to_trials
from gpubench.results.schema import TRIAL


@dataclass(frozen=True)
class Step:
    """One point to repeat on one device. `labels` are the user's own, and a dict's."""

    origin: Row
    workload: Any
    asked: Mapping[str, Any]
    labels: Mapping[str, Any]
    device: Device
    protocol: Protocol


def rerun(
    ds: xr.Dataset,
    what: Any = None,
    *,
    device: Any = None,
    defaults: bool = False,
    inputs: Mapping[str, Any] | None = None,
    protocol: Protocol | None = None,
    store: Store = None,
    progress: Progress = None,
) -> xr.Dataset:
    """Measure the points of saved results again, in the same layout, ready for `gb.compare`.

    what: the workloads that are not bundled: one, a list, or a dict by variant or name.
    device: as for `run`. By default the one of the same name, or "auto" if there is none here.
    defaults: leave the tuning parameters that were not swept to an application's defaults for
        the device, in place of the recorded values.
    inputs: those that the run was given, since results keep only a hash of them.
    protocol: in place of the recorded one.

    The other arguments are those of `run`. A changed source or input is warned of.
    """
    rows = provenance.repeatable_rows(ds)
    workloads = provenance.workloads_of(rows, what)
    if inputs is None:
        provenance.check_inputs_were_generated(rows, workloads)
    steps = _steps(ds, rows, workloads, _targets(rows, device), protocol, defaults)
    options = {
        "metrics": provenance.metrics_of(ds, workloads),
        "store": store,
        "progress": progress,
    }
    parts = _measured([s for s in steps if not _is_invalid(s)], inputs or None, options)
    trials = to_trials(ds)
    parts += [_carried_over(trials, [step for step in steps if _is_invalid(step)])]
    joined = concatenate([part for part, _ in parts])
    origins = [step for _, taken in parts for step in taken]
    provenance.warn_of_changes([step.origin for step in origins], rows_of(joined))
    order = np.argsort([step.origin.index for step in origins], kind="stable")
    labelled = _relabelled(joined, origins, ds).isel({TRIAL: order})
    return _laid_out_like(ds, labelled, several_devices=isinstance(device, list | tuple))


def _is_invalid(step: Step) -> bool:
    return step.origin["status"] == Status.INVALID.value


def _targets(rows: Sequence[Row], device: Any) -> dict[str, list[Device]]:
    """For each recorded device's name, the devices that repeat its points."""
    names = dict.fromkeys(row["device"] for row in rows)
    if device is not None:
        chosen = [
            select(each) for each in (device if isinstance(device, list | tuple) else [device])
        ]
        if not chosen:
            raise GpubenchError('The list of devices is empty: give at least one, or "auto".')
        return dict.fromkeys(names, chosen)
    here = {each.name: each for each in find_devices()}
    targets = {name: [here.get(name) or select("auto")] for name in names}
    for name in (name for name in names if name not in here):
        message = f"{name} is not on this machine, so its points run on {targets[name][0].name}."
        warnings.warn(message, GpubenchWarning, stacklevel=3)
    return targets


def _steps(
    ds: xr.Dataset,
    rows: Sequence[Row],
    workloads: Sequence[Any],
    targets: Mapping[str, Sequence[Device]],
    protocol: Protocol | None,
    defaults: bool,
) -> list[Step]:
    """Repeats of a point become one step, whose protocol has as many."""
    own, unswept = provenance.own_labels(ds), provenance.unswept_tuning(ds) * defaults
    protocols = provenance.protocols_of(rows, protocol and checked_protocol(protocol))
    steps: dict[tuple, Step] = {}
    turns: Counter[tuple] = Counter()
    for row, workload, how in zip(rows, workloads, protocols, strict=True):
        left_out = unswept if isinstance(workload, Application) else ()
        asked = {n: v for n, v in provenance.parameters_of(row).items() if n not in left_out}
        labels = {name: row[name] for name in own}
        for device in targets[row["device"]]:
            key = (row["app"], to_json(labels), to_json(asked), how.cache, device)
            if key not in steps or _is_invalid(steps[key]):
                steps[key] = Step(row, workload, asked, labels, device, how)
            turns[key, row["device"]] += 1
    if protocol is not None:
        return list(steps.values())
    repeats = {key: count for (key, _), count in sorted(turns.items(), key=lambda item: item[1])}
    return [replace(s, protocol=replace(s.protocol, repeats=repeats[k])) for k, s in steps.items()]


def _measured(
    steps: Sequence[Step], inputs: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> list[tuple[xr.Dataset, list[Step]]]:
    """A run for each device and protocol: its trials, and the step behind each."""
    runs: dict[tuple[Device, Protocol], dict[tuple, list[Step]]] = {}
    for step in steps:
        # A version of a dict has one workload, one variant and one set of parameter names.
        version = (id(step.workload), to_json(step.labels), step.asked.get("variant"), *step.asked)
        runs.setdefault((step.device, step.protocol), {}).setdefault(version, []).append(step)
    parts, interrupted = [], False
    for (device, protocol), grouped in runs.items():
        versions = {str(number): each for number, each in enumerate(grouped.values())}
        what = {name: (each[0].workload, _space(each)) for name, each in versions.items()}
        job = start(what, device=device, protocol=protocol, inputs=inputs, **options)
        if interrupted:
            job.cancel()
        trials = to_trials(job.result())
        interrupted = interrupted or job.cancelled
        parts.append(_traced(trials, versions))
    return parts


def _space(steps: Sequence[Step]) -> Space:
    return Space.from_points([step.asked for step in steps]) if steps[0].asked else Space({})


def _traced(
    trials: xr.Dataset, versions: Mapping[str, Sequence[Step]]
) -> tuple[xr.Dataset, list[Step]]:
    by_values = {(name, *s.asked.values()): s for name, steps in versions.items() for s in steps}
    origins = []
    for name, text in zip(trials["variant"].values, trials["parameters"].values, strict=True):
        resolved = from_json(text)
        origins.append(by_values[name, *(resolved.get(n) for n in versions[name][0].asked)])
    return _with_own_variant(trials.drop_vars("variant")), origins


def _with_own_variant(trials: xr.Dataset) -> xr.Dataset:
    """As if no dict's labels had taken the name."""
    if "app_variant" not in trials.coords:
        return trials
    variant = (TRIAL, trials["app_variant"].values, {"role": "tuning"})
    return trials.drop_vars("app_variant").assign_coords(variant=variant)


def _carried_over(trials: xr.Dataset, steps: Sequence[Step]) -> tuple[xr.Dataset, list[Step]]:
    """Invalid points stay so: the constraint that kept them from running is not saved."""
    turns = [(step, repeat) for step in steps for repeat in range(step.protocol.repeats)]
    kept = trials[["status", "message", "parameters", "problem"]].isel(
        {TRIAL: np.array([step.origin.index for step, _ in turns], np.intp)}
    )
    kept = _with_own_variant(kept.drop_vars(provenance.own_labels(trials)))
    messages = [f"Not repeated, since it was invalid: {s.origin['message']}" for s, _ in turns]
    kept["message"] = kept["message"].copy(data=np.array(messages, object))
    coords = {
        "device": (TRIAL, np.array([step.device.name for step, _ in turns], object)),
        "repeat": (TRIAL, np.array([repeat for _, repeat in turns], int)),
    }
    inner = {"kernel": np.array([], object), "sample": np.arange(0)}
    return kept.assign_coords(coords | inner), [step for step, _ in turns]


def _relabelled(trials: xr.Dataset, origins: Sequence[Step], ds: xr.Dataset) -> xr.Dataset:
    own = provenance.own_labels(ds)
    if "variant" in own and "variant" in trials.coords:
        trials = trials.assign_coords(app_variant=(TRIAL, trials["variant"].values))
    for name in own:
        labels = (NOT_APPLICABLE if s.labels[name] is None else s.labels[name] for s in origins)
        trials = trials.assign_coords({name: (TRIAL, schema.label_array(labels), ds[name].attrs)})
    return trials if trials["repeat"].any() else trials.drop_vars("repeat")


def _laid_out_like(ds: xr.Dataset, trials: xr.Dataset, *, several_devices: bool) -> xr.Dataset:
    trials = trials.assign_coords({TRIAL: np.arange(trials.sizes[TRIAL])})
    dimensions = [name for name in schema.point_dimensions(ds) if name != "repeat"]
    if TRIAL in dimensions:
        return trials
    dimensions = ["device"] * (several_devices and "device" not in dimensions) + dimensions
    whole = dimensions + ["repeat"] * ("repeat" in trials.coords)
    if groups_of(trials, whole).max() + 1 < trials.sizes[TRIAL]:
        return grid(trials, dimensions)  # two devices' configurations have met on one
    return to_grid(trials, whole, gap=(Status.INVALID, "Not one of the points that were repeated."))
