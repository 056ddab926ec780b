"""The space that Triton's Configs give, and which of a request's parameters are for its kernels."""

import contextlib
import functools
import sys
import types
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gpubench.core import triton_objects
from gpubench.core.errors import GpubenchError
from gpubench.core.fingerprint import INSTALLED
from gpubench.core.parameters import Config, arguments_of
from gpubench.core.space import Space, with_points
from gpubench.core.triton_objects import OPTIONS, configs_in, is_kernel, jitted, points_of

# A longer list or dict holds data, not a choice of kernels.
MOST_MEMBERS = 64


def kernels_of(function: Any) -> list[Any]:
    """The kernels that a function refers to, itself or through the user's other code.

    A space is needed before anything runs, so this cannot be observed. What is launched is checked.
    """
    found = _reached(function, (), {}) if "triton" in sys.modules else ()
    return list({id(kernel): kernel for kernel in found}.values())


def _reached(value: Any, names: Collection[str], seen: dict[Any, Any]) -> Iterator[Any]:
    """`names` are those in the code that led here, which may be a module's members."""
    key = (id(value), id(names) if isinstance(value, types.ModuleType) else 0)
    if key in seen:
        return
    seen[key] = value, names  # kept, so that their ids stay theirs
    if is_kernel(value):
        yield value
        return
    if isinstance(value, types.FunctionType):
        is_own = not value.__code__.co_filename.startswith(INSTALLED)
        names = dict.fromkeys(_names_in(value.__code__) if is_own else ())
    for part in _parts(value, names):
        yield from _reached(part, names, seen)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else ()


def _parts(value: Any, names: Collection[str]) -> Iterator[Any]:
    if isinstance(value, types.FunctionType):
        yield from (value.__globals__.get(name) for name in names)
        yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                yield cell.cell_contents
    elif isinstance(value, types.ModuleType):
        yield from (vars(value).get(name) for name in names if _is_own(value.__name__))
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        yield from members if len(members) <= MOST_MEMBERS else ()
    elif isinstance(value, type):
        yield from (*vars(value).values(), *value.__bases__) if _is_own(value.__module__) else ()
    elif _is_own(type(value).__module__):
        yield from (type(value), *getattr(value, "__dict__", {}).values())


def _is_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or bool(file and not file.startswith(INSTALLED))


def with_configs_unpacked(space: Space, function: Any) -> Space:
    """A parameter whose values are Configs gives way to their constants and options.

    Where the request gives one of those itself, that holds.
    """
    takes = [argument.name for argument in arguments_of(function)]
    for name, values in space.values.items():
        chooses_a_kernel = name in takes and any(map(is_kernel, values))
        if chooses_a_kernel or not all(map(configs_in, values)):
            continue
        rows = iter(points_of([config for value in values for config in configs_in(value)]))
        own = {id(value): [next(rows) for _ in configs_in(value)] for value in values}
        points = [
            (others := {n: v for n, v in point.items() if n != name}) | row | others
            for point in space
            for row in own[id(point[name])]
        ]
        return with_configs_unpacked(with_points(space, points), function)
    return space


def with_own_configs(space: Space, function: Any, problem: Collection[str]) -> Space:
    """For a search: the Configs of the function's autotuned kernel, unless the request has some."""
    tuned = [kernel for kernel in kernels_of(function) if len(configs_in(kernel)) > 1]
    choices = list(map(points_of, tuned))
    if not choices or any(space.values.keys() & rows[0].keys() for rows in choices):
        return space
    if all(rows == choices[0] for rows in choices):
        return space.joined(Space.from_points(choices[0]))
    if set(space.swept) - set(problem):
        return space
    names = [jitted(kernel).__name__ for kernel in tuned]
    raise GpubenchError(
        f"{' and '.join(names)} each have their own triton.Configs. Say which to tune, beside the "
        f"other parameters: {{'config': {names[0]}.configs}}."
    )


def offered(
    config: Config, function: Any, unfilled: Collection[str], tuning: Collection[str]
) -> Config:
    """The values that a function can take at a point. `unfilled` are the arguments that it needs.

    Where it names no constant or option, the one that is no parameter gets the point's Config.
    """
    if "num_warps" not in config or "triton" not in sys.modules:
        return config
    values, takes = triton_objects.given(config), [each.name for each in arguments_of(function)]
    others = [name for name in unfilled if name not in (*config, *OPTIONS)]
    if len(others) == 1 and set(takes).isdisjoint(tuning) and others[0].islower():
        own = {name: value for name, value in values.items() if name in tuning}
        values[others[0]] = triton_objects.config_of(own)
    values |= {n: OPTIONS.get(n) for n in unfilled if n in (*config, *OPTIONS) and n not in values}
    return Config({n: value for n, value in values.items() if n != "pre_hook" or n in takes})


def constants_of(kernel: Any) -> list[str]:
    """The names of its `tl.constexpr` arguments."""
    arguments = arguments_of(jitted(kernel).fn)
    return [each.name for each in arguments if "constexpr" in str(each.annotation)]


def meant_for_kernels(kernels: Sequence[Any], tuning: Collection[str]) -> set[str]:
    """Which of a request's tuning parameters are for Triton."""
    if kernels:
        return {n for kernel in kernels for n in (*constants_of(kernel), *OPTIONS) if n in tuning}
    has_configs = "triton" in sys.modules and "num_warps" in tuning  # for a library's kernel
    return set(tuning) if has_configs else set()


def source_of(kernels: Sequence[Any]) -> list[str]:
    """The text of each of them, after that of its helpers."""
    functions = (each for kernel in kernels for each in triton_objects.with_helpers(kernel)[::-1])
    return list(dict.fromkeys("".join(triton_objects.source_of(each)[0]) for each in functions))
