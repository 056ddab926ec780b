"""Which devices there are, which of them work, and which one a request means.

Where none works, the default runtime is downloaded. No driver is loaded in this process.
"""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from gpubench.backends.base import Backend, all_backends, backend_named
from gpubench.backends.host import bare_cpu
from gpubench.backends.opencl import pocl
from gpubench.core.cores import cpu_label
from gpubench.core.device import HOST, Device
from gpubench.core.errors import (
    GpubenchError,
    Killed,
    PointError,
    Status,
    warn_user,
)
from gpubench.core.system import require_posix
from gpubench.engine import pool
from gpubench.engine.environment import driver_settings
from gpubench.engine.locks import alone_on
from gpubench.engine.models import ClusterDevice, model_of
from gpubench.engine.pool import ATTEMPTS, KILLED_OFTEN, Worker
from gpubench.workloads.base import Workload

# A device that failed is tried again after this long: another program may have been holding it.
RETRY_SECONDS = 30.0
# The requests that the downloaded runtime can meet.
MAY_BE_A_CPU = ("auto", "cpu", pocl.BACKEND_NAME)

# What was wrong with each device that was tried ("" if nothing), and when.
_trials: dict[tuple[Device, Any], tuple[str, float]] = {}


class NoDevice(GpubenchError):
    """Nothing of the kind asked for can run kernels, and no runtime could be had for it."""


def find_devices() -> tuple[Device, ...]:
    """All that the drivers list, best first, whether or not they work."""
    names = tuple(backend.name for backend in all_backends())
    return _devices_under(names, driver_settings(), cpu_label(""), pocl.is_installed())


@functools.cache
def _devices_under(*cache_key: Any) -> tuple[Device, ...]:
    """Asked of a worker, because even listing devices starts the drivers."""
    for attempts_left in reversed(range(ATTEMPTS)):
        worker = Worker()
        try:
            found = worker.call("devices", deadlines=pool.START_DEADLINE)
            break
        except Killed as error:
            if not attempts_left:
                raise GpubenchError(f"Cannot list the devices. {error} {KILLED_OFTEN}") from error
        except PointError as error:
            raise GpubenchError(
                f"A driver failed while listing its devices. {error} Remove or update that driver."
            ) from error
    pool.keep(worker, None)
    return tuple(
        dataclasses.replace(device, name=cpu_label(device.name)) if device.kind == "cpu" else device
        for device in found
        if device.kind != "simulator"
    )


def device_problem(device: Device) -> str:
    """Why the device cannot build and run a kernel, with the next step; "" if it can."""
    if isinstance(device, ClusterDevice):
        problems = device.ask(device_problem)  # a run leaves out the hosts on which it fails
        return problems[0] if problems and all(problems) else ""
    key = (device, driver_settings())
    problem, tried_at = _trials.get(key, (None, 0.0))
    if problem is None or (problem and time.monotonic() - tried_at > RETRY_SECONDS):
        problem = device.problem or _tried(device)
        _trials[key] = problem, time.monotonic()
    return problem


def _tried(device: Device) -> str:
    """The worker is kept, for the run that usually follows."""
    try:
        with alone_on(device, pool.NEVER):
            pool.keep(pool.open_worker(device), pool.key_for(device))
    except Killed:  # that says nothing of the device
        pass
    except PointError as error:
        return str(error)
    return ""


def has_failed(device: Device) -> bool:
    """As far as is known, without trying it."""
    return bool(_trials.get((device, driver_settings()), (device.problem,))[0])


def marked(devices: Sequence[Device]) -> list[Device]:
    """Each with its `problem`, for which it is tried. Those that work come first."""
    tried = (dataclasses.replace(each, problem=device_problem(each)) for each in devices)
    return sorted(tried, key=lambda device: bool(device.problem))


def to_show(devices: Sequence[Device]) -> list[Device]:
    """Like `marked`, but a failure is left out where another runtime works on that hardware."""
    tried = marked(devices)
    working = {device.physical for device in tried if not device.problem}
    return [device for device in tried if not (device.problem and device.physical in working)]


def provide_a_device() -> str:
    """Download the default runtime if no device works. Returns why none does even so, or ""."""
    try:
        working_or_downloaded(lambda device: True)
    except NoDevice as error:
        return str(error)
    return ""


