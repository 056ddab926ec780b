"""Each tuned kernel beside its peer or its measured ceiling, as a Markdown table.

All use warm caches. A solve of several launches counts from its first start to its last end.
"""

import argparse
import sys
from dataclasses import dataclass, field

import numpy as np
import peers

import gpubench as gb

HUGE = {"problem_size": "huge"}
ROOFLINE, BASELINE, MIN_PLUS = "roofline", "`baseline`", "min-plus ceiling"
PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6}


@dataclass(frozen=True)
class Row:
    """`targets` gives the least ratio to each yardstick; a number there is a rate in `unit`."""

    app: str
    title: str
    unit: str  # the metric that states the speed
    targets: dict
    params: dict = field(default_factory=lambda: HUGE)
    variant: str = "tuned"


GPU_ROWS = [
    Row("stream", "", "bandwidth", {3.02e12: 0.95}),
    Row("peak", "", "flops", {64.8e12: 0.95}),
    Row("beamformer", "", "flops", {600e12: 1}),
    Row("beamformer", "`dp4a`", "flops", {90e12: 1}, variant="dp4a"),
    Row("floyd_warshall", "", "update_rate", {MIN_PLUS: 0.75}),
    Row("gemm", "", "flops", {"cuBLAS": 0.9}),
    Row("fft", "2²¹", "flops", {"cuFFT": 0.8}, {"n": 2**21}),
    Row("fft", "2²⁴", "flops", {"cuFFT": 0.8}, {"n": 2**24}),
    Row("csr", "even", "bandwidth", {"cuSPARSE": 1}),
    Row("csr", "power law", "bandwidth", {"cuSPARSE": 1}, HUGE | {"row_lengths": "power_law"}),
    Row("lud", "4,096", "flops", {"cuSOLVER": 0.6}, {"n": 4096}),
    Row("conv2d", "", "bandwidth", {"cuDNN": 1, ROOFLINE: 0.7}),
    *(
        Row(app, "", "bandwidth", {ROOFLINE: 0.6})
        for app in ("srad", "dwt", "crc", "kmeans", "cfd")
    ),
    *(Row(app, "", "flops", {ROOFLINE: 0.6}) for app in ("gem", "hmm")),
    *(Row(app, "", "", {BASELINE: 3}) for app in ("nw", "swat", "bfs", "nqueens", "tdm")),
]
CPU_ROWS = [
    Row(app, size, unit, {peer: target}, {"problem_size": size})
    for app, unit, peer, target, sizes in (
        ("gemm", "flops", "numpy", 0.5, ("medium", "large")),
        ("csr", "bandwidth", "scipy.sparse", 1, ("large", "huge")),
        ("fft", "flops", "scipy.fft", 1, ("medium", "large")),
        ("kmeans", "bandwidth", "scikit-learn", 1, ("medium", "large")),
    )
    for size in sizes
]


def seconds(point):
    """The median over repeats. Only a verified point has a time."""
    if not point.verified.all():
        raise gb.GpubenchError(f"{point.status.values}: {point.message.values}")
    has_several = "launches" in point and (point.launches.sum("kernel") > 1).any()
    return float((point.span_time if has_several else point.time).median())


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

    def measured(self, row, device):
        """By label. A library is the same on either back end, so it runs beside the first."""
        versions = {"ours": (row.app, {"variant": row.variant})}
        if BASELINE in row.targets:
            versions[BASELINE] = (row.app, {"variant": "baseline"})
        if device == self.devices[0]:
            versions |= {name: peer for name, peer in self.libraries.items() if name in row.targets}
        ds = gb.run(versions, row.params, device=device, protocol=self.protocol)
        return {label: ds.sel(variant=label) for label in versions}

    def to_beat(self, yardstick, ours, rivals, row):
        """The yardstick's time for the same work."""
        if yardstick == ROOFLINE:
            return max(work(ours, metric) / self.ceilings[metric] for metric in self.ceilings)
        if yardstick == MIN_PLUS:
            kernel = peers.min_plus_ceiling(2**20)
            rates = gb.run(kernel, device=self.devices, protocol=self.protocol)
            return work(ours, row.unit) / float(rates.flops.max())
        if isinstance(yardstick, float):
            return work(ours, row.unit) / yardstick
        return min(seconds(each[yardstick]) for each in rivals if yardstick in each)

    def lines(self, row):
        rivals = [self.measured(row, device) for device in self.devices]
        times, ours = [seconds(each["ours"]) for each in rivals], rivals[0]["ours"]
        metric = row.unit or gb.apps()[row.app].metrics[0].name
        rate = work(ours, metric) / min(times)
        if row.app in ("stream", "peak"):
            self.ceilings[metric] = rate
        cells = [f"`{row.app}` {row.title}".strip(), *(spelled(time, "s") for time in times)]
        cells.append(spelled(rate, ours[metric].units))
        for yardstick, target in row.targets.items():
            theirs = self.to_beat(yardstick, ours, rivals, row)
            beside = f"{yardstick}, {spelled(theirs, 's')}"
            if isinstance(yardstick, float):
                beside = spelled(yardstick, ours[metric].units)
            ratio = theirs / min(times)
            verdict = f"{ratio:.3f}" if ratio >= target else f"**{ratio:.3f}**"
            yield [*cells, beside, verdict, f"{target:g}"]
            cells = [""] * len(cells)


def main(kind, apps):
    if kind == "gpu":
        table = Table(["cuda", "opencl"], peers.GPU, gb.Protocol(budget=0.15))
        rows, names = GPU_ROWS, ["CUDA", "OpenCL"]
    else:
        table = Table(["cpu"], peers.CPU, gb.Protocol(budget=0.5, repeats=5))
        rows, names = CPU_ROWS, ["Time"]
    header = ["Workload", *names, "Best rate", "Beside", "Ratio", "Target"]
    print(f"{gb.devices()[0].name}. A ratio in bold misses its target.\n")
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    failed = False
    for row in rows:
        if apps and row.app not in (*apps, "stream", "peak"):
            continue
        try:
            for cells in table.lines(row):
                print("|", " | ".join(cells), "|", flush=True)
        except gb.GpubenchError as error:
            print(f"{row.app} {row.title}: {error}", file=sys.stderr, flush=True)
            failed = True
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["gpu", "cpu"])
    parser.add_argument("apps", nargs="*", help="only these")
    sys.exit(main(**vars(parser.parse_args())))
