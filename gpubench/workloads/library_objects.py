"""Pickling what libraries refuse to or would change: compiled functions, streams and the like."""

import functools
import importlib.machinery
import importlib.util
import operator
import pkgutil
import sys
import types
from typing import Any

import numpy as np

from gpubench.core.arrays import is_immutable, is_tensor
from gpubench.core.fingerprint import INSTALLED


def reduced(part: Any) -> tuple[Any, ...] | None:
    """As `__reduce__` gives it; None for what needs no help."""
    if isinstance(part, types.ModuleType):
        # cloudpickle knows only plain modules, and `torch.backends` is of a class of its own.
        is_special = type(part) is not types.ModuleType and sys.modules.get(part.__name__) is part
        return (
            (importlib.import_module, (part.__name__,)) if is_special else _reduced_extension(part)
        )
    if is_tensor(part) and is_immutable(part) and sys.modules["jax"].config.jax_enable_x64:
        return _with_64_bits, (np.asarray(part),)
    if type(part).__name__ == "Stream":
        return _reduced_stream(part)
    if (torch := sys.modules.get("torch")) is None:
        return None
    if isinstance(part, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return pkgutil.resolve_name, (f"torch:ops.{part}",)
    # Such as SDPBackend, which is not to be found under its qualified name.
    if isinstance(part, type) and str(part.__module__).startswith("torch."):
        is_there = vars(sys.modules.get(part.__module__, torch)).get(part.__name__) is part
        is_renamed = is_there and part.__name__ != part.__qualname__
        return (
            (pkgutil.resolve_name, (f"{part.__module__}:{part.__name__}",)) if is_renamed else None
        )
    return _reduced_by_dynamo(part, torch) if "torch._dynamo" in sys.modules else None


def _with_64_bits(values: np.ndarray) -> Any:
    """By default, JAX would quietly narrow the array to 32 bits."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.device_put(values)


def _reduced_stream(stream: Any) -> tuple[Any, ...] | None:
    """CuPy would pickle its handle, which means nothing elsewhere, and destroy it with the copy."""
    kind = type(stream)
    if kind.__module__ == "cupy.cuda.stream":
        null, per_thread = stream.ptr == 0, stream.ptr == kind.ptds.ptr
        return kind, (null, not (null or per_thread) and stream.is_non_blocking, per_thread)
    return (kind, (None, stream.priority)) if kind.__module__ == "torch.cuda.streams" else None


def _reduced_by_dynamo(part: Any, torch: Any) -> tuple[Any, ...] | None:
    """PyTorch refuses a compiled function, and drops `dynamic` and a module's own `compile()`."""
    if isinstance(part, types.FunctionType) and "_torchdynamo_orig_callable" in vars(part):
        cells = dict(zip(part.__code__.co_freevars, part.__closure__ or (), strict=True))
        if "/_dynamo/" in part.__code__.co_filename and "self" in cells:
            return operator.call, (cells["self"].cell_contents, _innermost(part))
    elif isinstance(part, torch._dynamo.eval_frame.OptimizeContext):
        kind, arguments, _ = part.__reduce__()
        options = {"fullgraph": part.fullgraph, "compiler_config": part.compiler_config}
        return functools.partial(kind, dynamic=part._dynamic, **options), arguments
    elif isinstance(part, torch.nn.Module) and (call := vars(part).get("_compiled_call_impl")):
        make, arguments, state, *_ = part.__reduce_ex__(2)
        return make, arguments, state | {"_compiled_call_impl": call}
    return None


def _innermost(compiled: Any) -> Any:
    """A library's function is wrapped once more before it is compiled."""
    function = compiled._torchdynamo_orig_callable
    is_wrapper = "/_dynamo/" in getattr(getattr(function, "__code__", None), "co_filename", "")
    return getattr(function, "__wrapped__", function) if is_wrapper else function


def _reduced_extension(module: types.ModuleType) -> tuple[Any, ...] | None:
    """One that was loaded from a build folder, as by PyTorch's `load_inline`, has no import."""
    file, name = vars(module).get("__file__") or "", module.__name__
    if not file.endswith(".so") or file.startswith(INSTALLED) or "." in name:
        return None
    if importlib.machinery.PathFinder.find_spec(name):
        return None
    return _loaded_extension, (name, file, "torch.utils.cpp_extension" in sys.modules)


@functools.cache
def _loaded_extension(name: str, file: str, needs_torch: bool) -> types.ModuleType:
    if needs_torch:
        importlib.import_module("torch")
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
