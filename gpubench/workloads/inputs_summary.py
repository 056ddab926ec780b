"""A line that describes a point's inputs, by which results tell whose times can be compared.

It has a part for each input, such as `float32[64x64] #1a2b3c4d, int32[64] random, 2.5`: the type
and shape, and a digest of the values unless they are drawn anew each time. Names, order, roles and
working space are left out, so that a kernel and a function agree on the same data.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpubench.core.arrays import on_host
from gpubench.core.buffers import initial_values
from gpubench.core.fingerprint import fingerprint
from gpubench.core.parameters import Config
from gpubench.core.record import SAME_MAKER
from gpubench.measure.verification import Inputs
from gpubench.workloads.base import Workload

RANDOM = "random"
# Of a larger array, about this many values at even steps stand for all.
MOST_VALUES = 1 << 14
# A longer list or dict is one input, and a shorter one holds several.
MOST_MEMBERS = 16
# Inputs that take more CPU time than this are not made again just to see whether they are random.
QUICKLY_MADE = 0.1


class Part(NamedTuple):
    """`name` is the input's, `kind` its type, and `shape` is empty for a number."""

    name: str
    kind: str
    shape: str
    values: str


class Summary(NamedTuple):
    """`maker` is equal for inputs that may differ only by chance or by a tuning parameter."""

    parts: list[Part]
    maker: str

    def text(self, outputs: Collection[str]) -> str:
        """Beside other arrays, outputs' first values are in brackets: they may be uninitialised."""
        has_others = any(part.shape and part.name not in outputs for part in self.parts)
        texts = []
        for name, kind, shape, values in self.parts:
            form = kind + shape if shape or values == RANDOM else ""
            values = f"({values})" if shape and has_others and name in outputs else values
            texts.append(f"{form} {values}".lstrip())
        return ", ".join(texts + [SAME_MAKER + self.maker] * bool(texts and self.maker))


def summarise(
    owner: Workload, config: Config, seed: int, inputs: Inputs, started: float
) -> Summary:
    """`owner` began to make `inputs` at the CPU time `started`, and may make them once more."""
    parts = _parts(inputs)
    if owner.is_seeded:  # another seed is another draw of the same problem
        given = owner.given_inputs
        return Summary([p if p.name in given else p._replace(values=RANDOM) for p in parts], "")
    if not owner.maker_digest:
        return Summary(parts, "")
    is_constant = False
    is_quick = time.process_time() - started < QUICKLY_MADE
    if is_quick and not owner.inputs_token:  # shared inputs are made only once
        with suppress(Exception):
            again = _parts(owner.inputs(config, seed))
            is_constant, parts = again == parts, list(map(_common, parts, again))
    if owner.data_parameters(config).keys() - owner.computed_names:
        return Summary(parts, owner.maker_digest[:8])
    shapes = [part[:3] for part in parts]
    return Summary(parts, "" if is_constant else fingerprint((owner.maker_digest, shapes))[:8])


def _common(first: Part, second: Part) -> Part:
    if first == second:
        return first
    return first._replace(shape=first.shape if first.shape == second.shape else "[]", values=RANDOM)


def _parts(inputs: Inputs) -> list[Part]:
    named = on_host(initial_values(dict(inputs))).items()
    return [_part(name, each) for name, value in named for each in _members(value)]


def _members(value: Any, depth: int = 3) -> Iterator[Any]:
    members = list(value.values()) if isinstance(value, Mapping) else value
    if depth and isinstance(members, list | tuple) and len(members) <= MOST_MEMBERS:
        for member in members:
            yield from _members(member, depth - 1)
    elif value is not None:
        yield value


def _part(name: str, value: Any) -> Part:
    if isinstance(value, Integral | np.bool_):
        return Part(name, "number", "", str(int(value)))
    if isinstance(value, Real):  # with the digits that float32 keeps, so that its 0.1 is 0.1
        return Part(name, "number", "", f"{float(value):.6g}")
    kind, shape = type(value).__name__, getattr(value, "shape", None)
    if isinstance(value, np.ndarray):
        kind, value = value.dtype.name, value.flat[:: value.size // MOST_VALUES | 1]
    elif isinstance(value, list | tuple | dict | set | str | bytes):
        shape = (len(value),)
        value = value[:: len(value) // MOST_VALUES | 1] if isinstance(value, list) else value
    sides = "x".join(map(str, shape)) if isinstance(shape, tuple) else ""
    return Part(name, kind, f"[{sides}]", f"#{fingerprint(value)[:8]}")
