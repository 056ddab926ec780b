"""Record data/aiwc_suite.nc: the fifteen dwarfs' baselines, characterised at tiny and small."""

import argparse
import time
from pathlib import Path

import xarray as xr
from cache_steps import without_times
from record import DWARFS

import gpubench as gb

SIZES = ["tiny", "small"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="a journal, to resume from")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "data")
    options = parser.parse_args()
    started = time.monotonic()
    ds = gb.run(
        DWARFS,
        {"problem_size": SIZES, "variant": "baseline"},
        device="cpu",
        metrics=["aiwc"],
        protocol=gb.Protocol(samples=1, warmup=0),
        store=options.store,
    )
    rows = ds.gb.table(["aiwc_instructions", "aiwc_footprint", "aiwc_address_entropy"])
    print(rows.filter(regex="^(app|problem_size|status|aiwc_.*)$").to_string())
    if not ds.verified.all() or ds.aiwc_instructions.isnull().any():
        raise SystemExit("Some points failed, so nothing was saved.")
    ds["host"] = xr.full_like(ds.host, "withheld")
    gb.save(without_times(ds), options.folder / "aiwc_suite.nc")
    print(f"It took {time.monotonic() - started:.0f} s.")
