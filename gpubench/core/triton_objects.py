"""Triton's kernels and Configs as plain values: to send to workers, to fingerprint and to label.

Triton is optional, so nothing here imports it. Whoever has one of its objects has done that.
"""

import ast
import contextlib
import inspect
import linecache
import pkgutil
import sys
import textwrap
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# The fields of a Config besides its `kwargs`, with their defaults.
OPTIONS: Mapping[str, Any] = {
    "num_warps": 4,
    "num_stages": 3,
    "num_ctas": 1,
    "maxnreg": None,
    "ir_override": None,
    "pre_hook": None,
}
# The label of what one Config lacks, as of any parameter that a point does not have.
ABSENT = "not applicable"
ALWAYS_SHOWN = ("num_warps", "num_stages")
# What a kernel gathers in the process that launches it.
COMPILED_STATE = {"device_caches", "_hash_lock", "__globals__", "hash", "used_global_vals"}
COMPILED_STATE |= {"CompiledKernel", "compile", "ASTSource"}
TUNED_STATE = {"cache", "nargs", "best_config", "configs_timings", "bench_time", "do_bench"}
TUNED_STATE |= {"restore_copies"}
# The arguments of `triton.jit`, as a kernel keeps them.
JIT_SETTINGS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def _is(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(f"triton.{module}"), name, ()))


def is_config(value: Any) -> bool:
    return _is(value, "runtime.autotuner", "Config")


def is_autotuned(value: Any) -> bool:
    return _is(value, "runtime.autotuner", "Autotuner")


def is_compiled(value: Any) -> bool:
    """Whether it is what a launch returns."""
    return _is(value, "compiler.compiler", "CompiledKernel")


def is_interpreted(value: Any) -> bool:
    return _is(value, "runtime.interpreter", "InterpretedFunction")


def is_jitted(value: Any) -> bool:
    """Whether it is a kernel or a helper with no further decorator around it."""
    return "triton" in sys.modules and (
        _is(value, "runtime.jit", "JITCallable") or is_interpreted(value)
    )


def is_kernel(value: Any) -> bool:
    """Whether it is under `triton.jit`, with or without `autotune` and `heuristics`."""
    return "triton" in sys.modules and (
        _is(value, "runtime.jit", "KernelInterface") or is_jitted(value)
    )


def layers(kernel: Any) -> Iterator[Any]:
    """A kernel's decorators from the outermost, down to `triton.jit`."""
    while is_kernel(kernel):
        yield kernel
        kernel = kernel.fn


def jitted(kernel: Any) -> Any:
    return list(layers(kernel))[-1]


def configs_in(value: Any) -> Sequence[Any]:
    """Those of a Config, a list of them or an autotuned kernel. Anything else has none."""
    if isinstance(value, list | tuple):
        return value if all(map(is_config, value)) else ()
    if is_config(value):
        return [value]
    return next((layer.configs for layer in layers(value) if is_autotuned(layer)), ())


def values_of(config: Any) -> dict[str, Any]:
    """A Config's constants and options, less the rarer options that it leaves at their defaults."""
    options = {name: getattr(config, name, default) for name, default in OPTIONS.items()}
    given = {n: v for n, v in options.items() if v is not None}
    return config.kwargs | {
        name: value
        for name, value in given.items()
        if name not in config.kwargs and (name in ALWAYS_SHOWN or value != OPTIONS[name])
    }


def points_of(configs: Any) -> list[dict[str, Any]]:
    """A point for each Config that `configs_in` finds, with the names that any of them has."""
    rows = list(map(values_of, configs_in(configs)))
    names = sorted({name: None for row in rows for name in row}, key=OPTIONS.__contains__)
    absent = {name: OPTIONS.get(name) or ABSENT for name in names}
    return [absent | row for row in rows]


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """A point's values, less those of names that its Config lacks and others have."""
    return {n: v for n, v in values.items() if not (isinstance(v, str) and v == ABSENT)}


def config_of(values: Mapping[str, Any]) -> Any:
    import triton

    options = {name: value for name, value in values.items() if name in OPTIONS}
    return triton.Config({n: v for n, v in values.items() if n not in OPTIONS}, **options)


