"""Freezing a workload when it is submitted, so that cells run meanwhile cannot change it."""

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np

from gpubench.model.errors import GpubenchError
from gpubench.model.workload import Workload


def frozen(workload: Workload) -> Workload:
    """A copy whose functions keep their globals as they are, with the bytes that workers get."""
    try:
        pickled = cloudpickle.dumps(workload)
    except Exception as error:
        raise GpubenchError(
            f"{workload.app.name} cannot be sent to a worker: {error}. Its functions must not "
            "refer to open files, locks or device objects."
        ) from error
    copy: Workload = _copied(workload)
    copy.pickled = pickled
    return copy


def _copied(value: Any) -> Any:
    """Arrays are shared to save memory. Classes are too: loading one would rewrite the original."""
    shared: list[Any] = []

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, type | np.ndarray):
                return None
            shared.append(part)
            return len(shared) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    buffer = io.BytesIO()
    Writer(buffer).dump(value)
    return Reader(io.BytesIO(buffer.getvalue())).load()
