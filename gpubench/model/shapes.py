"""Global and local sizes."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError


def as_shape(size: Any) -> tuple[int, ...] | None:
    """A global or local size as a tuple of positive ints."""
    if size is None:
        return None
    shape = tuple(size) if isinstance(size, list | tuple | np.ndarray) else (size,)
    if not 1 <= len(shape) <= 3 or not all(isinstance(n, Integral) and int(n) > 0 for n in shape):
        raise GpubenchError(
            f"The size {size!r} cannot be launched: give one to three whole numbers above 0."
        )
    return tuple(map(int, shape))


def group_objection(shape: tuple[int, ...] | None, device: Device) -> str | None:
    """Why the device cannot run work-groups of this shape, if so."""
    if shape is None:
        return None
    if (items := math.prod(shape)) > device.max_group_size:
        return (
            f"A work-group of {items} work-items is over the device's limit of "
            f"{device.max_group_size}."
        )
    if any(side > most for side, most in zip(shape, device.max_group_shape, strict=False)):
        return f"A work-group of {shape} is over the device's limit of {device.max_group_shape}."
    return None
