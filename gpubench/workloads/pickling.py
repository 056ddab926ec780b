"""Sending workloads and their inputs to other processes, as they were when a run began."""

import contextlib
import io
import pickle
import sys
import threading
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from gpubench.core import triton_objects
from gpubench.core.fingerprint import INSTALLED

T = TypeVar("T")

# cloudpickle's list of modules to send by value is global.
_registry_lock = threading.Lock()


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        if triton_objects.is_kernel(part):
            return triton_objects.reduced(part)
        return super().reducer_override(part)


def dumps(value: Any) -> bytes:
    """As cloudpickle's, which cannot pickle Triton's kernels."""
    with io.BytesIO() as buffer:
        Pickler(buffer).dump(value)
        return buffer.getvalue()


def for_workers(value: Any) -> bytes:
    """A pickle that holds the user's own scripts by value, where that can be done.

    Importing such a script again would lose what the notebook has set in it since.
    """
    with _registry_lock, contextlib.suppress(Exception), contextlib.ExitStack() as registered:
        already = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            if name not in already and _is_own_script(name, module):
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return dumps(value)
    return dumps(value)


def _is_own_script(name: str, module: Any) -> bool:
    attributes = getattr(module, "__dict__", {})
    file, is_lone = attributes.get("__file__") or "", attributes.get("__package__") == ""
    is_own = file.endswith(".py") and not file.startswith(INSTALLED)
    return is_lone and is_own and attributes.get("__name__") == name != "__main__"


def frozen_copy(value: T) -> T:
    """A copy whose functions keep their globals as they are now.

    Arrays are shared to save memory. Classes are too: loading one would rewrite the original.
    Triton's kernels are launched only by workers.
    """
    shared: list[Any] = []

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not (isinstance(part, type | np.ndarray) or triton_objects.is_kernel(part)):
                return None
            shared.append(part)
            return len(shared) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    buffer = io.BytesIO()
    Writer(buffer).dump(value)
    return Reader(io.BytesIO(buffer.getvalue())).load()


def with_strides(value: Any) -> bytes | None:
    """A pickle in which views stay views; None for handles and the like.

    numpy would turn `x[::2]` into a dense array, which is quicker to work on.
    """

    class Writer(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            base = part.base if type(part) is np.ndarray else None
            if type(base) is np.ndarray and base.flags.c_contiguous and not part.flags.forc:
                offset = part.ctypes.data - base.ctypes.data
                return np.ndarray, (part.shape, part.dtype, base, offset, part.strides)
            return super().reducer_override(part)

    with contextlib.suppress(Exception), io.BytesIO() as buffer:
        Writer(buffer).dump(value)
        return buffer.getvalue()
    return None
