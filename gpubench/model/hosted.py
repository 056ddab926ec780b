"""What functions and programs have in common: the host runs them, and no back end."""

import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar

from gpubench.model.application import Application, Counts, Inputs, Outputs
from gpubench.model.calling import evaluate, named
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError, unknown
from gpubench.model.parameter import Config, Parameter
from gpubench.model.workload import Workload

HOST = "host"
COUNTS = ("operations", "bytes_read", "bytes_written")
TOLERANCES = ("rtol", "atol")


def check_shared_fields(given: Any) -> None:
    if not isinstance(given.name, str):
        raise GpubenchError(f"name={given.name!r} must be text.")
    rules = given.constraints
    if not isinstance(rules, list | tuple) or not all(map(callable, rules)):
        raise GpubenchError(
            f"constraints={rules!r} must be a list of functions, such as [lambda n: n <= 256]."
        )
    if not (given.reference is None or callable(given.reference)):
        raise GpubenchError(
            "reference must be a function. For fixed answers, use reference=lambda *args: answer."
        )
    if isinstance(given.problem, str):
        raise GpubenchError(f"problem={given.problem!r} must be a list: [{given.problem!r}].")


def taken_by(functions: Iterable[Any], names: Collection[str]) -> set[str]:
    return {name for each in functions if callable(each) for name in named(each, names)}


class Hosted(Application):
    """`given` is the user's Function or Command."""

    variants = ()

    def __init__(self, given: Any, names: Collection[str], problem: Collection[str]) -> None:
        self.given, self.name = given, given.name
        self.problem = sorted(problem if given.problem is None else given.problem)
        for name in set(self.problem) - set(names):
            raise unknown("problem parameter", name, names)
        self.parameters = [Parameter(n, kind=object, tuning=n not in self.problem) for n in names]
        fields = (getattr(given, name) for name in (*COUNTS, *TOLERANCES))
        self.taken = taken_by([*fields, *given.constraints], names)


class HostedWorkload(Workload):
    """`uses_gpu` is what its code suggests, which settles "auto". `helped_by_gpu` says that its
    reference or its lender needs one. `source` is kept in results.
    """

    app: Hosted
    hosted: ClassVar[bool] = True
    uses_gpu = helped_by_gpu = False
    source = ""

    def suits(self, device: Device) -> bool:
        return super().suits(device) and (device.kind == "gpu") == self.uses_gpu

    def seen_on(self, device: Device) -> Device:
        """Under the name that kernels have there, with no claim that OpenCL takes part."""
        if device.backend == "cuda":
            return device
        identifier = HOST if device.kind == "cpu" else device.id
        return dataclasses.replace(device, id=identifier, backend=HOST, driver=self.platform())

    def platform(self) -> str:
        """What stands for a driver."""
        raise NotImplementedError

    def recipe(self, config: Config) -> str:
        """All that decides a point's build, if it has one."""
        return ""

    def revision(self, config: Config) -> str:
        """What else outside Python could change a point's result."""
        return ""

    def data_files(self, config: Config) -> list[Path]:
        """Files that a point is given, of which it may read some and write others."""
        return []

    def counts(self, config: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        return Counts(*(evaluate(getattr(self.app.given, name), config) for name in COUNTS))

    def tolerances(self, config: Config) -> tuple[float | None, Any]:
        return evaluate(self.app.given.rtol, config), evaluate(self.app.given.atol, config)

    def unused(self, used: Collection[str], by: str) -> list[str]:
        lent = self.loan.lender.problem_names if self.loan else ()
        return [
            f"The parameter {name!r} is named by {by} of {self.app.name}, so it changes nothing. "
            "Check its spelling."
            for name in self.parameters
            if name not in (*used, *self.app.taken, *lent, "threads")
        ]
