"""Which devices there are, whether each works, and getting a runtime where none does."""

import dataclasses
import functools
import shutil
import textwrap
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from gpubench.backends import pocl
from gpubench.engine import standby
from gpubench.engine.bare_cpu import bare_cpu
from gpubench.engine.environment import driver_settings
from gpubench.engine.exclusion import alone_on
from gpubench.engine.models import ClusterDevice
from gpubench.engine.process import CompilerCrashed, Supervision, Worker
from gpubench.measure.phase import Phase
from gpubench.measure.seat import ANYWHERE, Seat
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.status import Killed, PointError, Status
from gpubench.model.system import require_posix
from gpubench.model.threads import cpu_label, usable_cores

# Starting a driver takes a second or two; far longer means that it hangs.
START_LIMITS = {Phase.START: 120.0}
# A worker killed this often at one task is being killed for it, most likely for its memory.
ATTEMPTS = 3
KILLED_OFTEN = (
    f"That happened {ATTEMPTS} times: it is being killed from outside, "
    "or the host is out of memory."
)
# A device that failed is tried again after this long: another program may have been holding it.
RETRY_SECONDS = 30.0
# Of a driver's complaint, which lists of devices show. Its start holds the cause.
QUOTED_CHARACTERS = 300

# What was wrong with each device that was tried ("" if nothing), and when.
_trials: dict[tuple[Device, Any], tuple[str, float]] = {}


class NoDevice(GpubenchError):
    """Nothing of the kind asked for can run kernels, and no runtime could be had for it."""


def find_devices() -> tuple[Device, ...]:
    """All that the drivers list, best first, whether or not they work."""
    return _devices_under(driver_settings(), len(usable_cores()), pocl.is_installed())


@functools.cache
def _devices_under(settings: Any, cores: int, has_pocl: bool) -> tuple[Device, ...]:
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
    supervision = Supervision()
    try:
        with alone_on(device, supervision.stop):
            standby.keep(open_worker(device, supervision), device)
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
        if isinstance(error, CompilerCrashed) and not fresh:
            with suppress(PointError):
                return open_worker(device, supervision, seat, fresh=True)
        cause = textwrap.shorten(str(error), QUOTED_CHARACTERS)
        message = f"{device.name} cannot run kernels: {_remedy(device)}. {cause}"
        raise type(error)(error.status, message) from error
    return worker


def _remedy(device: Device) -> str:
    if not device.driver.startswith("PoCL"):
        return "check that no other program holds it, and update its driver"
    if shutil.which("ld") is None and device.driver != f"PoCL {pocl.VERSION}":
        return "this PoCL needs the linker `ld`, so install binutils (`apt install binutils`)"
    return "this PoCL may be older than the CPU, so update or remove it"
