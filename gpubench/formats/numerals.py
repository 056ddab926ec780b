"""Numbers in text, whose decimal mark the whole file settles."""

import math
import re
from collections.abc import Iterable
from typing import Any

from gpubench.formats.sheets import Row

POINT, COMMA = ".", ","
GAPS = frozenset(("", "na", "n/a", "#n/a", "nan", "-nan", "no data", "-"))
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)([1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}}|\d*)"
        rf"(\{mark}\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in ((POINT, COMMA), (COMMA, POINT))
}


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark with which the text is a number."""
    text = _SPACED.sub("", text).replace("\u2212", "-")
    return {
        mark: float(text.replace(COMMA if mark == POINT else POINT, "").replace(mark, POINT))
        for mark, grammar in _GRAMMARS.items()
        if grammar.fullmatch(text)
    }


class Numerals:
    """For a tool that writes 1234.5, and a spreadsheet that may have made it 1.234,5."""

    advice = "save all numbers with a decimal point and no thousands separator"

    def __init__(self, cells: Iterable[str]) -> None:
        self._readings = {text: readings(text) for text in set(cells)}
        certain = (found for found in self._readings.values() if len(found) == 1)
        self.marks = {mark for found in certain for mark in found}

    def is_number(self, text: str) -> bool:
        return bool(self._readings.get(text) or readings(text))

    def number(self, text: str, row: Row, column: str) -> float:
        found = self._readings.get(text) or readings(text)
        if not found:
            cause = "which is not a number; correct it, or remove the row if it is a note or total"
        elif mark := self._mark(text, found):
            return found[mark]
        else:
            cause = f"whose mark may stand for decimals or thousands; {self.advice}"
        raise ValueError(f"line {row.line} has {text[:40]!r} in column {column!r}, {cause}")

    def number_or_gap(self, text: str, row: Row, column: str) -> float:
        return math.nan if text.lower() in GAPS else self.number(text, row, column)

    def whole(self, text: str, row: Row, column: str) -> int:
        if re.fullmatch(r"-?[0-9]{1,30}", text):
            return int(text)
        if not (value := self.number(text, row, column)).is_integer():
            raise ValueError(
                f"line {row.line} has {text[:40]!r} in column {column!r}, where a whole number "
                "is needed; correct it, or remove the row if it is a total"
            )
        return int(value)

    def label(self, text: str, row: Row, column: str) -> Any:
        if not self.is_number(text):
            return text
        is_whole = self.number(text, row, column).is_integer()
        return (self.whole if is_whole else self.number)(text, row, column)

    def _mark(self, text: str, found: dict[str, float]) -> str | None:
        if text.count(POINT) > 1 and COMMA not in text:
            return None  # what a spreadsheet that expects decimal commas makes of 2.488727
        if len(set(found.values())) == 1:
            return next(iter(found))
        if len(self.marks) == 1:
            return next(iter(self.marks))
        return POINT if not self.marks and POINT in text else None


def plain_label(text: str) -> Any:
    """A number if C would have printed it so, and otherwise the text."""
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) else text
