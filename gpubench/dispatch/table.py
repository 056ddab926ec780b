"""A dispatch table, and its files: JSON, a Python module and a C header."""

import inspect
import json
import math
import os
import pprint
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError, unknown, warn_user
from gpubench.core.files import write_whole
from gpubench.core.parameters import label
from gpubench.core.reading import json_object, reading
from gpubench.core.saved_parameters import from_json, to_saved, unsaved_names
from gpubench.dispatch import choosing
from gpubench.dispatch.c_header import c_header
from gpubench.dispatch.choosing import Values, flattened, holds, is_size, kind_of
from gpubench.dispatch.conditions import UNRECORDED, check_expression

# 1: the keys that `choosing.py` describes, and those of `FIELDS`.
FORMAT_VERSION = 1
VERSION_KEY = "gpubench_dispatch"
MOST_BYTES = 64 << 20
SUFFIXES = {".json": "json", ".py": "python", ".h": "c", ".hpp": "c", ".cuh": "c"}
NUMBER = int | float | None
FIELDS: dict[str, Any] = {
    **dict.fromkeys(("workload", "metric", "units", "unknown"), str),
    **dict.fromkeys(("notes", "devices", "configurations", "entries"), list),
    **dict.fromkeys(("defaults", "presets"), dict),
}
ENTRY_FIELDS = dict(device=str | None, problem=dict, best=NUMBER, ranking=list, failed=list)  # noqa: C408
ITEM_FIELDS = {"configuration": int, "loss": NUMBER, "valid_if": str | None}

MODULE = '''\
# A dispatch table, written by gpubench. Call choose(), which is at the end with the table.
{chooser}

TABLE = {table}


def choose(*, device=None, **problem):
    """The tuning parameters for a problem, as a dict. Raises ValueError if none suit it."""
    return dict(TABLE["configurations"][choice(TABLE, device, problem)])
'''


class Table:
    """Chooses among tuned configurations.

    content: the dict that `choosing.py` describes.
    checks: the constraints that have no expression, as `Measurements.entries` gives them.
    """

    def __init__(self, content: Values, checks: Mapping[Any, Any] | None = None) -> None:
        self._content, self._checks = content, checks or {}

    @property
    def configurations(self) -> list[dict[str, Any]]:
        """All that `choose` can return: the winners, and then those that stand in for them."""
        return [dict(each) for each in self._content["configurations"]]

    @property
    def notes(self) -> list[str]:
        """What the table does not know, in sentences."""
        notes = [self._content["unknown"], *self._content["notes"]]
        if lost := self._lost():
            advice = "It is called in this process, and cannot be exported."
            if not all(all(rules) for rules in self._checks.values()) or not self._checks:
                advice = "What it applies to is chosen only where it was measured."
            notes.append(f"There is no expression for {' or '.join(lost)}. {advice}")
        return list(filter(None, notes))

    def choose(self, /, *, device: Device | str | None = None, **problem: Any) -> dict[str, Any]:
        """The tuning parameters for a problem of any size, as a dict.

        device: a Device or its name, which a table of one device does not need. Any other than
            those tuned gets what did best across them, with a warning.
        problem: its parameters. Those that had one value in all the tuned problems may be left out.

        Their configuration loses least at the tuned problems on either side, keeps the constraints
        here, and has not failed nearby. If there is none, it raises GpubenchError.
        """
        if not isinstance(name := getattr(device, "name", device), str | None):
            raise GpubenchError(f"device={device!r} must be a Device or its name.")
        plain = {key: label(value) for key, value in flattened(problem).items()}
        try:
            number = choosing.choice(self._content, name, plain, warn_user, self._is_valid)
        except ValueError as error:
            raise GpubenchError(str(error)) from None
        return dict(self._content["configurations"][number])

    def _chosen_for(self, entry: Values) -> int | None:
        """The position of what is chosen for an entry's own problem, if anything is."""
        entries = choosing.entries_for(self._content, entry["device"], entry["problem"])
        found = choosing.first_valid(entries, entry["problem"], self._is_valid)
        return found[1]["configuration"] if found else None

    def _is_valid(self, entry: Values, item: Values, problem: Values) -> bool:
        rules = self._checks.get((entry["device"], item["configuration"], kind_of(problem)), [None])
        return all(r and (r(problem) if callable(r) else holds(r, problem)) for r in rules)

    def _lost(self) -> list[str]:
        items = (item for entry in self._content["entries"] for item in entry["ranking"])
        return list(dict.fromkeys(name for item in items for name in item.get("lost", ())))

    def export(
        self, path: str | os.PathLike[str] | None = None, format: str | None = None
    ) -> str | None:
        """Write the table for a program that does not have gpubench.

        path: ends in .json, which `gb.load` reads; in .py, for a module with `choose(**problem)`;
            or in .h, for a C header with `<stem>_choose(...)`. With None, the text is returned.
        format: "json", "python" or "c". By default the suffix decides.

        A constraint or a value that the format cannot hold raises GpubenchError, which names it.
        """
        if not isinstance(path, str | os.PathLike | None):
            raise GpubenchError(f"export takes a file's path, not a {type(path).__name__}.")
        format = format or ("json" if path is None else SUFFIXES.get(Path(path).suffix.lower()))
        if format is None:
            raise GpubenchError(f"{path} names no format of a table. End it in .json, .py or .h.")
        if format not in SUFFIXES.values():
            raise unknown("format", format, dict.fromkeys(SUFFIXES.values()))
        content = {VERSION_KEY: FORMAT_VERSION, **self._content}
        try:
            self._check_portable()
            if format == "c":
                text = c_header(content, Path(path).stem if path else content["workload"])
            else:
                text = _json(content) if format == "json" else _module(content)
        except ValueError as error:
            raise GpubenchError(f"Cannot export the table as {format}: {error}") from None
        if path is None:
            return text
        write_whole(path, text, f"dispatch_{format}")
        return None

    def _check_portable(self) -> None:
        if lost := [name for name in self._lost() if name != UNRECORDED]:
            raise ValueError(
                f"{lost[0]} does more with a size than arithmetic and comparisons. Write it with "
                "+ - * / // % & |, min, max, abs, math.floor and math.ceil, and pass it to "
                "dispatch(constraints=[...])."
            )
        problems = [entry["problem"] for entry in self._content["entries"]]
        for values in (*problems, *self._content["configurations"]):
            for name in unsaved_names(values):
                raise ValueError(
                    f"{name}={label(values[name])} is a Python object. Tune a name or a number "
                    "that stands for it."
                )