def source_of(kernel: Any) -> tuple[list[str], int]:
    """The lines of a jitted function with its decorators, and the number of the first."""
    if hasattr(kernel, "raw_src"):
        return kernel.raw_src, kernel.starting_line_number
    with contextlib.suppress(OSError):  # the interpreter can do without
        return inspect.getsourcelines(kernel.fn)
    return [], 0


def _definition(kernel: Any) -> Any:
    text = getattr(kernel, "src", None) or textwrap.dedent("".join(source_of(kernel)[0]))
    definition: Any = ast.parse(text or "def unknown(): pass").body[0]
    definition.decorator_list = []
    return definition


def named_globals(kernel: Any) -> dict[str, Any]:
    """The globals that a jitted function names, also in annotations, which have no bytecode."""
    definition, variables = _definition(kernel), kernel.fn.__globals__
    in_body, in_signature = (
        [node for node in ast.walk(part) if isinstance(node, ast.Name)]
        for part in (definition, definition.args)
    )
    local = {*kernel.fn.__code__.co_varnames, *kernel.fn.__code__.co_freevars}
    local |= {node.id for node in in_body if isinstance(node.ctx, ast.Store)}
    names = ({node.id for node in in_body} - local) | {node.id for node in in_signature}
    return {name: variables[name] for name in sorted(names & variables.keys())}


def with_helpers(kernel: Any) -> list[Any]:
    """A kernel's jitted function, and those that it calls, other than Triton's own."""
    found = [jitted(kernel)]
    for function in found:
        cells = [cell.cell_contents for cell in function.fn.__closure__ or ()]
        for each in filter(is_jitted, [*named_globals(function).values(), *cells]):
            if not is_tritons(each) and all(each is not other for other in found):
                found.append(each)
    return found


def is_tritons(kernel: Any) -> bool:
    """Whether it is a part of the language, as `tl.sum` is."""
    return str(jitted(kernel).fn.__module__).partition(".")[0] == "triton"


def _lasting_state(kernel: Any) -> dict[str, Any]:
    passing = TUNED_STATE if is_autotuned(kernel) else COMPILED_STATE
    return {name: value for name, value in vars(kernel).items() if name not in passing}


def identity(kernel: Any) -> Any:
    """What decides a kernel's code, wherever in a file or a notebook it stands."""
    if not is_jitted(kernel):
        return _lasting_state(kernel)
    if is_tritons(kernel):
        return kernel.fn.__module__, kernel.__name__, sys.modules["triton"].__version__
    settings = [getattr(kernel, name, None) for name in (*JIT_SETTINGS, "pre_run_hooks")]
    return kernel.fn, ast.dump(_definition(kernel)), named_globals(kernel), settings


def reduced(kernel: Any) -> tuple[Any, ...]:
    """How to pickle a kernel: with its source, which a worker cannot find for a notebook's cell."""
    if is_jitted(kernel) and is_tritons(kernel):
        return pkgutil.resolve_name, (f"{kernel.fn.__module__}:{kernel.fn.__qualname__}",)
    state, variables = _lasting_state(kernel), {}
    if is_autotuned(kernel):  # what Triton has chosen for the user is what they would measure
        state |= {"cache": kernel.cache, "restore_copies": {}}
    if is_jitted(kernel):
        state["raw_src"], state["starting_line_number"] = source_of(kernel)
        variables = named_globals(kernel)
    return _blank, (type(kernel),), (state, variables), None, None, _restore


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _restore(kernel: Any, pickled: tuple[dict[str, Any], dict[str, Any]]) -> None:
    state, variables = pickled
    vars(kernel).update(state)
    if not is_jitted(kernel):
        return
    kernel.fn.__globals__.update(variables)
    if is_interpreted(kernel):
        with _source_in_place(kernel):
            kernel.rewrite()
        return
    kernel.__globals__, kernel._hash_lock = kernel.fn.__globals__, threading.RLock()
    kernel.hash, kernel.used_global_vals = None, {}
    if hasattr(kernel, "create_binder"):
        kernel.device_caches = defaultdict(kernel.create_binder)


@contextlib.contextmanager
def _source_in_place(kernel: Any) -> Iterator[None]:
    """Let `inspect` find the lines that were sent."""
    file = kernel.fn.__code__.co_filename
    if kernel.raw_src:
        lines = ["\n"] * (kernel.starting_line_number - 1) + kernel.raw_src
        linecache.cache[file] = (0, None, lines, file)
    try:
        yield
    finally:
        linecache.cache.pop(file, None)
