"""Parameter values as labels and as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.model.fingerprint import fingerprint

NOT_APPLICABLE = "not applicable"


def label(value: Any) -> bool | int | float | str:
    """A value as a Dataset shows it: numbers and text as they are, anything else as text."""
    plain = _plain(value)
    if isinstance(plain, bool | int | float | str):
        return plain
    return str(plain)


def to_json(parameters: Mapping[str, Any]) -> str:
    return json.dumps({name: _plain(value) for name, value in parameters.items()})


def from_json(text: str) -> dict[str, Any]:
    """Sequences come back as tuples, since a list would be swept."""
    return {name: _plain(value) for name, value in json.loads(text).items()}


def describe_point(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in parameters.items())


def _plain(value: Any) -> Any:
    if type(value) in (int, str, float, bool):  # nearly always, and several times for each point
        return value
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    name = getattr(value, "__name__", type(value).__name__)
    return f"<{name} {fingerprint(value)[:8]}>"
