"""The workloads that a widget offers, and the code that would run them."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpubench.api.catalogue import apps
from gpubench.model.application import Application
from gpubench.model.errors import GpubenchError, unknown
from gpubench.model.kernel import Kernel
from gpubench.model.one_launch import FUNCTION_FIELDS
from gpubench.model.parameter import Parameter

LINE_LENGTH = 80


@dataclass(frozen=True)
class Offer:
    """`initial` holds values to start the fields with."""

    name: str
    workload: Application | Kernel
    initial: Mapping[str, Any] = field(default_factory=dict)
    bundled: bool = False

    @property
    def app(self) -> Application:
        """What is declared. A Kernel declares nothing, like the base class."""
        return self.workload if isinstance(self.workload, Application) else Application()

    def parameters(self) -> list[Parameter]:
        if isinstance(self.workload, Application):
            return list(self.workload.parameters)
        kernel = self.workload
        functions = [*(getattr(kernel, name) for name in FUNCTION_FIELDS), *kernel.constraints]
        problem = _takes(kernel.args) if kernel.problem is None else kernel.problem
        names = [*self.initial, *problem, *(name for each in functions for name in _takes(each))]
        return [Parameter(n, kind=object, tuning=n not in problem) for n in dict.fromkeys(names)]

    def ticked(self, name: str) -> list[str]:
        """The initial values of an application's `problem_size` or `variant`."""
        value = self.initial.get(name, []) if self.app.name else []
        return [value] if isinstance(value, str) else list(value)

    def code(self, widget: str) -> str:
        """How the notebook would name it: by its variable, or else through the `widget`."""
        if self.bundled:
            return repr(self.name)
        variables = list(vars(sys.modules["__main__"]).items())
        names = (n for n, value in variables if value is self.workload and not n.startswith("_"))
        return next(names, f"{widget}.apps[{self.name!r}]")


def _takes(function: Any) -> list[str]:
    arguments = inspect.signature(function).parameters.values() if callable(function) else ()
    return [a.name for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]


def offers(own: Any) -> dict[str, Offer]:
    """The user's workloads, given as a list or by label, and then the bundled ones."""
    if not isinstance(own, Mapping):
        items = [] if own is None else own if isinstance(own, list) else [own]
        firsts = (item[0] if isinstance(item, tuple) and item else item for item in items)
        own = {str(getattr(f, "name", f)): item for f, item in zip(firsts, items, strict=True)}
        if len(own) < len(items):
            raise GpubenchError("Two of those workloads share a name. Label them with a dict.")
    found = {name: Offer(name, app, bundled=True) for name, app in apps().items()}
    mine = {}
    for name, item in own.items():
        workload, initial = item if isinstance(item, tuple) and len(item) == 2 else (item, {})
        if not isinstance(initial, Mapping) or not isinstance(workload, str | Application | Kernel):
            raise GpubenchError(
                f"Cannot offer {item!r}. Give an Application, a Kernel or (workload, params dict)."
            )
        if isinstance(workload, str):
            if workload not in found:
                raise unknown("application", workload, found)
            mine[workload] = Offer(workload, found[workload].workload, initial, bundled=True)
        else:
            mine[name] = Offer(name, workload, initial)
    return mine | {name: offer for name, offer in found.items() if name not in mine}


def call_text(
    function: str, what: str, params: Mapping[str, Any], keywords: Mapping[str, Any]
) -> str:
    """On one line if it fits; else a line or more each for the three groups of arguments."""
    pairs = [f"{name!r}: {value!r}" for name, value in params.items()]
    named = [f"{name}={value!r}" for name, value in keywords.items()]
    line = f"gb.{function}({what}, {{{', '.join(pairs)}}}, {', '.join(named)})"
    if len(line) <= LINE_LENGTH:
        return line
    groups = [what, f"{{{_filled(pairs, indent=5)}}}", _filled(named, indent=4)]
    return "".join([f"gb.{function}(\n", *(f"    {group},\n" for group in groups), ")"])


def _filled(parts: list[str], indent: int) -> str:
    lines = parts[:1]
    for part in parts[1:]:
        if indent + len(f"{lines[-1]}, {part},") <= LINE_LENGTH:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return f",\n{' ' * indent}".join(lines)
