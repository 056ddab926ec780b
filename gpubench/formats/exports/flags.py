"""The arguments of `gpubench run` that repeat a point."""

import dataclasses
import json
import shlex
from typing import Any

from gpubench.formats.exports.points import Row
from gpubench.model.protocol import Protocol

# A row is one repeat, and `--budget` belongs to a search.
UNREPEATED = ("repeats",)
RENAMED = {"budget": "sampling-budget"}


def protocol_flag(field: str) -> str:
    return "--" + RENAMED.get(field, field.replace("_", "-"))


def repeating_flags(row: Row) -> str:
    """Every parameter is spelt out, since defaults differ between devices and releases."""
    words = [row["app"]] if row["app"] else []
    parameters = json.loads(row["parameters"])
    words += [f"--{name}={spelt(value)}" for name, value in parameters.items()]
    if row["device_id"]:
        words.append(f"--device={row['device_id']}")
    protocol = json.loads(row["protocol"] or "{}")
    for field in dataclasses.fields(Protocol):
        value = protocol.get(field.name, field.default)
        if value != field.default and field.name not in UNREPEATED:
            words.append(protocol_flag(field.name) + ("" if value is True else f"={spelt(value)}"))
    return shlex.join(map(str, words))


def spelt(value: Any) -> str:
    """A value without commas, which separate a report's columns and a flag's values."""
    if isinstance(value, list | tuple):
        return ":".join(map(spelt, value))
    return str(value).lower() if isinstance(value, bool) else str(value).replace(", ", ":")
