"""Record data/simulated_caches.nc: the four sizes on a model of the Core i7-6700K's caches."""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr

import gpubench as gb

# The processor that OpenDwarfs' sizes were chosen for.
I7_6700K = gb.Simulation(
    caches=[(32 << 10, 8), (256 << 10, 4), (8 << 20, 16)], line=64, tlb=(1536, 12), page=4096
)
# These are cheap enough to simulate at `large`.
VARIANTS = {"srad": "baseline", "stream": "vectors", "csr": "baseline"}
SIZES = ["tiny", "small", "medium", "large"]


def without_times(ds):
    """One unwarmed sample, which only verifies the point, is no measurement."""
    for name, variable in ds.data_vars.items():
        units = variable.attrs.get("units", "")
        if (units == "s" or units.endswith("/s")) and name != "measured_at":
            ds[name] = xr.full_like(variable, np.nan)
    for flag in ("converged", "near_timer_floor"):
        ds[flag] = xr.full_like(ds[flag], False)
    ds["message"] = xr.full_like(ds.message, "Verified and simulated. Its times are not kept.")
    return ds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="a journal, to resume from")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "data")
    options = parser.parse_args()
    protocol = gb.Protocol(samples=1, warmup=0, simulation=I7_6700K)
    how = {"device": "cpu", "metrics": ["simulated"], "protocol": protocol, "store": options.store}
    runs = (gb.run([a], {"problem_size": SIZES, "variant": v}, **how) for a, v in VARIANTS.items())
    ds = gb.combine(list(runs))
    if not ds.verified.all() or ds.simulated_instructions.isnull().any():
        raise SystemExit(f"Some points failed:\n{ds.gb.table().to_string()}")
    ds["host"] = xr.full_like(ds.host, "withheld")
    gb.save(without_times(ds), options.folder / "simulated_caches.nc")
    ratios = [name for name in ds if name.endswith("miss_ratio")]
    columns = ["footprint", *ratios]
    print(ds.gb.table(columns)[["app", "problem_size", *columns]].to_string())
