"""Triton's driver for a card that is not there: kernels compile for an H100, and compute nothing.

Each launch adds a line to the file that `TRITON_STAND_IN_LOG` names.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

SHARED_MEMORY = 4096


class Pointer:
    dtype = tl.float32

    def data_ptr(self):
        return 0


class Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": SHARED_MEMORY},
        load_binary=lambda *_: ("module", "function", 40, 0, 1024),
        unload_module=lambda module: None,
    )

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def launcher_cls(self, source, metadata):
        constants = {source.fn.arg_names[at[0]]: value for at, value in source.constants.items()}
        options = {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages}
        return lambda *_: log(launched=metadata.name, **constants, **options)


def log(**facts):
    with Path(os.environ["TRITON_STAND_IN_LOG"]).open("a") as file:
        print(json.dumps(facts, default=repr), file=file)


def pointers(n):
    """A `setup`, which also makes this the worker's driver."""
    triton.runtime.driver.set_active(Driver())
    triton.knobs.compilation.listener = lambda *, src, cache_hit, **_: log(
        loaded=src.name, was_compiled_here=not cache_hit
    )
    return Pointer(), Pointer(), n
