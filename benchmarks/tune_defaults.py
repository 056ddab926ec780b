"""Tune each application's `tuned` variant by size, and write its dispatch table to data/tuned/.

With --check, measure instead what the shipped tables lose at a size that they were not tuned at.
"""

import argparse
import json
import statistics
import warnings
from pathlib import Path

import gpubench as gb
from gpubench.applications.support.tuned import TABLES, folders_for
from gpubench.core.parameters import Config
from gpubench.workloads.application import as_workload

GROUPS, CPU_TILES = [32, 64, 128, 256, 512], ["cpu 48x64", "cpu 192x128"]
GPU_TILES = ["32x32", "64x64", "64x128", "128x128", "128x256"]
SERIAL, STRIPS = ["serial 64", "serial 256", "serial 1024"], ["strips 2", "strips 4"]
# For each application, the values to try on a GPU and on a CPU.
SPACES = {
    "beamformer": (
        {"warps": [4, 8], "beams": [1, 2, 4], "bins": [1, 4, 10, 25]},
        {"warps": [1], "beams": [1, 2], "bins": [4, 16, 32]},
    ),
    "bfs": (
        {"group_size": [256], "group_nodes": [256, 1024, 4096], "levels_per_read": [8, 12, 16]},
        {"group_size": [1], "group_nodes": [1024, 4096, 8192], "levels_per_read": [4, 8]},
    ),
    "cfd": ({"group_size": GROUPS[:4]}, {"group_size": GROUPS[:4]}),
    "conv2d": (
        {"strip_rows": [0, 4, 8, 12], "strips": [2, 4, 8]},
        {"strip_rows": [0, 4, 8], "strips": [4]},
    ),
    "crc": (
        {"group_size": [64, 128, 256], "ring_lanes": [1], "ring_blocks": [1, 4, 16, 32]},
        {"group_size": [1], "ring_lanes": [4, 8, 16], "ring_blocks": [32, 128]},
    ),
    "csr": ({"tile_warps": [2, 4, 8], "tile_depth": [2, 4, 8]}, {"tile_warps": [0, 4]}),
    "dwt": (
        {"group_size": [64, 128, 256], "strip_pairs": [2], "tile_pairs": [18, 24]},
        {"group_size": [32, 64], "strip_pairs": [4, 16], "tile_pairs": [0, 16, 32]},
    ),
    "fft": ({"tile": [256, 512, 1024, 2048, 4096]}, {"tile": [512, 1024, 2048, 4096]}),
    "floyd_warshall": (
        {"block": [16, 32, 64, 128], "simd": [False]},
        {"block": [16, 32, 64, 128], "simd": [True]},
    ),
    "gem": (
        {"group_size": [64, 128, 256], "vertices_per_item": [1, 2, 8, 16]},
        {"group_size": [1, 4, 16], "vertices_per_item": [8, 16]},
    ),
    "gemm": ({"tile": GPU_TILES}, {"tile": CPU_TILES}),
    "hmm": ({"tile": [64, 128, 256]}, {"tile": [64, 128, 256]}),
    "kmeans": (
        {"chunk": [32, 64, 128, 256], "group_size": [128, 256]},
        {"chunk": [64, 128, 256], "group_size": [32]},
    ),
    "lud": ({"tile": GPU_TILES[:4], "delay": [1, 2, 4]}, {"tile": CPU_TILES, "delay": [2, 4, 8]}),
    "nqueens": (
        {"split_rows": [4, 5, 6], "burst": [8, 16], "searchers": [8, 16]},
        {"split_rows": [3, 4], "burst": [1, 8], "searchers": [8]},
    ),
    "nw": ({"sweep": STRIPS}, {"sweep": SERIAL}),
    "peak": (
        {"group_size": [256], "chains": [4, 16, 24], "vector_width": [1], "unroll": [32, 64]},
        {"group_size": [1], "chains": [8, 12, 16], "vector_width": [16], "unroll": [1, 4]},
    ),
    "srad": (
        {"group_size": [64, 128, 256], "strip_rows": [2, 4, 8]},
        {"group_size": [32, 64], "strip_rows": [4, 8, 16]},
    ),
    "stream": (
        {"group_size": [128, 256, 512, 1024], "vector_width": [2, 4]},
        {"group_size": [64, 256], "vector_width": [16], "nontemporal": [False, True]},
    ),
    "swat": ({"sweep": STRIPS}, {"sweep": SERIAL}),
    "tdm": (
        {"group_tiles": [1, 2, 4], "scanners": [64, 256, 512]},
        {"group_tiles": [1, 4, 16], "scanners": [1]},
    ),
}
# Beside the presets, as changes to `large`: where those lie far apart, and other shapes and types.
FURTHER = {
    "beamformer": [{"nbeams": n, "nchannels": 64} for n in (32, 128)],
    "crc": [{"length": 48 << 20}],
    "csr": [{"n": 1 << 17, "per_row": 48.0}],
    "dwt": [{"cols": 3650}, {"rows": 256, "cols": 256}],
    "floyd_warshall": [{"n": 512}, {"n": 4608}, *({"n": n, "bits": 64} for n in (240, 1200, 3072))],
    "gemm": [
        *({"n": n} for n in (384, 1408)),
        *({"m": m, "n": 1 << 15, "k": 512} for m in (32, 64)),
        *({"n": n, "dtype": "float16"} for n in (256, 1024, 2048, 4096)),
        {"m": 64, "n": 1 << 15, "k": 512, "dtype": "float16"},
    ],
    "hmm": [{"states": 4096}],
    "kmeans": [{"n": 1 << 19}],
    "lud": [{"n": 2560}],
    "srad": [{"rows": 4096, "cols": 2048}],
    "stream": [{"n": 1 << 21}, {"n": 3 << 20}],
}
# The least `share` at which a value is tried. Below it, these win on two virtual cores, but would
# leave most cores of a larger CPU idle, or bypass a cache that holds the arrays.
LEAST_SHARE = {
    ("sweep", "serial 1024"): 512,
    ("tile", "cpu 192x128"): 192 * 128,
    ("nontemporal", True): 1,
}
# Sizes that only repeat the same work, and so make tuning longer.
SHORTER = {
    "gem": {"atoms": 4096},
    "hmm": {"length": 100},
    "kmeans": {"max_rounds": 12},
    "peak": {"rounds": 2048},
}
HELD_OUT = {
    "beamformer": {"nbeams": 384, "nchunks": 40},
    "bfs": {"n": 450_000},
    "cfd": {"n": 600_000},
    "conv2d": {"rows": 1200, "cols": 1920},
    "crc": {"length": 15_000_000},
    "csr": {"n": 40_000},
    "dwt": {"rows": 1440, "cols": 2560},
    "fft": {"n": 1 << 22},
    "floyd_warshall": {"n": 2000},
    "gem": {"vertices": 50_000},
    "gemm": {"n": 1000},
    "hmm": {"states": 1500},
    "kmeans": {"n": 270_000},
    "lud": {"n": 2000},
    "nqueens": {"n": 13},
    "nw": {"length_a": 2000, "length_b": 3000},
    "peak": {"n": 2_000_000},
    "srad": {"rows": 3000, "cols": 1400},
    "stream": {"n": 6_000_000},
    "swat": {"length_a": 2000, "length_b": 3000},
    "tdm": {"length": 12_000_000},
}
# Losses up to this are noise. A table keeps the fewest configurations that stay within it.
TIE = {"gpu": 0.02, "cpu": 0.05}
PROTOCOLS = {"gpu": gb.Protocol(budget=0.15, warmup=0.02), "cpu": gb.Protocol()}
MOST_CORE_SECONDS = 2.5
TIME_AND_SPAN = gb.Metric(
    "time_and_span", "s", "time plus span", lambda time, span_time: time + span_time
)