def _json(content: Values) -> str:
    saved = [json.loads(to_saved(each)) for each in content["configurations"]]
    return json.dumps({**content, "configurations": saved}, indent=1, allow_nan=False) + "\n"


def _module(content: Values) -> str:
    literals = [{n: _literal(n, v) for n, v in each.items()} for each in content["configurations"]]
    table = pprint.pformat({**content, "configurations": literals}, width=92, sort_dicts=False)
    table = table.replace("\n", "\n" + " " * len("TABLE = "))
    return MODULE.format(chooser=inspect.getsource(choosing), table=table)


def _literal(name: str, value: Any) -> Any:
    if type(value) in (tuple, list):
        return tuple(_literal(name, each) for each in value)
    if value is None or type(value) in (str, bool):
        return value
    if is_size(value) and math.isfinite(value):
        return label(value)
    raise ValueError(
        f"{name}={value!r} is not a number, text or a tuple of those. Tune a name that stands for "
        "it, or export JSON."
    )


def read_table(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of an exported JSON file, checked as a stranger's."""
    with reading(path, "a dispatch table") as file:
        content = json_object(file, MOST_BYTES)
        if (version := content.pop(VERSION_KEY, None)) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"its format is {version!r}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade gpubench"
            )
        _check_content(content)
        content["configurations"] = [from_json(json.dumps(c)) for c in content["configurations"]]
        return {name: content[name] for name in FIELDS}


def _require(is_right: Any, what: str) -> None:
    if not is_right:
        raise ValueError(f"it has a damaged {what}; export it again")


def _check_fields(found: Any, fields: Mapping[str, Any], what: str) -> None:
    _require(isinstance(found, dict), what)
    for name, kind in fields.items():
        _require(name in found and isinstance(found[name], kind), f"`{name}`")


def _check_problem(problem: Any) -> None:
    _require(isinstance(problem, dict), "problem")
    for value in problem.values():
        _require(isinstance(value, str | bool) or (is_size(value) and abs(value) < 2**1000), "size")


def _check_content(content: Values) -> None:
    _check_fields(content, FIELDS, "table")
    devices, numbers = content["devices"], range(len(content["configurations"]))
    _require(devices and content["entries"], "list of entries")
    _require(all(isinstance(text, str) for text in (*devices, *content["notes"])), "text")
    _require(all(isinstance(each, dict) for each in content["configurations"]), "configuration")
    for problem in (content["defaults"], *content["presets"].values()):
        _check_problem(problem)
    for entry in content["entries"]:
        _check_fields(entry, ENTRY_FIELDS, "entry")
        _check_problem(entry["problem"])
        _require(entry["device"] in (*devices, None), "`device`")
        _require(all(type(n) is int and n in numbers for n in entry["failed"]), "`failed`")
        for item in entry["ranking"]:
            _check_fields(item, ITEM_FIELDS, "ranking")
            _require(item["configuration"] in numbers, "`configuration`")
            lost = item.get("lost", [])
            _require(isinstance(lost, list) and all(isinstance(n, str) for n in lost), "`lost`")
            if item["valid_if"] is not None:
                check_expression(item["valid_if"], entry["problem"])
