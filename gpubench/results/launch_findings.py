"""Findings from a solve's launches: their resources, their sizes, their number, and transfers."""

import math
from collections.abc import Iterator

from gpubench.core.units import digits, readable
from gpubench.results import occupancy
from gpubench.results.evidence import ESTIMATED, Evidence, Finding, gain_from
from gpubench.results.points import counted

# Launches or transfers are named once they take this share of the time.
LARGE_SHARE = 0.3
# About half of a multiprocessor's warps are enough to hide the latency of most kernels.
LOW_OCCUPANCY, ENOUGH_OCCUPANCY = 0.4, 0.5
# A GPU's compute unit works on about this many work-items in one cycle.
GPU_LANES = 128
# A launch is too small if it can fill no more than this share of the device.
LOW_FILL = 0.75
# NVIDIA's sine and cosine keep this many bytes of stack, for arguments that are rarely met.
UNUSED_STACK = 40
MOST_REGISTERS = 255
LEAST_GAIN = 1.1
# How CUPTI's names for copies begin. Those within a card are work, and no transfers.
COPIES = ("memcpy HtoD", "memcpy DtoH")


def within_time(point: Evidence) -> Iterator[Finding]:
    """The causes that make `time` longer."""
    yield from _launch_cost(point)
    yield from _copies(point)
    for kernel in point.by_kernel("kernel_time"):
        for find in (_too_small, _occupancy, _spill):
            if (finding := find(point, kernel)) and not finding.gain < LEAST_GAIN:
                yield finding


def beside_time(point: Evidence) -> Iterator[Finding]:
    """The causes that make a solve longer, but that `time` does not count."""
    yield from _transfers(point)
    yield from _waits_for_launches(point)


def _gain(point: Evidence, kernel: str, factor: float) -> float:
    """A solve's, if one of its kernels gets so many times faster."""
    return gain_from(point.share_of_time(kernel) * (1 - 1 / factor))


def _floor(point: Evidence) -> float:
    """What the timer would read if each launch did nothing."""
    return point.number("timer_floor") * max(1, point.launches)


def _floor_share(point: Evidence) -> float:
    share = _floor(point) / point.number("time")
    return 0.0 if math.isnan(share) else min(share, 1.0)


def _launch_cost(point: Evidence) -> Iterator[Finding]:
    """It goes by the device's own reading for empty kernels, which our Python is no part of."""
    share, launches = _floor_share(point), point.launches
    if share < LARGE_SHARE:
        return
    floor, time = readable(_floor(point), "s"), readable(point.number("time"), "s")
    if launches > 1:
        evidence = f"Its {launches:,} launches take {time}, and as many empty ones take {floor}."
        advice = "Launch less often: fuse kernels, or move the loop into the kernel."
        gain = gain_from(share * (1 - 1 / launches))
        yield Finding("launch_bound", point.only_kernel, None, evidence, advice, gain)
        return
    kind, what = ("launch_bound", "launch") if launches else ("too_small", "call")
    evidence = f"It takes {time}, and a {what} that does nothing takes {floor}."
    advice = f"Give one {what} more work: a larger problem, or several problems at once."
    yield Finding(kind, point.only_kernel, None, evidence, advice)


def _waits_for_launches(point: Evidence) -> Iterator[Finding]:
    """Only for a function on a GPU. A kernel's gaps are those of gpubench's own launch loop."""
    time, span, launches = point.number("time"), point.number("span_time"), point.launches
    is_own_loop = math.isnan(point.number("upload_time"))
    if point.is_gpu and is_own_loop and launches > 1 and 1 - time / span >= LARGE_SHARE:
        evidence = (
            f"From the first of its {launches:,} launches to the last takes {readable(span, 's')}, "
            f"and the card works for only {readable(time, 's')} of that. The rest it waits for "
            "the host, which `time` does not count."
        )
        advice = "Launch less often: fuse operations, or record them in a CUDA graph."
        yield Finding("launch_bound", "", None, evidence, advice, span / time)


def _copies(point: Evidence) -> Iterator[Finding]:
    copies = (t for name, t in point.by_kernel("kernel_time").items() if name.startswith(COPIES))
    seconds, time = sum(copies), point.number("time")
    if seconds >= LARGE_SHARE * time:
        evidence = (
            f"Copies between the host and the card take {readable(seconds, 's')} of its "
            f"{readable(time, 's')}."
        )
        advice = "Keep the data on the card between calls, and copy the rest from pinned memory."
        yield Finding("transfer_bound", "", None, evidence, advice, gain_from(seconds / time))


def _transfers(point: Evidence) -> Iterator[Finding]:
    """Those that the solve itself makes. Uploading its inputs once is no fault of a kernel's."""
    seconds, time = point.number("solve_transfer_time"), point.number("time")
    if seconds >= LARGE_SHARE * (seconds + time):
        transfers = counted(int(point.number("solve_transfers")), "transfer")
        evidence = (
            f"A solve makes {transfers} of its own, taking {readable(seconds, 's')} beside the "
            f"kernels' {readable(time, 's')}. `time` does not count that."
        )
        advice = "Keep the data and the decisions on the device, or transfer less often."
        yield Finding("transfer_bound", "", None, evidence, advice, 1 + seconds / time)