def problem_of(app, changes):
    """Every problem parameter, so that all problems fit one Space."""
    values = {p.name: p.default for p in app.parameters if not p.tuning}
    values |= app.presets["large"] | changes
    return values | {n: min(values[n], most) for n, most in SHORTER.get(app.name, {}).items()}


def is_wanted(app, problem, device):
    config, _ = as_workload(app).bind(problem).resolve(problem, device)
    is_quick = device.kind == "gpu" or app.core_seconds(config) <= MOST_CORE_SECONDS
    return config.variant == "tuned" and is_quick


def leaves_enough_work(app, point, device):
    share = app.table_sizes(Config(point), device)["share"]
    return all(share >= LEAST_SHARE.get(pair, 0) for pair in point.items())


def metric_for(app, device):
    """A card's gaps between launches count only for bfs, whose `levels_per_read` shortens them."""
    if device.kind == "cpu":
        return "span_time"
    return TIME_AND_SPAN if app.name == "bfs" else "time"


def search(app, problems, device):
    space = gb.Space(SPACES[app.name][device.kind == "cpu"])
    points = ({**each, **values, "variant": "tuned"} for each in problems for values in space)
    space = gb.Space.from_points([p for p in points if leaves_enough_work(app, p, device)])
    options = {"objective": metric_for(app, device), "protocol": PROTOCOLS[device.kind]}
    return gb.tune(app, space, strategy="full", device=device, **options)


