"""Finding CUDA devices."""

import ctypes
from collections import Counter
from typing import Any

from gpubench.backends.nvidia import card_address, ptx_features
from gpubench.model.device import Device


def find() -> list[tuple[Device, Any]]:
    """Each device with cuda.core's handle; none without a driver or the extra `cuda`."""
    try:
        ctypes.CDLL("libcuda.so.1")  # much quicker to miss than the import
        from cuda.bindings import driver
        from cuda.core import Device as Handle
    except (OSError, ImportError):
        return []
    if driver.cuInit(0)[0]:
        return []
    major, minor = divmod(driver.cuDriverGetVersion()[1] // 10, 100)
    found = []
    seen: Counter[str] = Counter()
    for number in range(driver.cuDeviceGetCount()[1]):
        handle = Handle(number)
        seen[handle.name] += 1
        name = handle.name if seen[handle.name] == 1 else f"{handle.name} #{seen[handle.name]}"
        memory = driver.cuDeviceTotalMem(number)[1]
        versions = f"CUDA {major}.{minor}, {_compiler()}"
        found.append((_describe(handle, number, name, versions, memory), handle))
    return found


def _compiler() -> str:
    from cuda.bindings import nvrtc

    try:
        return "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])
    except RuntimeError:
        return "no NVRTC"


def _describe(handle: Any, number: int, name: str, versions: str, memory: int) -> Device:
    limits = handle.properties
    return Device(
        id=f"cuda:{number}",
        name=f"{name} (CUDA)",
        kind="gpu",
        backend="cuda",
        driver=versions,
        physical=card_address(limits.pci_domain_id, limits.pci_bus_id, limits.pci_device_id),
        compute_units=limits.multiprocessor_count,
        memory=memory,
        max_allocation=memory,
        local_memory=limits.max_shared_memory_per_block,
        dynamic_local_memory=limits.max_shared_memory_per_block_optin,
        cache_size=limits.l2_cache_size,
        max_group_size=limits.max_threads_per_block,
        max_group_shape=(limits.max_block_dim_x, limits.max_block_dim_y, limits.max_block_dim_z),
        features=frozenset(
            {"fp64", "streams", "graphs", *ptx_features(tuple(handle.compute_capability))}
        ),
        caches=(("L2", limits.l2_cache_size),),
    )
