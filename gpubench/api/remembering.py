"""`gb.tune(remember=True)`: what can be remembered, and storing what a search has found."""

from collections.abc import Iterator, Mapping
from typing import Any

import xarray as xr

from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError, Status, warn_user
from gpubench.core.parameters import label
from gpubench.core.saved_parameters import unsaved_names
from gpubench.dispatch.building import validity
from gpubench.dispatch.conditions import LIMITS
from gpubench.engine import remembered
from gpubench.engine.executor import Executor
from gpubench.engine.remembered import Choice, Tuned
from gpubench.engine.request import Entry, read_request
from gpubench.results.dispatch import read_measurements
from gpubench.results.layout import select
from gpubench.results.rivals import objectives_of

# A workload on a device, with the digest of its code.
Searched = tuple[Entry, Device, str]


def rememberable(
    what: Any, params: Any, objective: Any, device: Any, inputs: Any, executor: Executor
) -> list[Searched]:
    """Raises, before anything is measured, if the winners could not be used later."""
    if isinstance(what, xr.Dataset | Mapping):
        raise GpubenchError(
            "A replay or a dict of versions has no one workload to remember a winner for. Tune the "
            "workload itself, or make a table with ds.gb.dispatch()."
        )
    if isinstance(objective, list | tuple) and len(objective) > 1:
        raise GpubenchError("Two objectives have no single winner to remember. Give one.")
    request = read_request(
        what, params, device, inputs, recall=False, is_search=True, executor=executor
    )
    searched = [(entry, d, entry.workload.code_digest()) for d, entry in request.placements()]
    for entry, _, code in searched:
        workload = entry.workload
        if not (code or workload.declares_parameters):
            raise GpubenchError(
                f"{workload.name} refers to an object that cannot be looked into, so an edit would "
                "go unnoticed. Make that object inside its functions, or use ds.gb.dispatch()."
            )
        for name in (name for name in entry.space.values if name not in workload.problem_names):
            for value in (v for v in entry.space.values[name] if unsaved_names({name: v})):
                raise GpubenchError(
                    f"{name}={label(value)} is a Python object, which cannot be remembered. Tune "
                    "a name or a number that stands for it."
                )
    return searched


def remember_winners(results: xr.Dataset, searched: list[Searched]) -> None:
    """A failure is a warning, so that the search's results are not lost with it."""
    for entry, device, code in searched:
        try:
            own = select(results, {"app": entry.labels["app"], "device": device.name})
            if (own["status"] == Status.OK.value).any():
                remembered.remember(list(_tuned(own, entry, device, code)))
        except GpubenchError as error:
            warn_user(f"The winners of {entry.workload.name} were not remembered. {error}")


def _tuned(results: xr.Dataset, entry: Entry, device: Device, code: str) -> Iterator[Tuned]:
    workload, found = (
        entry.workload,
        read_measurements(results, objectives_of(results)[0]).measurements,
    )
    # A later run asks the workload itself, so only the Space's constraints need an expression.
    first_own = len(entry.space.constraints) - len(workload.constraints)
    asked_later = {LIMITS, *(each.label for each in entry.space.constraints[first_own:])}
    listed = set(found.listed(found.cases))
    for case in (case for case in found.cases if case.ratios):
        ranking = []
        for number in (number for number in case.ratios if number in listed):
            tuning = found.configurations[number]
            config = workload.resolve(case.parameters | tuning, device)[0]
            rules = [pair for pair in found.conditions(number, case) if pair[0] not in asked_later]
            source = remembered.source_of(workload, config, device, code)
            ranking.append(Choice(tuning, source, validity(rules)["valid_if"], case.loss(number)))
        yield Tuned(
            workload.name,
            device.name,
            remembered.problem_key(workload, case.parameters),
            ranking,
            [found.configurations[number] for number in sorted(case.failed)],
            "" if workload.declares_parameters else code,
        )
