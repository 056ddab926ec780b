"""save, load and combine."""

import os
from pathlib import Path

import xarray as xr

import gpubench.api.accessor  # noqa: F401  registers `ds.gb`
from gpubench.formats.netcdf import read_netcdf, write_netcdf
from gpubench.model.bundled import BUNDLED
from gpubench.model.errors import GpubenchError, unknown
from gpubench.results.joining import combine

__all__ = ["combine", "load", "recorded", "save"]

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def save(ds: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write results as netCDF. A failed save leaves any earlier file whole."""
    if not isinstance(ds, xr.Dataset):
        raise GpubenchError(f"save takes a Dataset and then a path, not a {type(ds).__name__}.")
    write_netcdf(ds, path)


def recorded(name: str) -> xr.Dataset:
    """Results that ship with gpubench, to explore without the device that gave them."""
    files = {path.stem: path for path in sorted((BUNDLED / "data").glob("*.nc"))}
    if name not in files:
        raise unknown("recording", name, files)
    return load(files[name])


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read results into memory, exactly as they were saved."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            head = file.read(len(HDF5_SIGNATURE))
    except OSError as error:
        raise GpubenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if head != HDF5_SIGNATURE:
        raise GpubenchError(f"{path} is not a file that gb.save wrote.")
    return read_netcdf(path)
