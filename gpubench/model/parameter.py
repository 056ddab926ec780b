"""Declared parameters, and the values that one point gives them."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpubench.model.errors import GpubenchError, unknown


class Config(dict[str, Any]):
    """Parameter values by name, also readable as attributes: `config.n`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no parameter {name!r}") from None


@dataclass(frozen=True)
class Parameter:
    """One knob of an application.

    A problem parameter says what is computed; one with `tuning=True` says how. `kind` is int,
    float, bool or str. `values` are those worth trying, and for str the only ones allowed.
    """

    name: str
    description: str = ""
    _: KW_ONLY
    default: Any = None
    tuning: bool = False
    values: Sequence[Any] = ()
    kind: type = int
    minimum: float = 1
    maximum: float = math.inf

    def accept(self, value: Any) -> Any:
        """`value` as this parameter's kind, or an error that says what is allowed."""
        if self.kind is object:
            return value
        if self.kind is str:
            if not isinstance(value, str) or (self.values and value not in self.values):
                raise unknown(self.name, value, self.values)
            return str(value)
        if self.kind is bool:
            if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
                raise GpubenchError(f"{self.name}={value!r} must be True or False.")
            return bool(value)
        return self._accept_number(value)

    def _accept_number(self, value: Any) -> Any:
        if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
            number = self.kind(value)
            if number == value and self.minimum <= number <= self.maximum:
                return number
        wanted = "a whole number" if self.kind is int else "a number"
        upper = f" to {self.maximum:,}" if math.isfinite(self.maximum) else " up"
        hint = " To sweep several values, use a list." if isinstance(value, tuple | set) else ""
        raise GpubenchError(
            f"{self.name}={value!r} cannot be used: give {wanted} from {self.minimum:,}{upper}."
            + hint
        )
