"""All back ends together. Their drivers are imported only when asked for."""

from gpubench.backends.runtime import Runtime
from gpubench.model.device import Device
from gpubench.model.status import PointError, Status


def list_devices() -> list[Device]:
    from gpubench.backends import opencl_devices

    return [device for device, _ in opencl_devices.find()]


def open_device(wanted: Device, *, timed: bool = True) -> Runtime:
    """Without `timed`, nothing is launched but what is asked for, and times are not to be used."""
    from gpubench.backends import opencl, opencl_devices

    for device, handle in opencl_devices.find():
        if (device.name, device.driver) == (wanted.name, wanted.driver):
            return opencl.OpenCL(device, handle)
    raise PointError(Status.LAUNCH_FAILED, f"{wanted.name} ({wanted.driver}) is not there.")
