"""The tuned configurations that ship with the bundled applications."""

import functools
import tomllib
from typing import Any

from gpubench.core.device import Device
from gpubench.core.program import BUNDLED

HOPPERS = ("H100", "H200")


def is_hopper(device: Device) -> bool:
    return any(name in device.name for name in HOPPERS)


def shipped(app: str, device: Device, **sizes: float) -> dict[str, Any]:
    """The values in `data/tuned/<app>.toml` for this device and these sizes.

    Each `[[configuration]]` that applies overrides those above it. One applies unless its `kind`,
    `backend`, `hopper` (only for an H100 or H200) or `at_least` (a table of sizes) says otherwise.
    """
    values: dict[str, Any] = {}
    for entry in _configurations(app):
        is_large = all(sizes[name] >= least for name, least in entry.get("at_least", {}).items())
        wanted = entry.get("kind", device.kind), entry.get("backend", device.backend)
        suits_chip = is_hopper(device) or not entry.get("hopper")
        if is_large and suits_chip and wanted == (device.kind, device.backend):
            values |= entry["values"]
    return values


@functools.cache
def _configurations(app: str) -> list[dict[str, Any]]:
    text = (BUNDLED / "data" / "tuned" / f"{app}.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(text)["configuration"])
