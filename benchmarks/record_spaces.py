"""Measure whole tuning spaces of bundled applications, at several sizes.

python benchmarks/record_spaces.py PREFIX [APP ...] [--device auto]

Each is saved as benchmarks/spaces/PREFIX_APP.nc. They are there to judge searches and dispatch
tables, so no setting of either may be chosen on them.
"""

import argparse
from functools import partial
from pathlib import Path

import gpubench as gb
from gpubench.engine.discovery import select

FOLDER = Path(__file__).parent / "spaces"
TILED = {"variant": "tiled"}
# For each kind of device: the sizes, and then the values to tune. A CPU compiles slowly, so its
# spaces are smaller.
SPACES = {
    "cpu": {
        "gemm": {"n": [96, 144, 208, 320, 448]}
        | TILED
        | {"group_size": [16, 64], "tile_n": 64, "tile_k": [8, 64], "work_m": [1, 4, 8]}
        | {"work_n": [4, 8, 16], "vector_width": [4, 8, 16], "stage_a": False}
        | {"stage_b": [False, True]},
        "conv2d": {"rows": [32, 80, 200, 500, 1200], "cols": 768}
        | TILED
        | {"group_size": [16, 64], "tile_x": 128, "work_x": [8, 16], "work_y": [1, 2, 4]}
        | {"vector_width": [4, 8, 16], "stage_image": [False, True], "unroll": [False, True]},
        "crc": {"length": [30_000, 150_000, 750_000, 3_750_000, 18_750_000], "variant": "tuned"}
        | {"group_size": [1, 4, 16, 64], "ring_lanes": [1, 2, 4, 8, 16]}
        | {"ring_blocks": [1, 4, 16, 32, 128]},
    },
    "gpu": {
        "gemm": {"n": [256, 384, 768, 1280, 2048]}
        | TILED
        | {"group_size": [64, 128, 256], "tile_n": [32, 64, 128], "tile_k": [8, 32]}
        | {"work_m": [2, 4, 8], "work_n": [4, 8], "vector_width": 4}
        | {"stage_a": [False, True], "stage_b": True},
        "conv2d": {"rows": [128, 360, 1080, 2160, 4320], "cols": 3840}
        | TILED
        | {"group_size": [64, 128, 256], "tile_x": [32, 64, 128], "work_x": [1, 2, 4]}
        | {"work_y": [1, 2, 4, 8], "vector_width": 1}
        | {"stage_image": [False, True], "unroll": [False, True]},
        "crc": {"length": [1 << 20, 1 << 22, 1 << 24, 1 << 26, 1 << 28], "variant": "tuned"}
        | {"group_size": [32, 64, 128, 256, 512], "ring_lanes": [1, 2, 4, 8, 16]}
        | {"ring_blocks": [1, 4, 16, 32, 128]},
    },
}
# A CPU's speed drifts, so it needs a sweep's rounds. A card is steady, and has 4,000 points.
MEASURE = {
    "cpu": partial(gb.run, protocol=gb.Protocol(warmup=0.002, budget=0.08, rounds=6)),
    "gpu": partial(gb.tune, strategy="full", protocol=gb.Protocol(warmup=0.001, budget=0.02)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefix", help="names the device in the files' names")
    parser.add_argument("apps", nargs="*", default=list(SPACES["cpu"]))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--store", help="a journal, to resume from")
    args = parser.parse_args()
    device = select(args.device)
    FOLDER.mkdir(exist_ok=True)
    for app in args.apps:
        ds = MEASURE[device.kind](app, SPACES[device.kind][app], device=device, store=args.store)
        gb.save(ds, FOLDER / f"{args.prefix}_{app}.nc")
        print(app, ds.gb.table().status.value_counts().to_dict())


if __name__ == "__main__":
    main()
