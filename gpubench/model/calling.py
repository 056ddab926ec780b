"""Users' functions get the parameters that they name."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from gpubench.model.errors import GpubenchError


def arguments_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """None for a built-in that does not say."""
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return []


def describe(function: Callable[..., Any]) -> str:
    """A short name for messages, such as `lambda WG, WPT`."""
    name = getattr(function, "__name__", type(function).__name__)
    arguments = ", ".join(argument.name for argument in arguments_of(function))
    return f"lambda {arguments}" if name == "<lambda>" else f"{name}({arguments})"


def named(function: Callable[..., Any], available: Collection[str]) -> tuple[str, ...]:
    """The names in `available` that `function` takes; `**kwargs` takes them all.

    An argument with a default that names no parameter is left alone.
    """
    names = []
    for argument in arguments_of(function):
        if argument.kind is argument.VAR_KEYWORD:
            return tuple(available)
        if argument.kind is argument.VAR_POSITIONAL:
            continue
        if argument.name in available:
            names.append(argument.name)
        elif argument.default is argument.empty:
            raise GpubenchError(
                f"`{describe(function)}` takes {argument.name!r}, which is not a parameter "
                f"(those are: {', '.join(available) or 'none'}). Add it to the parameters, "
                "or give the argument a default."
            )
    return tuple(names)


def evaluate(value: Any, parameters: Mapping[str, Any]) -> Any:
    """`value` itself or, if it is a function, its result for the parameters that it names."""
    if not callable(value):
        return value
    return value(**{name: parameters[name] for name in named(value, parameters)})
