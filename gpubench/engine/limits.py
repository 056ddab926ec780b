"""What can be said of a point before a worker sees it: whether it fits, and how long it takes."""

from collections.abc import Iterable

from gpubench.backends.base import Build
from gpubench.core.cores import core_count
from gpubench.core.errors import PointError, Status, blamed_on, refusing
from gpubench.core.parameters import describe_point
from gpubench.core.program import Program
from gpubench.core.protocol import DEFAULT_TIMEOUT, Protocol
from gpubench.core.units import over_limit, readable
from gpubench.engine.models import ClusterDevice
from gpubench.engine.pool import host_room
from gpubench.workloads.base import Point

# The host holds the inputs, the reference and two downloads; a CPU device, its buffers as well.
HOST_COPIES = {"gpu": 3, "cpu": 5}
SMALL_FOOTPRINT = 16 << 20
# Estimates are rough, and a slow configuration is not an endless one.
TIMEOUT_MARGIN = 30
# A cautious figure for what a GPU is worth in CPU cores.
GPU_CORES = 50
ANNOUNCE_SECONDS = 10.0


def prepare(point: Point, protocol: Protocol) -> tuple[Program, Build]:
    """What to compile for a point, or the `PointError` that rules it out."""
    with blamed_on("Working out the launch"):
        if reason := objection(point):
            raise PointError(Status.INVALID, reason)
        return point.workload.plan(point.config, point.device, protocol)


def objection(point: Point) -> str | None:
    """Why the point must not run, if so. A cluster's host judges its own cores and memory."""
    device = point.device
    is_remote = isinstance(device, ClusterDevice)
    if is_remote and (point.workload.threads(point.config) or 0) > core_count():
        return point.objection
    if reason := point.objection or point.workload.objection(point.config, device):
        return reason
    need = point.workload.footprint(point.config)
    if need > device.memory:
        return over_limit("The problem", need, device.memory, "the device's memory")
    on_host = need * HOST_COPIES.get(device.kind, 1)
    if not is_remote and need > SMALL_FOOTPRINT and on_host > (room := host_room()):
        what = "With the copies that verify it, the problem"
        return over_limit(what, on_host, room, "the host's free memory")
    return None


def host_need(point: Point) -> int:
    """The bytes of the host that measuring it takes; 0 if it will be refused anyway."""
    try:
        need = 0 if point.objection else point.workload.footprint(point.config)
    except Exception:  # a user's function, which gives the point its status when its turn comes
        return 0
    return need * HOST_COPIES.get(point.device.kind, 1) if need <= point.device.memory else 0


def expected_seconds(point: Point) -> float:
    """A rough estimate of one solve; 0 where the application gives none."""
    cores = GPU_CORES if point.device.kind == "gpu" else point.device.compute_units
    cores = point.workload.threads(point.config) or cores
    with refusing("Estimating the time", point.config):
        return point.workload.core_seconds(point.config) / cores


def solve_timeout(point: Point, protocol: Protocol) -> float:
    return protocol.timeout or max(DEFAULT_TIMEOUT, TIMEOUT_MARGIN * expected_seconds(point))


def long_solve_warnings(points: Iterable[Point]) -> list[str]:
    """The problems that will take long, for the user to hear of before they start."""
    found = {}
    for point in points:
        seconds = 0 if point.objection else expected_seconds(point)
        if seconds >= ANNOUNCE_SECONDS and objection(point) is None:
            where = f"{point.labels['app']} ({describe_point(point.problem)})"
            found[where, point.device] = (
                f"{where} is estimated to take {readable(seconds, 's')} for each of a few solves "
                f"on {point.device.name}."
            )
    return list(found.values())
