"""The switches of PyTorch and JAX that decide which kernels run, carried to another process."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

Values = dict[tuple[str, str], Any]
Switch = tuple[Callable[[], Any], Callable[[Any], Any]]

# Each getter and its setter.
TORCH_FUNCTIONS = {
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "get_num_threads": "set_num_threads",
    "is_grad_enabled": "set_grad_enabled",
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
    **{
        f"backends.cuda.{kind}_sdp_enabled": f"backends.cuda.enable_{kind}_sdp"
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
}
# The newer `fp32_precision` follows the older switches, which it overrides.
TORCH_ATTRIBUTES = (
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cudnn.enabled",
    "backends.cudnn.benchmark",
    "backends.cudnn.deterministic",
    "backends.cudnn.allow_tf32",
    "backends.mkldnn.enabled",
    "backends.fp32_precision",
    "backends.cuda.matmul.fp32_precision",
    "backends.cudnn.conv.fp32_precision",
    "backends.cudnn.rnn.fp32_precision",
)
JAX_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_jit")


def current() -> Values:
    """Those of the libraries that are loaded here."""
    found = {}
    for name, (read, _) in _switches():
        with contextlib.suppress(AttributeError, RuntimeError):  # this release lacks it
            found[name] = read()
    return found


def apply(values: Values) -> None:
    """Set those that differ, in the libraries that are loaded here."""
    for name, (read, change) in _switches():
        with contextlib.suppress(AttributeError, RuntimeError):
            if name not in values or read() == values[name]:
                continue
        if name in values:
            change(values[name])


def _switches() -> Iterator[tuple[tuple[str, str], Switch]]:
    if torch := sys.modules.get("torch"):
        # As text, so that a worker need not import PyTorch to read them.
        yield (
            ("torch", "device"),
            (lambda: str(torch.get_default_device()), torch.set_default_device),
        )
        yield (
            ("torch", "dtype"),
            (
                lambda: str(torch.get_default_dtype()).removeprefix("torch."),
                lambda name: torch.set_default_dtype(getattr(torch, name)),
            ),
        )
        for getter, setter in TORCH_FUNCTIONS.items():
            yield ("torch", getter), (partial(_call, torch, getter), partial(_call, torch, setter))
        for path in TORCH_ATTRIBUTES:
            yield ("torch", path), (partial(_member, torch, path), partial(_set, torch, path))
    if jax := sys.modules.get("jax"):
        for name in JAX_OPTIONS:
            read = partial(getattr, jax.config, name)
            yield ("jax", name), (read, partial(jax.config.update, name))


def _member(module: Any, path: str) -> Any:
    return reduce(getattr, path.split("."), module)


def _call(module: Any, path: str, *arguments: Any) -> Any:
    return _member(module, path)(*arguments)


def _set(module: Any, path: str, value: Any) -> None:
    owner, _, name = path.rpartition(".")
    setattr(_member(module, owner), name, value)
