"""A compiler's log with the lines of source that it complains of."""

import re

DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d{1,9})(?:\s+"([^"]*)")?')
# PoCL writes `error: source:7:2: ...`, and NVIDIA `<kernel>:7:2: error: ...`.
PLACE = re.compile(r"(?:^|\s)([^\s:]+):(\d{1,9}):(\d{1,9})\b")
# NVIDIA keeps a #line directive's number, but may put this for its file.
ANY_FILE = "<kernel>"
FIRST_FILE = "source"
LONGEST_QUOTE = 200


def with_offending_lines(log: str, source: str) -> str:
    """Under each complaint, its line and a caret, unless the compiler has put them there."""
    numbered = _numbered(source)
    entries, result = log.splitlines(), []
    for entry, following in zip(entries, [*entries[1:], ""], strict=False):
        result.append(entry)
        if place := PLACE.search(entry):
            file, number, column = place[1], int(place[2]), int(place[3])
            files = numbered.get(number, {})
            text = next(iter(files.values())) if file == ANY_FILE and len(files) == 1 else None
            text = files.get(file, text)
            if text and text.split() != following.split()[-len(text.split()) :]:
                result += _quoted(number, column, text)
    return "\n".join(result)


def _numbered(source: str) -> dict[int, dict[str, str]]:
    """The text of each line by its number and file, as #line directives give them."""
    numbered: dict[int, dict[str, str]] = {}
    file, number = FIRST_FILE, 1
    for text in source.split("\n"):
        if directive := DIRECTIVE.match(text):
            file, number = directive[2] or file, int(directive[1])
        else:
            numbered.setdefault(number, {})[file] = text.rstrip()
            number += 1
    return numbered


def _quoted(number: int, column: int, text: str) -> list[str]:
    lines = [f"{number:5} | {text[:LONGEST_QUOTE].expandtabs(4)}"]
    if 0 < column <= LONGEST_QUOTE:  # compilers count bytes
        before = text.encode()[: column - 1].decode(errors="ignore").expandtabs(4)
        lines.append(f"{'':5} | {' ' * len(before)}^")
    return lines
