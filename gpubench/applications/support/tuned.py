"""The dispatch tables that ship with the bundled applications, and give `tuned` its defaults.

`benchmarks/tune_defaults.py` measures them, and writes `data/tuned/<folder>/<app>.json`.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any

from gpubench.core.device import Device
from gpubench.core.parameters import Config
from gpubench.core.program import BUNDLED
from gpubench.dispatch import choosing
from gpubench.workloads.application import Tuned

TABLES = BUNDLED / "data" / "tuned"
HOPPERS = ("H100", "H200")


def is_hopper(device: Device) -> bool:
    return any(name in device.name for name in HOPPERS)


def folders_for(device: Device) -> tuple[str, ...]:
    """Its own first. All CPUs share the tables of one, and all other devices those of an H100."""
    if device.kind == "cpu":
        return ("cpu",)
    return ("cuda",) if device.backend == "cuda" else ("opencl", "cuda")


def shipped(app: Tuned, config: Config, device: Device, usual: Mapping[str, Any]) -> dict[str, Any]:
    """The `usual` values, overridden by the table's best that `app` accepts on this device.

    `config` holds the problem and the tuning values that were asked for. Only `tuned` has a table.
    """
    if config.variant != "tuned" or not (table := _table(folders_for(device), app.name)):
        return dict(usual)
    sizes = app.table_sizes(config, device)
    entries = choosing.entries_for(table, table["devices"][0], sizes)
    declared = {each.name: each.default for each in app.parameters}
    for _, item in choosing.candidates(entries, sizes):
        values = {**usual, **table["configurations"][item["configuration"]]}
        if not app.objection(Config({**declared, **values, **config}), device):
            return values
    return dict(usual)


@functools.cache
def _table(folders: tuple[str, ...], app: str) -> dict[str, Any] | None:
    paths = (TABLES / folder / f"{app}.json" for folder in folders)
    return next((json.loads(path.read_bytes()) for path in paths if path.exists()), None)
