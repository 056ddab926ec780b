"""Which devices there are, which one a user means, and why one does not work."""

import functools
import platform
import shutil
import sys
from typing import Any

from gpubench.engine import standby
from gpubench.engine.environment import driver_settings
from gpubench.engine.process import Supervision, Worker
from gpubench.measure.phase import Phase
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.status import PointError

# Starting a driver takes a second or two; far longer means that it hangs.
START_LIMITS = {Phase.START: 120.0}
INSTALL_POCL = (
    "install a current PoCL (`apt install pocl-opencl-icd`, or `conda install -c conda-forge "
    "pocl`) or your GPU vendor's OpenCL driver"
)


def find_devices() -> tuple[Device, ...]:
    return _devices_under(driver_settings())


@functools.cache
def _devices_under(settings: Any) -> tuple[Device, ...]:
    """Asked of a worker, because even listing devices starts the drivers."""
    worker = Worker()
    try:
        found = worker.call(Supervision(), "devices", limits=START_LIMITS)
    except PointError as error:
        raise GpubenchError(
            f"A driver failed while listing its devices. {error} Remove or update that driver."
        ) from error
    standby.keep(worker, None)
    return tuple(device for device in found if device.kind != "simulator")


def no_device_advice() -> str:
    has_wheel = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if has_wheel:
        return f"No device was found: `pip install pocl-binary-distribution`, or {INSTALL_POCL}."
    return (
        "No device was found, and the embedded PoCL has no wheel for "
        f"{sys.platform} on {platform.machine()}: {INSTALL_POCL}."
    )


def select(wanted: Any) -> Device:
    """The device for a Device, an id, part of a name, a kind, a back end or "auto"."""
    if isinstance(wanted, Device):
        return wanted
    if not isinstance(wanted, str) or not wanted:
        raise GpubenchError(f"device={wanted!r} names no device. See gb.devices().")
    devices, text = find_devices(), wanted.casefold()
    if not devices:
        raise GpubenchError(no_device_advice())
    exact = [d for d in devices if text in ("auto", d.kind, d.backend, d.id, d.name.casefold())]
    matches = exact or [d for d in devices if text in d.name.casefold()]
    if text in ("cpu", "gpu", "cuda") and not exact:
        matches = []
    listing = "; ".join(f"{d.id} ({d.kind}, {d.name})" for d in matches or devices)
    if not matches:
        raise GpubenchError(f"No device matches {wanted!r}. Choose from: {listing}.")
    if not exact and len({device.physical for device in matches}) > 1:
        raise GpubenchError(f"{wanted!r} matches several devices: {listing}. Give an id.")
    return matches[0]


def open_worker(device: Device, supervision: Supervision, *, fresh: bool = False) -> Worker:
    """A worker with `device` open. Opening builds and runs a kernel, so it proves the driver."""
    if not fresh and (worker := standby.take(device)):
        return worker
    worker = standby.take(None) or Worker()
    try:
        worker.call(supervision, "open", device, limits=START_LIMITS)
    except PointError as error:
        worker.close()
        message = f"{device.name} cannot run kernels: {_remedy(device)}. {error}"
        raise type(error)(error.status, message) from error
    return worker


def _remedy(device: Device) -> str:
    if not device.driver.startswith("PoCL"):
        return "check that no other program holds it, and update its driver"
    if shutil.which("ld") is None:
        return "PoCL needs the linker `ld`, so install binutils (`apt install binutils`)"
    return f"this PoCL's LLVM may be older than the CPU, so {INSTALL_POCL}"