def fewest_configurations(ds, device):
    tables = (
        ds.gb.dispatch(max_configs=count, constraints=[]) for count in range(1, ds.sizes["trial"])
    )
    return next(each for each in tables if (each.losses().loss <= TIE[device.kind]).all())


def tune(app, device, folder):
    problems = (problem_of(app, c) for c in (*app.presets.values(), *FURTHER.get(app.name, ())))
    by_sizes = {str(app.table_sizes(Config(each), device)): each for each in problems}
    ds = search(app, [each for each in by_sizes.values() if is_wanted(app, each, device)], device)
    table = fewest_configurations(ds, device)
    content, knobs = json.loads(table.export()), SPACES[app.name][device.kind == "cpu"]
    content["configurations"] = [{n: each[n] for n in knobs} for each in table.configurations]
    for entry in content["entries"]:
        entry["problem"] = app.table_sizes(Config(entry["problem"]), device)
        for item in entry["ranking"]:
            item["valid_if"] = "True"  # the application's `objection` judges that
    path = folder / folders_for(device)[0] / f"{app.name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content | {"defaults": {}, "presets": {}}, indent=1) + "\n")
    failed = int((~ds.status.isin(["ok", "invalid"])).sum())
    print(f"{app.name}: {len(table.configurations)} kept, {failed} trials failed", flush=True)


def check(app, device):
    """What the default loses. A search favours lucky readings, so its winner is timed again."""
    problem, metric = problem_of(app, HELD_OUT[app.name]), metric_for(app, device)
    best = search(app, [problem], device).gb.best()
    default, _ = as_workload(app).bind(problem).resolve(problem, device)
    loss = 0.0
    if winner := {n: best[n] for n in app.knobs["tuned"] if best.get(n, default[n]) != default[n]}:
        versions = {"default": app, "winner": (app, winner)}
        options = {"metrics": [metric], "protocol": PROTOCOLS[device.kind]}
        times = gb.run(versions, problem, device=device, **options)[getattr(metric, "name", metric)]
        loss = float(times.sel(variant="default") / times.sel(variant="winner")) - 1
    print(f"{app.name}: loses {loss:.1%}", winner or "", flush=True)
    return loss


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda", "opencl"])
    parser.add_argument("apps", nargs="*", help="only these")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--folder", type=Path, default=TABLES)
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", gb.GpubenchWarning)  # of ties, and of too few configurations
    chosen = next(each for each in gb.devices() if folders_for(each)[0] == options.device)
    apps = [gb.apps()[name] for name in options.apps or SPACES]
    if options.check:
        losses = [check(app, chosen) for app in apps]
        print(f"median {statistics.median(losses):.1%}, worst {max(losses):.1%}")
    else:
        for app in apps:
            tune(app, chosen, options.folder)
