"""Which device a request means."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Any

from gpubench.engine import discovery
from gpubench.engine.bare_cpu import bare_cpu
from gpubench.engine.discovery import NoDevice
from gpubench.engine.models import ClusterDevice, model_of
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError, GpubenchWarning
from gpubench.model.hosted import HOST
from gpubench.model.status import PointError, Status
from gpubench.model.workload import Workload

CUDA_NEEDS = "CUDA needs an NVIDIA card, its driver, and `pip install 'gpubench-lab[cuda]'`."
# The requests that the downloaded runtime can meet.
MAY_BE_A_CPU = ("auto", "cpu", "opencl")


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
    if wanted == HOST and (workload is None or workload.hosted):
        cpu = _matching("cpu", among or discovery.with_the_host())[0]
        return select(dataclasses.replace(cpu, id=HOST, backend=HOST), workload)
    if workload and workload.hosted:
        devices = among or discovery.with_the_host()
        matches = _matching(wanted, devices)
        if wanted.casefold() not in (matches[0].id, matches[0].backend):
            matches = [cuda_twin(device, devices) or device for device in matches]
        return workload.seen_on(_suited(matches, workload)[0])
    if among is None:
        return _for_kernels(wanted, workload)
    return _suited(_matching(wanted, [d for d in among if d.backend != HOST]), workload)[0]


def _suited(matches: Sequence[Device], workload: Workload | None) -> Sequence[Device]:
    """All of them if none suits, so that the points say what is wrong."""
    return [each for each in matches if workload is None or workload.suits(each)] or matches


def _for_kernels(wanted: str, workload: Workload | None) -> Device:
    """One of this machine's. Devices are tried only until one works."""
    text = wanted.casefold()
    if text not in MAY_BE_A_CPU:
        if not text.startswith(("gpu", "cuda")) and not discovery.find_devices():
            discovery.working_or_downloaded(lambda device: True)  # the name may be that runtime's
        return _working_or_first(_suited(_matching(wanted, discovery.find_devices()), workload))

    def is_wanted(device: Device) -> bool:
        is_asked_for = text in ("auto", device.kind, device.backend)
        return is_asked_for and (device.kind == "cpu" or not (workload and workload.scales))

    needs_cuda = workload and not workload.suits(dataclasses.replace(bare_cpu(), backend="opencl"))
    if needs_cuda and (
        cards := [d for d in discovery.find_devices() if is_wanted(d) and d.backend == "cuda"]
    ):
        return _working_or_first(cards)
    chosen = discovery.working_or_downloaded(is_wanted)
    best = next(filter(is_wanted, discovery.find_devices()))
    if best.physical != chosen.physical:
        message = f"{chosen.name} is used instead of {best.name}. {discovery.device_problem(best)}"
        warnings.warn(message, GpubenchWarning, stacklevel=2)
    return chosen


def _working_or_first(devices: Sequence[Device]) -> Device:
    """With no choice, nothing is tried: the run does that, and gives its points the reason."""
    working = (device for device in devices if not discovery.device_problem(device))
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
    listed = discovery.find_devices()
    if any(wanted.casefold() in (each.id, each.name.casefold()) for each in listed):
        return []
    model = model_of(next(each for each in listed if each.name == device.name))
    return [d for d in listed if model_of(d) == model and d.physical != device.physical]


def _matching(wanted: str, devices: Sequence[Device]) -> list[Device]:
    text = wanted.casefold()
    exact = [d for d in devices if text in ("auto", d.kind, d.backend, d.id, d.name.casefold())]
    named = [d for d in devices if text in d.name.casefold() and text not in ("cpu", "gpu", "cuda")]
    matches = exact or named
    listing = "; ".join(f"{d.id} ({d.kind}, {d.name})" for d in matches or devices)
    if not matches:
        hint = f" {CUDA_NEEDS}" * text.startswith("cuda")
        choices = f"Choose from: {listing}." if devices else "Install its driver, or use 'cpu'."
        raise GpubenchError(f"No device matches {wanted!r}. {choices}{hint}")
    cards = {device.physical for device in matches}
    if not exact and len(cards) > 1 and not _are_identical(matches):
        raise GpubenchError(f"{wanted!r} matches several devices: {listing}. Give an id.")
    # A card's whole name under one back end is part of its name under the other.
    return [*matches, *(d for d in named if d.physical == matches[0].physical)]


def _are_identical(devices: Sequence[Device]) -> bool:
    """Whether they are cards of one model, under one back end or two."""
    models = {d.model if isinstance(d, ClusterDevice) else model_of(d) for d in devices}
    names = {model.name.removesuffix(" (CUDA)") for model in models}
    return len(names) == 1 and len(models) == len({model.backend for model in models})


def cuda_twin(device: Device, among: Sequence[Device] = ()) -> Device | None:
    others = (among or discovery.find_devices()) if device.kind == "gpu" else ()
    return next((d for d in others if (d.physical, d.backend) == (device.physical, "cuda")), None)


def visible_card(device: Device) -> str | None:
    """The CUDA_VISIBLE_DEVICES that leaves this card alone; None if it is the only one anyway."""
    if twin := cuda_twin(device):
        number = int(twin.id.partition(":")[2])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible.split(",")[number].strip() if visible else str(number)
    if len({each.physical for each in discovery.find_devices() if each.kind == "gpu"}) > 1:
        raise PointError(
            Status.INVALID,
            f"There are several GPUs, and only CUDA can keep a function or a program on "
            f"{device.name}. Install the extra `cuda`, or hide the others from their driver.",
        )
    return None
