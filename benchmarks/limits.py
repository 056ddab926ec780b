"""Each tuned kernel beside its peer or its measured ceiling, as a Markdown table.

pip install parasail  # for the CPU's rows

All use warm caches. On a card, both sides of a ratio are CUPTI's times without the gaps between
launches, which are Python's. On a CPU the gaps count, as they do for a library on the host's clock.
"""

import argparse
import os
import sys
from dataclasses import dataclass, field

import ceilings
import numpy as np
import peers

import gpubench as gb

HUGE = {"problem_size": "huge"}
ROOFLINE, ISSUE_BOUND = "roofline", "issue or bandwidth bound"
# `peak` counts two operations for each instruction, and issues them as fast as a card can.
OPERATIONS_AN_INSTRUCTION = 2
KERNELS = {
    "min-plus ceiling": ceilings.min_plus,
    "`mma` ceiling": ceilings.mma,
    "`wgmma` ceiling": ceilings.wgmma,
}
PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6}


@dataclass(frozen=True)
class Row:
    """`beside` is a ceiling, or how the names of libraries begin; the fastest of those counts."""

    app: str
    title: str
    unit: str  # the metric that states the speed
    beside: str = ""
    params: dict = field(default_factory=lambda: HUGE)
    variant: str = "tuned"


GPU_ROWS = [
    Row("stream", "", "bandwidth"),
    Row("peak", "", "flops"),
    Row("beamformer", "", "flops", "`wgmma` ceiling"),
    Row("beamformer", "`mma`", "flops", "`mma` ceiling", HUGE | {"instruction": "mma"}),
    Row("beamformer", "`dp4a`", "flops", variant="dp4a"),
    Row("floyd_warshall", "", "update_rate", "min-plus ceiling"),
    Row("gemm", "", "flops", "cuBLAS"),
    Row("gemm", "float16", "flops", "cuBLAS", HUGE | {"dtype": "float16"}),
    Row("fft", "2²¹", "flops", "cuFFT", {"n": 2**21}),
    Row("fft", "2²⁴", "flops", "cuFFT", {"n": 2**24}),
    Row("csr", "even", "bandwidth", "cuSPARSE"),
    Row("csr", "power law", "bandwidth", "cuSPARSE", HUGE | {"row_lengths": "power_law"}),
    Row("lud", "4,096", "flops", "cuSOLVER", {"n": 4096}),
    *(
        Row(app, "", "bandwidth", ROOFLINE)
        for app in ("conv2d", "srad", "dwt", "crc", "kmeans", "cfd")
    ),
    *(Row(app, "", "flops", ROOFLINE) for app in ("gem", "hmm")),
    *(Row(app, "", "", ISSUE_BOUND) for app in ("nw", "swat", "bfs", "nqueens", "tdm")),
]
PAIR = {"length_a": 4096, "length_b": 4096, "threads": 1}
CPU_ROWS = [
    *(
        Row(app, size, unit, peer, {"problem_size": size})
        for app, unit, peer, sizes in (
            ("gemm", "flops", "numpy", ("medium", "large")),
            ("csr", "bandwidth", "scipy.sparse", ("large", "huge")),
            ("fft", "flops", "scipy.fft", ("medium", "large")),
            ("kmeans", "bandwidth", "scikit-learn", ("medium", "large")),
        )
        for size in sizes
    ),
    Row("bfs", "large, one core", "", "scipy.csgraph", {"problem_size": "large", "threads": 1}),
    Row("swat", "4,096, one core", "", "parasail sw_trace", PAIR),
    Row("nw", "4,096, one core", "", "parasail nw_table", PAIR),
]
# A library that allocates its output in each call then gets the same pages again, as we do.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def work(point, metric):
    """What the metric counts in one solve."""
    return float((point[metric] * point.time).median())


def spelled(value, unit):
    prefix, size = next((each for each in PREFIXES.items() if value >= each[1]), ("n", 1e-9))
    digits = np.format_float_positional(value / size, 3, fractional=False, trim="-")
    return f"{digits} {prefix}{unit}"


