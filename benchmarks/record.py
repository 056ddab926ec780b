"""Record the results that ship in data/, as `<prefix>_<name>.nc`."""

import argparse
from pathlib import Path

import xarray as xr

import gpubench as gb

SIZES = ["tiny", "small", "medium", "large", "huge"]


def suite(device, sizes, store):
    return gb.run(list(gb.apps()), {"problem_size": sizes}, device=device, store=store)


def floyd_warshall(device, sizes, store):
    """A launch for every tile would take minutes at the larger sizes."""
    ladder = [variant for variant in gb.apps()["floyd_warshall"].variants if variant != "per_tile"]
    sweeps = (
        {"variant": ["per_tile"], "n": [256, 512], "block": 32},
        {"variant": ladder[:-1], "n": [256, 512, 1024, 2048, 4096], "block": 32},
        {"variant": ["tuned"], "n": [256, 512, 1024, 2048, 4096, 8192]},
    )
    return gb.combine(
        [gb.run("floyd_warshall", each, device=device, store=store) for each in sweeps]
    )


def beamformer(device, sizes, store):
    params = {"variant": ["baseline", "dp4a", "tensor"], "problem_size": sizes}
    return gb.run("beamformer", params, device=device, store=store)


RECORDINGS = {each.__name__: each for each in (suite, floyd_warshall, beamformer)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="such as h100")
    parser.add_argument("names", nargs="+", choices=list(RECORDINGS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--store", help="a journal, to resume from")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "data")
    options = parser.parse_args()
    for name in options.names:
        ds = RECORDINGS[name](options.device, options.sizes, options.store)
        ds["host"] = xr.full_like(ds.host, "withheld")
        gb.save(ds, options.folder / f"{options.prefix}_{name}.nc")
        rows = ds.gb.table()
        print(f"{name}: {rows.verified.sum()} of {len(rows)} verified")
        for row in rows[~rows.verified].itertuples():
            print(f"  {row.app} {row.problem_size} {row.variant}: {row.status}. {row.message}")
