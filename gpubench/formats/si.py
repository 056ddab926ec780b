"""Other tools' spellings of units, in SI."""

import re
import unicodedata
from functools import lru_cache

_FRACTIONS = {"": 1.0, "m": 1e-3, "u": 1e-6, "\u03bc": 1e-6, "n": 1e-9}
_FRACTIONS |= {"milli": 1e-3, "mili": 1e-3, "micro": 1e-6, "nano": 1e-9}  # T4 files have one l
SECONDS = {
    prefix + second: factor
    for prefix, factor in _FRACTIONS.items()
    for second in ("s", "sec", "secs", "second", "seconds")
}
_FIXED = {
    **dict.fromkeys(("%", "percent"), (0.01, "1")),
    **{"W": (1.0, "W"), "mW": (1e-3, "W"), "kW": (1e3, "W")},
    **{"J": (1.0, "J"), "mJ": (1e-3, "J"), "uJ": (1e-6, "J"), "nJ": (1e-9, "J")},
    "°C": (1.0, "degC"),
}
_COUNTED = {"b": "B", "byte": "B", "hz": "Hz", "flop": "op", "op": "op"}
_MULTIPLE = re.compile(r"([kmgtp]?)(i?)(byte|b|hz|flop|op|cycle|inst|sector|request|warp|thread)s?")


def seconds_in(unit: str) -> float | None:
    return SECONDS.get(unicodedata.normalize("NFKC", unit).strip().lower())


@lru_cache(1024)
def in_si(unit: str, kilo: int = 1000) -> tuple[float, str]:
    """The factor and the SI unit. One that is not known stays as it is, with a factor of 1."""
    unit = re.sub(r"(?i)^([kmgtp]?flop)s$", r"\1/s", unit.strip())
    above, *below = (_simple(part.strip(), kilo) for part in unit.split("/"))
    factor, name = above
    for divisor, per in below:
        factor, name = factor / divisor, f"{name}/{per}"
    return factor, "Hz" if name == "cycle/s" else name


def _simple(unit: str, kilo: int) -> tuple[float, str]:
    if factor := seconds_in(unit):
        return factor, "s"
    if match := _MULTIPLE.fullmatch(unit.lower()):
        prefix, binary, counted = match.groups()
        power = "kmgtp".index(prefix) + 1 if prefix else 0
        return float(1024 if binary else kilo) ** power, _COUNTED.get(counted, counted)
    return _FIXED.get(unit, (1.0, unit))
