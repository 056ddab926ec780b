"""One version's use of another's inputs."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpubench.model.application import Inputs
from gpubench.model.calling import describe, evaluate
from gpubench.model.errors import GpubenchError
from gpubench.model.parameter import Config

if TYPE_CHECKING:
    from gpubench.model.workload import Workload


@dataclass(frozen=True, eq=False)
class Loan:
    """`convert` is the borrower's `setup` or `args`, and `receivers` its arguments that get the
    inputs. With no receivers, it gets them all by position.
    """

    lender: "Workload"
    convert: Callable[..., Any] | None
    receivers: tuple[str, ...]
    with_reference: bool
    with_counts: bool

    def arguments(self, inputs: Inputs, config: Config) -> Any:
        offered = copy.deepcopy(self.lender.offered(inputs))
        if self.convert is None:
            return list(offered.values())
        if not self.receivers:
            return evaluate(functools.partial(self.convert, *offered.values()), config)
        if len(self.receivers) > len(offered):
            raise GpubenchError(
                f"`{describe(self.convert)}` takes {', '.join(self.receivers)}, which are no "
                f"parameters, but {self.lender.app.name} has only {len(offered)} inputs to share."
            )
        by_name = offered.keys() >= set(self.receivers)
        values = [offered[name] for name in self.receivers] if by_name else offered.values()
        given = dict(zip(self.receivers, values, strict=False))
        return evaluate(functools.partial(self.convert, **given), config)