def working_or_downloaded(is_wanted: Callable[[Device], bool]) -> Device:
    """The best wanted device that works. For want of one, the default runtime gives a CPU."""

    def first_working() -> Device | None:
        return next((d for d in find_devices() if is_wanted(d) and not device_problem(d)), None)

    if device := first_working():
        return device
    try:
        pocl.install()
    except GpubenchError as error:
        advice = str(error)
    else:
        if device := first_working():
            return device
        advice = (
            f"The PoCL in {pocl.folder()} gives no working device: unset any POCL_ variables, "
            f"delete that folder to download it again, or {pocl.SYSTEM_POCL}."
        )
    problems = (f"\n{device_problem(d)}" for d in find_devices() if is_wanted(d))
    raise NoDevice(advice + "".join(problems))


def with_the_host() -> tuple[Device, ...]:
    """Functions and programs run on the CPU whether or not any driver does."""
    require_posix()
    try:
        devices = tuple(sorted(find_devices(), key=lambda d: d.kind == "cpu" and has_failed(d)))
    except GpubenchError:
        devices = ()
    return devices if any(d.kind == "cpu" for d in devices) else (*devices, bare_cpu())


def select(
    wanted: Any, workload: Workload | None = None, among: Sequence[ClusterDevice] | None = None
) -> Device:
    """The device for a Device, an id, part of a name, a kind, a back end or "auto".

    Where that leaves a choice, it is the first that suits the workload and works. `among` holds a
    cluster's devices, in place of this machine's.
    """
    if isinstance(wanted, Device):
        wanted = wanted if among is None else _of_its_model(wanted, among)
        return workload.seen_on(wanted) if workload else wanted
    if not isinstance(wanted, str) or not wanted:
        raise GpubenchError(f"device={wanted!r} names no device. See gb.devices().")
    if wanted == HOST and not (workload and workload.needs_driver):
        cpu = _matching("cpu", among or with_the_host())[0]
        return select(dataclasses.replace(cpu, id=HOST, backend=HOST), workload)
    if workload and not workload.needs_driver:
        devices = among or with_the_host()
        matches = _matching(wanted, devices)
        if wanted.casefold() not in (matches[0].id, matches[0].backend):
            matches = [_isolating(device, devices) or device for device in matches]
        return workload.seen_on(_suited(matches, workload)[0])
    if among is None:
        chosen = _for_kernels(wanted, workload)
    else:
        chosen = _suited(_matching(wanted, [d for d in among if d.backend != HOST]), workload)[0]
    if workload and wanted.casefold() in ("auto", "gpu"):
        return _native(chosen, workload, among or ()) or chosen
    return chosen


def _native(device: Device, workload: Workload, among: Sequence[Device]) -> Device | None:
    """The same card under its vendor's own API, if that works and the workload prefers it."""
    native = (d for d in same_card(device, among) if backend_named(d.backend).is_native)
    return next((d for d in native if workload.prefers_native(d) and not device_problem(d)), None)


def _suited(matches: Sequence[Device], workload: Workload | None) -> Sequence[Device]:
    """All of them if none suits, so that the points say what is wrong."""
    return [each for each in matches if workload is None or workload.suits(each)] or matches


def _for_kernels(wanted: str, workload: Workload | None) -> Device:
    """One of this machine's. Devices are tried only until one works."""
    text = wanted.casefold()
    if text not in MAY_BE_A_CPU:
        backend = _backend_asked_for(text)
        may_be_pocl = not text.startswith("gpu") and backend.name in ("", pocl.BACKEND_NAME)
        if may_be_pocl and not find_devices():
            working_or_downloaded(lambda device: True)  # the name may be that runtime's
        return _working_or_first(_suited(_matching(wanted, find_devices()), workload))

    def is_wanted(device: Device) -> bool:
        is_asked_for = text in ("auto", device.kind, device.backend)
        return is_asked_for and (device.kind == "cpu" or not (workload and workload.scales))

    default = dataclasses.replace(bare_cpu(), backend=pocl.BACKEND_NAME)
    if workload and not workload.suits(default):  # so a download would not help
        suited = [d for d in find_devices() if is_wanted(d) and workload.suits(d)]
        if suited:
            return _working_or_first(suited)
    chosen = working_or_downloaded(is_wanted)
    best = next(filter(is_wanted, find_devices()))
    if best.physical != chosen.physical:
        message = f"{chosen.name} is used instead of {best.name}. {device_problem(best)}"
        warn_user(message)
    return chosen


