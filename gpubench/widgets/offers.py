"""The workloads that a widget offers, and the code that would run them."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpubench.api.catalogue import apps
from gpubench.model.application import Application
from gpubench.model.errors import GpubenchError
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
        functions = [getattr(self.workload, name) for name in FUNCTION_FIELDS]
        named = [
            argument.name
            for function in filter(callable, [*functions, *self.workload.constraints])
            for argument in inspect.signature(function).parameters.values()
            if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
        ]
        return [Parameter(name, kind=object) for name in dict.fromkeys([*self.initial, *named])]

    def code(self) -> str:
        """How the notebook would name it."""
        if self.bundled:
            return repr(self.name)
        variables = list(vars(sys.modules["__main__"]).items())
        names = (n for n, value in variables if value is self.workload and not n.startswith("_"))
        return next(names, f"explorer.apps[{self.name!r}]")


def offers(own: Any) -> dict[str, Offer]:
    """The user's workloads, given as a list or by label, and then the bundled ones."""
    if not isinstance(own, Mapping):
        items = [] if own is None else own if isinstance(own, list) else [own]
        own = {getattr(i[0] if isinstance(i, tuple) else i, "name", i): i for i in items}
        if len(own) < len(items):
            raise GpubenchError("Two of those workloads share a name. Label them with a dict.")
    found = {name: Offer(name, app, bundled=True) for name, app in apps().items()}
    mine = {}
    for name, item in own.items():
        workload, initial = item if isinstance(item, tuple) else (item, {})
        if isinstance(workload, str) and workload in found:
            mine[workload] = Offer(workload, found[workload].workload, initial, bundled=True)
        elif isinstance(workload, Application | Kernel) and isinstance(initial, Mapping):
            mine[name] = Offer(name, workload, initial)
        else:
            raise GpubenchError(
                f"Cannot offer {item!r}. Give an Application, a Kernel or (workload, params dict)."
            )
    return mine | {name: offer for name, offer in found.items() if name not in mine}


def call_text(function: str, arguments: Sequence[str], keywords: Mapping[str, Any]) -> str:
    parts = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    line = f"gb.{function}({', '.join(parts)})"
    if len(line) <= LINE_LENGTH:
        return line
    return "".join([f"gb.{function}(\n", *(f"    {part},\n" for part in parts), ")"])
