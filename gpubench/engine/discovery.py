"""Which devices there are, which one a user means, and why one does not work."""

import dataclasses
import functools
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from gpubench.engine import standby
from gpubench.engine.bare_cpu import bare_cpu
from gpubench.engine.environment import driver_settings
from gpubench.engine.models import ClusterDevice, model_of
from gpubench.engine.process import Supervision, Worker
from gpubench.measure.phase import Phase
from gpubench.measure.seat import ANYWHERE, Seat
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.hosted import HOST
from gpubench.model.status import Killed, PointError, Status
from gpubench.model.threads import cpu_label, usable_cores
from gpubench.model.workload import Workload

# Starting a driver takes a second or two; far longer means that it hangs.
START_LIMITS = {Phase.START: 120.0}
# A worker killed this often at one task is being killed for it, most likely for its memory.
ATTEMPTS = 3
KILLED_OFTEN = (
    f"That happened {ATTEMPTS} times: it is being killed from outside, "
    "or the host is out of memory."
)
CUDA_NEEDS = "CUDA needs an NVIDIA card, its driver, and `pip install 'gpubench-lab[cuda]'`."
INSTALL_POCL = (
    "install a current PoCL (`apt install pocl-opencl-icd`, or `conda install -c conda-forge "
    "pocl`) or your GPU vendor's OpenCL driver"
)


def find_devices() -> tuple[Device, ...]:
    return _devices_under(driver_settings(), len(usable_cores()))


@functools.cache
def _devices_under(settings: Any, cores: int) -> tuple[Device, ...]:
    """Asked of a worker, because even listing devices starts the drivers."""
    for attempts_left in reversed(range(ATTEMPTS)):
        worker = Worker()
        try:
            found = worker.call(Supervision(), "devices", limits=START_LIMITS)
            break
        except Killed as error:
            if not attempts_left:
                raise GpubenchError(f"Cannot list the devices. {error} {KILLED_OFTEN}") from error
        except PointError as error:
            raise GpubenchError(
                f"A driver failed while listing its devices. {error} Remove or update that driver."
            ) from error
    standby.keep(worker, None)
    return tuple(
        dataclasses.replace(device, name=cpu_label(device.name)) if device.kind == "cpu" else device
        for device in found
        if device.kind != "simulator"
    )


def no_device_advice() -> str:
    has_wheel = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if has_wheel:
        return f"No device was found: `pip install pocl-binary-distribution`, or {INSTALL_POCL}."
    return (
        "No device was found, and the embedded PoCL has no wheel for "
        f"{sys.platform} on {platform.machine()}: {INSTALL_POCL}."
    )


def select(
    wanted: Any, workload: Workload | None = None, among: Sequence[ClusterDevice] | None = None
) -> Device:
    """The device for a Device, an id, part of a name, a kind, a back end or "auto".

    Where that leaves a choice, it is the first that suits the workload. `among` holds a
    cluster's devices, in place of this machine's.
    """
    if isinstance(wanted, Device):
        wanted = wanted if among is None else _of_its_model(wanted, among)
        return workload.seen_on(wanted) if workload else wanted
    if not isinstance(wanted, str) or not wanted:
        raise GpubenchError(f"device={wanted!r} names no device. See gb.devices().")
    if wanted == HOST and (workload is None or workload.hosted):
        cpu = _matching("cpu", among or with_the_host())[0]
        return select(dataclasses.replace(cpu, id=HOST, backend=HOST), workload)
    devices: Sequence[Device]
    if workload and workload.hosted:
        devices = among or with_the_host()
    else:
        devices = find_devices() if among is None else [d for d in among if d.backend != HOST]
    matches = _matching(wanted, devices)
    if workload is None:
        return matches[0]
    if workload.hosted and wanted.casefold() not in (matches[0].id, matches[0].backend):
        matches = [cuda_twin(device, devices) or device for device in matches]
    return workload.seen_on(next(filter(workload.suits, matches), matches[0]))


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
    if not devices:
        raise GpubenchError(no_device_advice())
    exact = [d for d in devices if text in ("auto", d.kind, d.backend, d.id, d.name.casefold())]
    named = [d for d in devices if text in d.name.casefold() and text not in ("cpu", "gpu", "cuda")]
    matches = exact or named
    listing = "; ".join(f"{d.id} ({d.kind}, {d.name})" for d in matches or devices)
    if not matches:
        hint = f" {CUDA_NEEDS}" * text.startswith("cuda")
        raise GpubenchError(f"No device matches {wanted!r}. Choose from: {listing}.{hint}")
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


def with_the_host() -> tuple[Device, ...]:
    """Functions and programs run on the CPU whether or not any driver does."""
    try:
        devices = find_devices()
    except GpubenchError:
        devices = ()
    return devices if any(d.kind == "cpu" for d in devices) else (*devices, bare_cpu())


def cuda_twin(device: Device, among: Sequence[Device] = ()) -> Device | None:
    others = (among or find_devices()) if device.kind == "gpu" else ()
    return next((d for d in others if (d.physical, d.backend) == (device.physical, "cuda")), None)


def visible_card(device: Device) -> str | None:
    """The CUDA_VISIBLE_DEVICES that leaves this card alone; None if it is the only one anyway."""
    if twin := cuda_twin(device):
        number = int(twin.id.partition(":")[2])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible.split(",")[number].strip() if visible else str(number)
    if len({each.physical for each in find_devices() if each.kind == "gpu"}) > 1:
        raise PointError(
            Status.INVALID,
            f"There are several GPUs, and only CUDA can keep a function or a program on "
            f"{device.name}. Install the extra `cuda`, or hide the others from their driver.",
        )
    return None


def open_worker(
    device: Device, supervision: Supervision, seat: Seat = ANYWHERE, *, fresh: bool = False
) -> Worker:
    """A worker with `device` open. Opening builds and runs a kernel, so it proves the driver."""
    if seat != ANYWHERE:
        worker = Worker(seat)
    elif not fresh and (parked := standby.take(device)):
        return parked
    else:
        worker = standby.take(None) or Worker()
    try:
        worker.call(supervision, "open", device, seat, limits=START_LIMITS)
    except PointError as error:
        worker.close()
        if seat.tenant or error.status is Status.INVALID:
            raise
        message = f"{device.name} cannot run kernels: {_remedy(device)}. {error}"
        raise type(error)(error.status, message) from error
    return worker


def _remedy(device: Device) -> str:
    if not device.driver.startswith("PoCL"):
        return "check that no other program holds it, and update its driver"
    if shutil.which("ld") is None:
        return "PoCL needs the linker `ld`, so install binutils (`apt install binutils`)"
    return f"this PoCL's LLVM may be older than the CPU, so {INSTALL_POCL}"