class Table:
    def __init__(self, devices, libraries, protocol):
        self.devices, self.libraries, self.protocol = devices, libraries, protocol
        self.ceilings = {}

    def seconds(self, point):
        """The median over repeats. Only a verified point has a time."""
        if not point.verified.all():
            raise gb.GpubenchError(f"{point.status.values}: {point.message.values}")
        has_several = "launches" in point and (point.launches.sum("kernel") > 1).any()
        with_gaps = has_several and self.devices == ["cpu"]
        return float((point.span_time if with_gaps else point.time).median())

    def measured(self, row, device):
        """By label. A library is the same on either back end, so it runs beside the first."""
        versions = {"ours": (row.app, {"variant": row.variant})}
        if row.beside and device == self.devices[0]:
            versions |= {n: peer for n, peer in self.libraries.items() if n.startswith(row.beside)}
        ds = gb.run(versions, row.params, device=device, protocol=self.protocol)
        return {label: ds.sel(variant=label) for label in versions}

    def to_beat(self, row, ours, libraries):
        """The yardstick's time for the same work, and its name."""
        if row.beside in (ROOFLINE, ISSUE_BOUND):
            least = {name: work(ours, name) / rate for name, rate in self.ceilings.items()}
            least["flops"] *= OPERATIONS_AN_INSTRUCTION if row.beside == ISSUE_BOUND else 1
            return max(least.values()), row.beside
        if row.beside in KERNELS:
            kernel = KERNELS[row.beside]()
            devices = self.devices[:1] if kernel.language == "cuda" else self.devices
            runs = [gb.run(kernel, device=each, protocol=self.protocol) for each in devices]
            rate = work(runs[0], "flops") / min(map(self.seconds, runs))
            return work(ours, row.unit) / rate, row.beside
        right = {name: each for name, each in libraries.items() if each.verified.all()}
        return min((self.seconds(each), name) for name, each in (right or libraries).items())

    def cells(self, row):
        found = [self.measured(row, device) for device in self.devices]
        times, ours = [self.seconds(each["ours"]) for each in found], found[0].pop("ours")
        metric = row.unit or gb.apps()[row.app].metrics[0].name
        rate = work(ours, metric) / min(times)
        if row.app in ("stream", "peak"):
            self.ceilings[metric] = rate
        cells = [f"`{row.app}` {row.title}".strip(), *(spelled(time, "s") for time in times)]
        cells.append(spelled(rate, ours[metric].units))
        if not row.beside:
            return [*cells, "", ""]
        theirs, name = self.to_beat(row, ours, found[0])
        return [*cells, f"{name}, {spelled(theirs, 's')}", f"{theirs / times[0]:.2f}"]


def main(kind, apps):
    if kind == "gpu":
        table = Table(["cuda", "opencl"], peers.GPU, gb.Protocol(budget=0.15))
        rows, names = GPU_ROWS, ["CUDA", "OpenCL"]
    else:
        os.environ |= KEEP_MEMORY
        table = Table(["cpu"], peers.CPU, gb.Protocol(budget=0.5, repeats=5))
        rows, names = CPU_ROWS, ["Time"]
    header = ["Workload", *names, "Best rate", "Beside", "Ratio"]
    print(f"{gb.devices()[0].name}\n")
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    if any(row.beside in (ROOFLINE, ISSUE_BOUND) for row in rows if row.app in apps):
        apps = [*apps, "stream", "peak"]
    failed = False
    for row in (row for row in rows if row.app in apps or not apps):
        try:
            print("|", " | ".join(table.cells(row)), "|", flush=True)
        except gb.GpubenchError as error:
            print(f"{row.app} {row.title}: {error}", file=sys.stderr, flush=True)
            failed = True
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["gpu", "cpu"])
    parser.add_argument("apps", nargs="*", help="only these")
    sys.exit(main(**vars(parser.parse_args())))
