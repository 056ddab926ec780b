"""The formats that `load` reads, and how each is recognised."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubench.applications.readers.files import reading
from gpubench.formats.kernel_tuner import read_kernel_tuner
from gpubench.formats.netcdf import read_netcdf
from gpubench.formats.plain_csv import read_csv
from gpubench.formats.t1 import read_t1
from gpubench.formats.unpacking import head

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Format:
    """`recognises` gets the file's first bytes, unpacked. `read`'s keywords are the options."""

    read: Callable[..., Any]
    recognises: Callable[[bytes], bool]


def _is_json(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[{", b"[\n"))


def _json_with(*keys: bytes) -> Callable[[bytes], bool]:
    return lambda start: _is_json(start) and any(b'"%s"' % key in start for key in keys)


# Tried in order, so the plain table comes last.
FORMATS = {
    "netcdf": Format(read_netcdf, lambda start: start.startswith(HDF5_SIGNATURE)),
    "kernel_tuner": Format(read_kernel_tuner, _json_with(b"tune_params_keys", b"cache")),
    "t1": Format(read_t1, _json_with(b"ConfigurationSpace")),
    "csv": Format(read_csv, lambda start: not _is_json(start)),
}


def format_of(path: Path) -> str:
    with reading(path, "results") as file:
        start = head(file, HEAD_BYTES)
        for name, each in FORMATS.items():
            if each.recognises(start):
                return name
        raise ValueError(f"it is in none of the formats that gb.load reads: {', '.join(FORMATS)}")
