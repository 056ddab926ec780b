"""The CRC-32 of one message."""

import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.files import is_path, reading, require_room
from gpubench.applications.support.group_sizes import GROUP_SIZE, group_size_objection
from gpubench.model.application import Application, Context, Counts, Inputs, Outputs
from gpubench.model.arguments import Buffer, In, Out, Scratch
from gpubench.model.bundled import kernel_source
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.parameter import Config, Parameter
from gpubench.model.program import Program

POLYNOMIAL = 0xEDB88320
SLICES = 8
POWERS = 64
MAX_GROUPS = 1 << 30
# Chunks stay short until there are this many, so that a short message still fills the device.
ENOUGH_CHUNKS = {"cpu": 128, "gpu": 65_536}
BYTES_PER_CORE_SECOND = 1e9


class Crc(Application):
    name = "crc"
    dwarf = "combinational logic"
    description = "CRC-32 of one message"
    input_names = ("data",)
    parameters = (
        Parameter("length", "bytes in the message", minimum=0, maximum=1 << 40),
        Parameter(
            "chunk",
            "bytes for each work-item, a multiple of 8",
            tuning=True,
            values=(64, 256, 1024, 4096, 16384),
            maximum=1 << 24,
        ),
        GROUP_SIZE,
    )
    presets = {
        "tiny": {"length": 2000},
        "small": {"length": 16_000},
        "medium": {"length": 524_000},
        "large": {"length": 4_194_304},
        "huge": {"length": 1 << 29},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        words = rng.integers(0, 2**64, -(-problem.length // 8), np.uint64)
        return {"data": words.view(np.uint8)[: problem.length]}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        data = _message(given["data"])
        return {"data": data}, {"length": data.size}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        return {"crc": np.uint32(zlib.crc32(inputs["data"]))}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        return Counts(2 * problem.length, problem.length, 4)

    def footprint(self, config: Config) -> int:
        return config.length + 4 * (SLICES * 256 + POWERS + _groups(config) + 1)

    def core_seconds(self, config: Config) -> float:
        return config.length / BYTES_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        kind = "cpu" if device.kind == "cpu" else "gpu"
        chunks = (256, 1024, 4096, 16384) if kind == "cpu" else (256, 1024)
        chunk = max((c for c in chunks if config.length >= c * ENOUGH_CHUNKS[kind]), default=64)
        return {"chunk": chunk, "group_size": 32 if kind == "cpu" else 128}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.chunk % SLICES:
            return f"chunk={config.chunk} cannot be used: give a multiple of {SLICES}."
        if _groups(config) > MAX_GROUPS:
            return f"chunk={config.chunk} needs over {MAX_GROUPS:,} work-groups: give a longer one."
        return group_size_objection(config.group_size, device)

    def program(self, config: Config, device: Device) -> Program:
        return Program(kernel_source("crc/baseline.cl"), {"GROUP_SIZE": config.group_size})

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {
            "message": In(inputs["data"] if config.length else np.zeros(1, np.uint8)),
            "tables": In(_tables()),
            "powers": In(_powers()),
            "partial": Scratch(np.empty(_groups(config), np.uint32)),
            "crc": Out(np.empty(1, np.uint32)),
        }

    def solve(self, ctx: Context) -> None:
        config, b = ctx.config, ctx.buffers
        groups, size = _groups(config), config.group_size
        sizes = np.uint64(config.length), config.chunk
        ctx.launch("divide", groups * size, size, b.message, b.tables, b.powers, b.partial, *sizes)
        ctx.launch("combine", size, size, b.partial, b.crc, groups)

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        return {"crc": outputs["crc"][0]}


def _groups(config: Config) -> int:
    return max(1, -(-config.length // (config.chunk * config.group_size)))


def _message(value: Any) -> np.ndarray:
    if is_path(value):
        with reading(value, "the message's file (give text itself as bytes)") as path:
            require_room("it", path.stat().st_size)
            return np.frombuffer(path.read_bytes(), np.uint8)
    if isinstance(value, bytes | bytearray | memoryview):
        return np.frombuffer(bytes(value), np.uint8)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return np.frombuffer(value.tobytes(), np.uint8)
    raise GpubenchError(
        f"data must be bytes, an array of numbers or a file's path, not {type(value).__name__}."
    )


def _times_x(polynomial: Any) -> Any:
    return (polynomial >> 1) ^ (polynomial & 1) * POLYNOMIAL


@functools.cache
def _tables() -> np.ndarray:
    tables = np.empty((SLICES, 256), np.uint32)
    remainders = np.arange(256, dtype=np.uint32)
    for table in tables:
        for _ in range(8):
            remainders = _times_x(remainders)
        table[:] = remainders
    return tables


@functools.cache
def _powers() -> np.ndarray:
    """x^8, squared again and again."""
    powers = [1 << (31 - 8)]
    while len(powers) < POWERS:
        square, shifted = 0, powers[-1]
        for bit in reversed(range(32)):
            square ^= shifted * (powers[-1] >> bit & 1)
            shifted = _times_x(shifted)
        powers.append(square)
    return np.array(powers, np.uint32)
