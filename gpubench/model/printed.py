"""Reading numbers from what a program printed."""

import math
import re
from collections import deque
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from gpubench.model.calling import arguments_of, describe
from gpubench.model.errors import GpubenchError
from gpubench.model.metric import Metric

TIME = "time"
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# Marks a reading that no Metric describes, so that it cannot pass for a probe's.
UNDECLARED = "printed:"
WHOLE = re.compile(r"\s*[+-]?\d{1,30}\s*")


def printed_metric(name: str) -> Metric:
    return Metric(name, "1", f"{name}, as printed")


class Parser:
    """`names` are those that are known before any output is; a lone function may give more."""

    def __init__(self, parse: Any) -> None:
        given = parse.items() if isinstance(parse, Mapping) else [(None, parse)] * bool(parse)
        self._rules = [(name, _checked(name, rule)) for name, rule in given]
        self.names = [each for name, rule in self._rules for each in _names(name, rule)]
        self.is_open = any(name is None and callable(rule) for name, rule in self._rules)

    def read(self, stdout: str, stderr: str) -> dict[str, int | float]:
        """Raises GpubenchError for what is not there, or is no number."""
        found: dict[str, Any] = {}
        for name, rule in self._rules:
            if callable(rule):
                answer = _asked(rule, stdout, stderr)
                is_several = name is None and isinstance(answer, Mapping)
                found |= answer if is_several else {name or TIME: answer}
            else:
                found |= _matched(name, rule, stdout, stderr)
        for name in (n for n in found if not (isinstance(n, str) and n.isidentifier())):
            raise GpubenchError(
                f"parse gave the name {name!r}. Use letters, digits and underscores."
            )
        return {name: _number(name, value) for name, value in found.items()}


def _checked(name: Any, rule: Any) -> re.Pattern[str] | Callable[..., Any]:
    if not (name is None or (isinstance(name, str) and name.isidentifier())):
        raise GpubenchError(f"parse has the key {name!r}. Use letters, digits and underscores.")
    if callable(rule):
        return rule
    if not isinstance(getattr(rule, "pattern", rule), str):
        raise GpubenchError(
            f"parse holds {rule!r}. Give a pattern, a function of the output, or a dict of those."
        )
    try:
        pattern = rule if isinstance(rule, re.Pattern) else re.compile(rule, re.MULTILINE)
    except re.error as error:
        raise GpubenchError(f"{rule!r} in parse is not a valid pattern: {error}.") from error
    if pattern.groups != 1 and not (name is None and pattern.groupindex):
        raise GpubenchError(
            f"The pattern {pattern.pattern!r} has {pattern.groups} groups. Put one around the "
            r"number, as in r'time: (\S+)', and write (?:...) for any other."
        )
    return pattern


def _names(name: str | None, rule: Any) -> list[str]:
    if name or callable(rule):
        return [name] if name else []
    return list(rule.groupindex) or [TIME]


def _asked(function: Callable[..., Any], stdout: str, stderr: str) -> Any:
    wants_both = any(argument.name == "stderr" for argument in arguments_of(function)[1:])
    try:
        return function(stdout, stderr=stderr) if wants_both else function(stdout)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise GpubenchError(f"`{describe(function)}` raised {cause}.") from error


def _matched(name: str | None, pattern: re.Pattern[str], *texts: str) -> dict[str, Any]:
    """The last match, since programs print their warm-up first and their summary last."""
    for text in texts:
        for match in deque(pattern.finditer(text), maxlen=1):
            return {name: match[1]} if name else match.groupdict() or {TIME: match[1]}
    raise GpubenchError(f"Nothing in the output matches '{pattern.pattern}'.")


def _number(name: str, value: Any) -> int | float:
    """Whole numbers stay whole, so that a checksum is compared exactly."""
    if isinstance(value, Integral) or (isinstance(value, str) and WHOLE.fullmatch(value)):
        return int(value)
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise GpubenchError(f"For {name}, the output gave {value!r:.80}: no number.") from None
    if name == TIME and not math.isfinite(number):
        raise GpubenchError(f"For {name}, the output gave {value!r}.")
    return number
