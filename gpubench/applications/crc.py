"""The CRC-32 of one message."""

import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.support.tiling import GROUP_SIZE, group_size_objection
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path, reading, require_room
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

MAX_GROUPS = 1 << 30
# Chunks stay short until there are this many, so that a short message still fills the device.
ENOUGH_CHUNKS = {"cpu": 128, "gpu": 65_536}
RING_ROWS = 32
RING_LANES = (1, 2, 4, 8, 16)
# Measured roughly, for estimates only.
BYTES_PER_CORE_SECOND = 1e9
FOLDED_BYTES_PER_CORE_SECOND = 5e9

POLYNOMIAL = 0xEDB88320
ONE = 1 << 31
# The polynomial is primitive: x to this power is 1, which gives negative powers a meaning.
PERIOD = 2**32 - 1
SLICES = 8
POWERS = 64


class Crc(Tuned):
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
        Parameter(
            "ring_lanes",
            "words that a work-item reads at once",
            default=1,
            tuning=True,
            values=RING_LANES,
        ),
        Parameter(
            "ring_blocks",
            "blocks of 32 rows that a group folds into one",
            default=32,
            tuning=True,
            values=(1, 4, 16, 32, 128),
            maximum=1 << 24,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {
        "baseline": ("chunk", "group_size"),
        "tuned": ("group_size", "ring_lanes", "ring_blocks"),
    }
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
        if config.variant == "tuned":
            words = 4 * 256 + _row_words(config) + 2 * _groups(config) + 2
            return config.length + _block_bytes(config) + 4 * words
        return config.length + 4 * (SLICES * 256 + POWERS + _groups(config) + 1)

    def core_seconds(self, config: Config) -> float:
        rate = FOLDED_BYTES_PER_CORE_SECOND if config.variant == "tuned" else BYTES_PER_CORE_SECOND
        return config.length / rate

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        kind = "cpu" if device.kind == "cpu" else "gpu"
        chunks = (256, 1024, 4096, 16384) if kind == "cpu" else (256, 1024)
        chunk = max((c for c in chunks if config.length >= c * ENOUGH_CHUNKS[kind]), default=64)
        usual = {"chunk": chunk, "group_size": 32 if kind == "cpu" else 128}
        return shipped(self, config, device, usual)

    def objection(self, config: Config, device: Device) -> str | None:
        if config.chunk % SLICES:
            return f"chunk={config.chunk} cannot be used: give a multiple of {SLICES}."
        if config.ring_lanes not in RING_LANES:
            return f"ring_lanes={config.ring_lanes} cannot be used: give 1, 2, 4, 8 or 16."
        if _groups(config) > MAX_GROUPS:
            knob = "ring_blocks" if config.variant == "tuned" else "chunk"
            return (
                f"{knob}={config[knob]} needs over {MAX_GROUPS:,} work-groups: give a longer one."
            )
        return group_size_objection(config.group_size, device)

    def program(self, config: Config, device: Device) -> Program:
        defines = {"GROUP_SIZE": config.group_size}
        if config.variant == "tuned":
            return Program(kernel_source("crc/tuned.cl"), defines | {"LANES": config.ring_lanes})
        return Program(kernel_source("crc/baseline.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        if config.variant == "tuned":
            arrays = {"ending": _ending(config, inputs["data"]), **_folding_constants(config)}
        else:
            arrays = {
                "tables": _slicing_tables(),
                "powers": _squared_powers(),
            }
        return {
            "message": In(inputs["data"] if config.length else np.zeros(1, np.uint8)),
            **{name: In(array) for name, array in arrays.items()},
            "partial": Scratch(np.empty(_groups(config), np.uint32)),
            "crc": Out(np.empty(1, np.uint32)),
        }

    def solve(self, ctx: Context) -> None:
        config, b = ctx.config, ctx.buffers
        groups, size = _groups(config), config.group_size
        if config.variant == "tuned":
            arrays = b.message, b.ending, b.tables, b.column_weights, b.group_weights, b.partial
            last = np.uint64(_last_block(config))
            ctx.launch("fold", groups * size, size, *arrays, last, config.ring_blocks)
            ctx.launch("join", size, size, b.partial, b.group_weights, b.crc, groups)
            return
        sizes = np.uint64(config.length), config.chunk
        ctx.launch("divide", groups * size, size, b.message, b.tables, b.powers, b.partial, *sizes)
        ctx.launch("combine", size, size, b.partial, b.crc, groups)

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        return {"crc": outputs["crc"][0]}


def _groups(config: Config) -> int:
    if config.variant == "tuned":
        return _last_block(config) // config.ring_blocks + 1
    return max(1, -(-config.length // (config.chunk * config.group_size)))


def _row_words(config: Config) -> int:
    return config.group_size * config.ring_lanes


def _block_bytes(config: Config) -> int:
    return 4 * RING_ROWS * _row_words(config)


def _last_block(config: Config) -> int:
    return max(0, config.length - 1) // _block_bytes(config)


def _ending(config: Config, data: np.ndarray) -> np.ndarray:
    rest = data[_last_block(config) * _block_bytes(config) :]
    return np.pad(rest, (0, _block_bytes(config) - rest.size))


def _folding_constants(config: Config) -> dict[str, np.ndarray]:
    """They depend on the message's length alone. The kernel's header says what each holds."""
    bits, block_bits, groups = 8 * config.length, 8 * _block_bytes(config), _groups(config)
    share = config.ring_blocks * block_bits
    full = _falling_powers(groups - 1, share, bits - (groups - 1) * share)
    padding = (_last_block(config) + 1) * block_bits - bits
    others = np.array([_x_to_the(-padding), _x_to_the(bits)], np.uint32)
    return {
        "tables": _multiplying_tables(32 * _row_words(config)),
        "column_weights": _falling_powers(_row_words(config), 32, 32),
        "group_weights": np.concatenate([full, others]),
    }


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


# Polynomials are reflected, as in zlib: bit 31 is x^0 and bit 0 is x^31.


def _product(a: Any, b: Any) -> Any:
    """Modulo the polynomial, of ints or of arrays."""
    total = 0
    for bit in reversed(range(32)):
        total = total ^ b * (a >> bit & 1)
        b = _times_x(b)
    return total


def _x_to_the(exponent: int) -> int:
    power = ONE
    for digit in f"{exponent % PERIOD:b}":
        power = _product(power, power)
        power = _times_x(power) if digit == "1" else power
    return power


def _falling_powers(count: int, step: int, last: int) -> np.ndarray:
    """Powers of x whose exponents fall by `step`, down to `last`."""
    powers, factor = np.array([_x_to_the(last)], np.uint32), _x_to_the(step)
    while powers.size < count:
        powers = np.concatenate([_product(factor, powers), powers])
        factor = _product(factor, factor)
    return powers[powers.size - count :]


def _multiplying_tables(exponent: int) -> np.ndarray:
    """Each value of each byte of a word, times a power of x."""
    words = np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]
    return _product(_x_to_the(exponent), words)


@functools.cache
def _slicing_tables() -> np.ndarray:
    """The remainder of each byte that is followed by 0 to 7 zero bytes."""
    tables = np.empty((SLICES, 256), np.uint32)
    remainders = np.arange(256, dtype=np.uint32)
    for table in tables:
        for _ in range(8):
            remainders = _times_x(remainders)
        table[:] = remainders
    return tables


@functools.cache
def _squared_powers() -> np.ndarray:
    """x^8, squared again and again."""
    powers = [_x_to_the(8)]
    while len(powers) < POWERS:
        powers.append(_product(powers[-1], powers[-1]))
    return np.array(powers, np.uint32)


def _times_x(polynomial: Any) -> Any:
    return (polynomial >> 1) ^ (polynomial & 1) * POLYNOMIAL
