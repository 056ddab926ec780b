"""Finding OpenCL devices, and what their vendors get wrong or leave out."""

import ctypes
import os
import re
import sys
from collections import Counter
from typing import Any

import pyopencl as cl

from gpubench.backends.host import host_caches
from gpubench.backends.nvidia import card_address, ptx_features
from gpubench.model.device import Device
from gpubench.model.threads import POCL_VARIABLES, is_confined, usable_cores

POCL = "Portable Computing Language"
KIND_ORDER = ("gpu", "cpu", "simulator")
PCI_BUS_INFO = 0x410F
GET_DEVICE_INFO_SLOT = 3
GET_DEVICE_INFO = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p
)


def find() -> list[tuple[Device, Any]]:
    """Each device with its driver's handle: GPUs first, and newer drivers before older ones."""
    handles = sorted(_handles(), key=lambda h: (KIND_ORDER.index(_kind(h)), _newest_first(h)))
    found = []
    seen: Counter[str] = Counter()
    for number, handle in enumerate(handles):
        name = " ".join(handle.name.split())
        seen[name] += 1
        unique_name = name if seen[name] == 1 else f"{name} #{seen[name]}"
        found.append((_describe(handle, f"opencl:{number}", unique_name), handle))
    return found


def _seat_pocls_threads() -> None:
    """Left alone, Linux often wakes them all on one core, and a short kernel reads twice as slow.

    PoCL starts one for each of the machine's cores and pins thread i to core i, which is only
    right for a process that may use them all.
    """
    if is_confined():
        if os.environ.keys().isdisjoint(POCL_VARIABLES):
            os.environ.update(dict.fromkeys(POCL_VARIABLES, str(len(usable_cores()))))
    elif sys.platform == "linux":
        os.environ.setdefault("POCL_AFFINITY", "1")


def _handles() -> list[Any]:
    _seat_pocls_threads()
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # No driver at all is reported as an error.
        return []
    handles = []
    # One driver can be registered twice.
    for platform in {(p.name, p.version): p for p in platforms}.values():
        try:
            handles += [h for h in platform.get_devices() if h.available and h.compiler_available]
        except cl.Error:
            continue
    return handles


def _kind(handle: Any) -> str:
    if handle.platform.name == "Oclgrind":
        return "simulator"
    return "cpu" if handle.type & cl.device_type.CPU else "gpu"


def _newest_first(handle: Any) -> list[int]:
    return [-int(number) for number in re.findall(r"\d+", handle.driver_version)[:2]]


def _describe(handle: Any, identifier: str, name: str) -> Device:
    platform = "PoCL" if handle.platform.name == POCL else handle.platform.name
    return Device(
        id=identifier,
        name=name,
        kind=_kind(handle),
        backend="opencl",
        driver=f"{platform} {handle.driver_version}",
        physical=_physical(handle, name),
        compute_units=handle.max_compute_units,
        memory=handle.global_mem_size,
        max_allocation=handle.max_mem_alloc_size,
        local_memory=handle.local_mem_size,
        cache_size=handle.global_mem_cache_size,
        max_group_size=handle.max_work_group_size,
        max_group_shape=tuple(handle.max_work_item_sizes),
        features=_features(handle),
        caches=host_caches() if _kind(handle) == "cpu" else (),
    )


def _is_nvidia(handle: Any) -> bool:
    return "cl_nv_device_attribute_query" in handle.extensions


def _physical(handle: Any, name: str) -> str:
    if _kind(handle) != "gpu":
        return "cpu"
    if not _is_nvidia(handle):
        return re.sub(r"\W+", "-", name)
    if address := _pci_address(handle):
        return card_address(*address)
    try:
        domain = handle.pci_domain_id_nv
    except cl.Error:  # https://github.com/Oblomov/clinfo/issues/73
        domain = 0
    return card_address(domain, handle.pci_bus_id_nv, handle.pci_slot_id_nv)


def _pci_address(handle: Any) -> tuple[int, int, int] | None:
    """pyopencl cannot ask for it, so this calls the driver through the device's dispatch table."""
    if "cl_khr_pci_bus_info" not in handle.extensions:
        return None
    table = ctypes.cast(handle.int_ptr, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    ask = GET_DEVICE_INFO(table[GET_DEVICE_INFO_SLOT])
    address = (ctypes.c_uint32 * 4)()  # domain, bus, device and function
    failed = ask(handle.int_ptr, PCI_BUS_INFO, ctypes.sizeof(address), address, None)
    return None if failed else (address[0], address[1], address[2])


def _features(handle: Any) -> frozenset[str]:
    features = {"fp64"} if "cl_khr_fp64" in handle.extensions else set()
    if _is_nvidia(handle):
        capability = (handle.compute_capability_major_nv, handle.compute_capability_minor_nv)
        features |= ptx_features(capability)
    return frozenset(features)
