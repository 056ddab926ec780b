"""Sending workloads and their inputs to other processes, as they were when a run began."""

import contextlib
import io
import pickle
import sys
import threading
import types
from collections.abc import Mapping
from typing import Any, TypeVar

import cloudpickle

from gpubench.core import triton_objects
from gpubench.core.arrays import is_array, reachable, recipes
from gpubench.core.fingerprint import INSTALLED
from gpubench.workloads import library_objects

T = TypeVar("T")

# cloudpickle's list of modules to send by value is global.
_registry_lock = threading.Lock()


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


class Writer(cloudpickle.Pickler):
    """`recipes` says, by their ids, how to pickle some parts."""

    recipes: Mapping[int, Any] = {}

    def reducer_override(self, part: Any) -> Any:
        if triton_objects.is_kernel(part):
            return triton_objects.reduced(part)
        own = self.recipes.get(id(part)) or library_objects.reduced(part)
        return own or super().reducer_override(part)


def _arrays_in(value: Any) -> list[Any]:
    """Those that a pickle of it would hold."""
    found = []

    class Finder(Writer):
        def persistent_id(self, part: Any) -> int | None:
            if not is_array(part):
                return None
            found.extend(reachable(part))
            return 0

    Finder(types.SimpleNamespace(write=lambda data: None)).dump(value)
    return found


def dumps(value: Any) -> bytes:
    """A pickle in which arrays keep their strides, and views stay views."""
    with io.BytesIO() as buffer:
        writer = Writer(buffer)
        writer.recipes = recipes(_arrays_in(value))
        writer.dump(value)
        return buffer.getvalue()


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

    class Sharer(Writer):
        def persistent_id(self, part: Any) -> int | None:
            if not (isinstance(part, type) or is_array(part) or triton_objects.is_kernel(part)):
                return None
            shared.append(part)
            return len(shared) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    buffer = io.BytesIO()
    Sharer(buffer).dump(value)
    return Reader(io.BytesIO(buffer.getvalue())).load()


def whole(value: Any) -> bytes | None:
    """A pickle that loses nothing; None for handles, autograd's graphs and the like."""
    with contextlib.suppress(Exception):
        if all(getattr(array, "is_leaf", True) for array in _arrays_in(value)):
            return dumps(value)
    return None