def _working_or_first(devices: Sequence[Device]) -> Device:
    """With no choice, nothing is tried: the run does that, and gives its points the reason."""
    working = (device for device in devices if not device_problem(device))
    chosen = next(working, devices[0]) if len(devices) > 1 else devices[0]
    if chosen.problem:
        raise NoDevice(chosen.problem)
    return chosen


def _of_its_model(wanted: Device, among: Sequence[ClusterDevice]) -> Device:
    for device in among:
        is_listed = isinstance(wanted, ClusterDevice) and wanted.model == device.model
        is_local = not isinstance(wanted, ClusterDevice)
        if is_listed or (is_local and model_of(wanted) == device.model):
            return device
    raise GpubenchError(
        f"The cluster has no {wanted.name} ({wanted.driver}). See gb.devices(executor=client)."
    )


def identical_cards(wanted: Any, device: Device) -> list[Device]:
    """The others of the model that `wanted` led to, unless it names one card outright."""
    if device.kind != "gpu" or not isinstance(wanted, str):
        return []
    listed = find_devices()
    if any(wanted.casefold() in (each.id, each.name.casefold()) for each in listed):
        return []
    model = model_of(next(each for each in listed if each.name == device.name))
    return [d for d in listed if model_of(d) == model and d.physical != device.physical]


def _matching(wanted: str, devices: Sequence[Device]) -> list[Device]:
    text = wanted.casefold()
    exact = [d for d in devices if text in ("auto", d.kind, d.backend, d.id, d.name.casefold())]
    backend = _backend_asked_for(text)
    is_keyword = text in ("cpu", "gpu", backend.name)
    named = [d for d in devices if text in d.name.casefold() and not is_keyword]
    matches = exact or named
    listing = "; ".join(f"{d.id} ({d.kind}, {d.name})" for d in matches or devices)
    if not matches:
        choices = f"Choose from: {listing}." if devices else "Install its driver, or use 'cpu'."
        raise GpubenchError(f"No device matches {wanted!r}. {choices} {backend.needs}".rstrip())
    cards = {device.physical for device in matches}
    if not exact and len(cards) > 1 and not _are_identical(matches):
        raise GpubenchError(f"{wanted!r} matches several devices: {listing}. Give an id.")
    # A card's whole name under one back end is part of its name under the other.
    return [*matches, *(d for d in named if d.physical == matches[0].physical)]


def _backend_asked_for(text: str) -> Backend:
    """The one that a request such as "cuda" or "cuda:1" names, or else one with no name."""
    return next((each for each in all_backends() if text.startswith(each.name)), Backend())


def _are_identical(devices: Sequence[Device]) -> bool:
    """Whether they are cards of one model, under one back end or two."""
    models = {d.model if isinstance(d, ClusterDevice) else model_of(d) for d in devices}
    names = {model.name.removesuffix(f" ({model.backend.upper()})") for model in models}
    return len(names) == 1 and len(models) == len({model.backend for model in models})


def same_card(device: Device, among: Sequence[Device] = ()) -> list[Device]:
    """A GPU under each back end that shows it, best first. Nothing for other kinds of device."""
    others = (among or find_devices()) if device.kind == "gpu" else ()
    return [other for other in others if other.physical == device.physical]


def _isolating(device: Device, among: Sequence[Device] = ()) -> Device | None:
    """The same card under a back end that can hide the other cards from a process."""
    found = (d for d in same_card(device, among) if backend_named(d.backend).visible_devices)
    return next(found, None)


def showing_only(device: Device) -> dict[str, str]:
    """The variables that hide from a process every card but this device. A CPU hides them all."""
    variables = {each.visible_devices: "" for each in all_backends() if each.visible_devices}
    if device.kind != "gpu":
        return variables
    if _isolating(device) is None:
        if len({each.physical for each in find_devices() if each.kind == "gpu"}) > 1:
            raise PointError(
                Status.INVALID,
                f"There are several GPUs, and only CUDA can keep a function or a program on "
                f"{device.name}. Install the extra `cuda`, or hide the others from their driver.",
            )
        return {}
    for card in reversed(same_card(device)):  # of a card's parts, the first is the one shown
        if name := backend_named(card.backend).visible_devices:
            number, visible = int(card.id.partition(":")[2]), os.environ.get(name)
            variables[name] = visible.split(",")[number].strip() if visible else str(number)
    return variables
