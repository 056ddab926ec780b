"""Tools' tables amid their log lines, as the tool wrote them or as a spreadsheet saved them."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpubench.formats.footers import is_summary
from gpubench.formats.unpacking import whole_text

MAX_TEXT_BYTES = 256 << 20
MAX_LINES = 5_000_000
BLANKS = " "
SEPARATORS = ",;\t|" + BLANKS
_COLOUR = re.compile(r"\x1b(\[[0-9;]*[A-Za-z]|\(B)")
_DECORATION = re.compile(r"[^\w%]|_")

Line = tuple[int, str]


class Row(NamedTuple):
    """`cells` are stripped, and end with the last filled one.

    `width` counts the empty ones after it too. A torn row has an unclosed quote.
    """

    line: int
    cells: list[str]
    width: int = 0
    is_torn: bool = False

    @property
    def text(self) -> str:
        return ",".join(self.cells)

    @property
    def first(self) -> str:
        return next(filter(None, self.cells), "")

    def refusal(self, cause: str) -> ValueError:
        return ValueError(f"line {self.line}, {self.text[:60]!r}, {cause}")


@dataclass
class Table:
    """A header and the lines up to the next one. `above` holds those before the first header."""

    header: Row
    separator: str
    above: list[Row] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.keys = [key(name) for name in self.header.cells]
        self.positions = {name: index for index, name in enumerate(self.keys) if name}

    def cell(self, row: Row, name: str) -> str:
        index = self.positions.get(name, len(row.cells))
        return row.cells[index] if index < len(row.cells) else ""

    def full_rows(self, optional: Collection[str] = ()) -> Iterator[Row]:
        """For a table with nothing else among its rows, and gaps only in `optional` columns."""
        width = len(self.header.cells)
        for row in self.rows:
            is_filled = all(self.cell(row, name) or name in optional for name in self.positions)
            if row.is_torn or not is_filled or not len(row.cells) <= width <= row.width:
                raise row.refusal(
                    f"does not fit the {len(self.positions)} columns named on line "
                    f"{self.header.line}; complete it, or remove it if it is a note or a total"
                )
            if is_summary(row.first) and row.first != self.rows[0].first:
                raise row.refusal("looks like a total; remove it")
            yield row


@lru_cache(1 << 14)
def key(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return _DECORATION.sub("", name).lower()


def read_lines(path: Path) -> list[Line]:
    text = whole_text(path, MAX_TEXT_BYTES)
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise ValueError(f"it has more than the limit of {MAX_LINES:,} lines; split it")
    return lines_of(text)


def lines_of(text: str) -> list[Line]:
    """The lines that hold anything, with their numbers, and without terminal colours."""
    plain = _COLOUR.sub("", text).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    numbered = enumerate(plain.split("\n"), 1)
    return [(number, line) for number, line in numbered if line.strip(SEPARATORS + '"')]


def split(line: Line, separator: str) -> Row:
    """Each line stands alone, so that a stray quote in a program's output swallows no row."""
    number, text = line
    if separator == BLANKS:
        cells = [cell.strip('"') for cell in text.split()]
        return Row(number, cells, len(cells))
    if '"' not in text:
        cells = text.split(separator)
    else:
        try:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"line {number} is malformed ({error}); remove it") from error
    cells, width = [cell.strip() for cell in cells], len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return Row(number, cells, width, text.count('"') % 2 == 1)


def tables(lines: Iterable[Line], *headers: Sequence[str]) -> list[Table]:
    """A header is a line with all the keys of one of `headers`. It sets the separator.

    The first key of each should be a rare word, since it picks the lines to look at.
    """
    found: list[Table] = []
    above: list[Line] = []
    for line in lines:
        if table := _headed(line, headers):
            _refuse_repeated_names(table)
            table.above = [] if found else [split(each, table.separator) for each in above]
            found.append(table)
        elif found:
            found[-1].rows.append(split(line, found[-1].separator))
        else:
            above.append(line)
    return found


def first_table(lines: Iterable[Line], *headers: Sequence[str]) -> Table | None:
    """Only its header is read."""
    return next(filter(None, (_headed(line, headers) for line in lines)), None)


def _headed(line: Line, headers: Sequence[Sequence[str]]) -> Table | None:
    squeezed = line[1].lower().replace(" ", "").replace("_", "")
    for wanted in (wanted for wanted in headers if wanted[0] in squeezed):
        for separator in (each for each in SEPARATORS if each in line[1]):
            table = Table(split(line, separator), separator)
            if all(name in table.positions for name in wanted):
                return table
    return None


def _refuse_repeated_names(table: Table) -> None:
    names = [name for name in table.header.cells if name]
    if len(set(names)) < len(names):
        raise table.header.refusal("names a column twice; rename one")