def _too_small(point: Evidence, kernel: str) -> Finding | None:
    units = point.number("launch_units")
    items = point.by_kernel("kernel_launch_items").get(kernel, math.nan)
    groups = items / point.by_kernel("kernel_launch_group_size").get(kernel, 1)
    by_groups, by_items = groups / units, items / (units * (GPU_LANES if point.is_gpu else 1))
    if not (fill := min(by_groups, by_items)) <= LOW_FILL:
        return None
    is_repeated = point.by_kernel("launches").get(kernel, 1) > 1
    size = counted(int(items), "work-item")
    size += f" in {counted(int(groups), 'group')}" * (groups != items or items == 1)
    evidence = (
        f"{'The largest launch of ' * is_repeated}{kernel} has {size}, which can keep at most "
        f"{fill:.{0 if fill >= 0.01 else 2}%} of the device's {units:.0f} compute units busy."
    )
    advice = "Share the work among more work-items, or solve a larger problem."
    if by_items > LOW_FILL:
        advice = f"Make the work-groups smaller, so that there are at least {units:.0f}."
    gain = _gain(point, kernel, 1 / (fill + (1 - fill) * _floor_share(point)))
    return Finding("too_small", kernel, None, evidence, advice, gain)


def _occupancy(point: Evidence, kernel: str) -> Finding | None:
    names = ("launch_items", "launch_group_size", "registers", "local_memory")
    found = [point.by_kernel(f"kernel_{name}").get(kernel, math.nan) for name in names]
    limits = occupancy.LIMITS.get(point.text("launch_target"))
    if limits is None or math.isnan(sum(found)):
        return None
    items, group_size, registers, local_memory = map(int, found)
    groups, share, cause = occupancy.occupancy(limits, group_size, registers, local_memory)
    # Room for more work-items helps only as far as the launch has them.
    wanted = min(ENOUGH_OCCUPANCY, items / (point.number("launch_units") * limits.items))
    if share > LOW_OCCUPANCY or not wanted > share:
        return None
    # Values that overflow the registers are one cause, which the finding on the spill names.
    if cause == occupancy.REGISTERS and registers >= MOST_REGISTERS:
        spill = _spill(point, kernel)
        if spill and not spill.gain < LEAST_GAIN:
            return None
    needed = math.ceil(ENOUGH_OCCUPANCY * limits.items / group_size)
    has, advice = {
        occupancy.REGISTERS: (
            f"{registers} registers for each work-item",
            f"Keep fewer values in each work-item, or unroll less: "
            f"{occupancy.most_registers(limits, ENOUGH_OCCUPANCY)} registers would allow "
            f"{ENOUGH_OCCUPANCY:.0%}.",
        ),
        occupancy.LOCAL_MEMORY: (
            f"{local_memory:,} bytes of local memory for each group",
            f"Use smaller tiles, or more work-items for each: {ENOUGH_OCCUPANCY:.0%} needs "
            f"{needed} such groups to fit in {limits.local_memory:,} bytes.",
        ),
        occupancy.GROUP_SIZE: (
            f"groups of only {counted(group_size, 'work-item')}",
            "Use work-groups of 128 or 256.",
        ),
    }[cause]
    evidence = (
        f"With {has}, a multiprocessor holds {counted(groups, 'group')} of {kernel}: "
        f"{groups * group_size:,} of the {limits.items:,} work-items that it could ({share:.0%})."
    )
    gain = _gain(point, kernel, wanted / share)
    return Finding("occupancy", kernel, None, evidence, advice, gain, ESTIMATED)


def _spill(point: Evidence, kernel: str) -> Finding | None:
    private = point.by_kernel("kernel_private_memory").get(kernel, 0)
    registers = point.by_kernel("kernel_registers").get(kernel, math.nan)
    if private <= (0 if registers >= MOST_REGISTERS else UNUSED_STACK):
        return None
    # As if each work-item wrote those bytes once and read them once.
    items = point.by_kernel("kernel_launch_items").get(kernel, math.nan)
    traffic = 2 * private * items * point.by_kernel("launches").get(kernel, 1)
    evidence = (
        f"{kernel} keeps {private:,.0f} bytes for each work-item in memory, beside its "
        f"{digits(registers)} registers."
    )
    advice = (
        "Keep fewer values alive in each work-item: use smaller tiles, or unroll less."
        if registers >= MOST_REGISTERS
        else "Index private arrays only with constants, by unrolling their loops, so that they "
        "fit in registers. If a limit or a large work-group holds the registers down, relax it."
    )
    gain = _gain(point, kernel, 1 + traffic / point.moved) if point.moved > 0 else math.nan
    return Finding("spill", kernel, None, evidence, advice, gain, ESTIMATED)
