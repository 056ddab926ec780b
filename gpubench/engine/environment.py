"""The environment that workers inherit."""

import os
import sys

from gpubench.model.threads import POOL_VARIABLES

IN_WORKER = "GPUBENCH_WORKER"
DRIVER_PREFIXES = ("POCL_", "OCL_", "OPENCL_", "PYOPENCL_", "CUDA_", "GPU_", "ROCR_", "HIP_")
POOL_PREFIXES = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "MKL_", "NUMBA_")


def surroundings() -> tuple[dict[str, str], str]:
    """The environment and working folder that a worker started now would get."""
    search_path = os.pathsep.join(str(entry) or "." for entry in sys.path)
    # pyopencl's own cache would hide builds, and fails in a read-only home.
    own = {"PYTHONPATH": search_path, "PYOPENCL_NO_CACHE": "1", IN_WORKER: "1"}
    return {**os.environ, **own}, os.path.realpath(".")


def driver_settings() -> tuple[tuple[str, str], ...]:
    """The variables that can change which devices there are, or how they run."""
    names = (name for name in os.environ if name.startswith(DRIVER_PREFIXES))
    return tuple((name, os.environ[name]) for name in sorted(names) if "CACHE" not in name)


def pool_settings() -> tuple[tuple[str, str], ...]:
    """The variables that change how functions and programs use the cores."""
    names = (name for name in os.environ if name.startswith((*POOL_PREFIXES, *POOL_VARIABLES)))
    return tuple((name, os.environ[name]) for name in sorted(names) if "CACHE" not in name)
