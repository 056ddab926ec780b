"""Record what the Triton tutorial shows without a GPU, by running its `%%on_gpu` cells."""

import argparse
import json
import linecache
import time
from pathlib import Path

import xarray as xr

import gpubench as gb

ROOT = Path(__file__).parents[1]
MAGIC = "%%on_gpu"


def record(prefix, folder):
    cells = json.loads((ROOT / "notebooks/tutorials/10_triton.ipynb").read_bytes())["cells"]
    variables = {"__name__": "__main__", "gb": gb}
    for cell in (cell for cell in cells if cell["source"][0].startswith(MAGIC)):
        (first, *lines), file, started = cell["source"], f"<{cell['id']}>", time.perf_counter()
        linecache.cache[file] = (0, None, lines, file)  # Triton reads a kernel's source
        exec(compile("".join(lines), file, "exec"), variables)
        if name := first.removeprefix(MAGIC).strip():
            ds = variables[name]
            ds["host"] = xr.full_like(ds.host, "withheld")
            gb.save(ds, folder / f"{prefix}_triton_{name}.nc")
            counts = ds.gb.table().status.value_counts().to_dict()
            print(f"{name}: {counts} in {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="such as h200")
    parser.add_argument("--folder", type=Path, default=ROOT / "data")
    options = parser.parse_args()
    record(options.prefix, options.folder)
