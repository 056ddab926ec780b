"""A radio telescope's filterbanking beamformer on 8-bit voltages, with beanfarmer's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.support.tuned import HOPPERS, is_hopper, shipped
from gpubench.core.buffers import Buffer, In, Out
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

KNOBS = ("warps", "beams", "bins")
# Beam amplitudes that the reference may compute, about two seconds' worth.
REFERENCE_WORK = 40_000_000
OPERATIONS_PER_CORE_SECOND = 5e9  # measured roughly, for estimates only

WARP = 32
VECTOR_LANES = 16  # beams in one vector of the portable kernel
# The tuned variant's instructions, slowest first, each with the variant that has the same needs.
INSTRUCTIONS = {
    "scalar": "baseline",
    "vector": "portable",
    "dp4a": "dp4a",
    "mma": "tensor",
    "wgmma": "tensor",
}
FEATURES = {"dp4a": "dp4a", "tensor": "mma_int8"}
# The antennas are padded with zeros to a multiple of these.
ANTENNA_STEPS = {"dp4a": 8, "tensor": 16}
# Antennas times polarisations, beyond which the weights are far too many for registers.
MOST_IN_REGISTERS = 1024
MOST_STAGED_ANTENNAS = 128  # see BIAS_BITS in tiles.cl
MOST_STAGED = 512  # antennas times polarisations times samples: two stages then take about 32 KiB
WGMMA_SAMPLES = 4
WGMMA_WARPS = (4, 8, 12, 16)  # whole warpgroups, with registers enough for a product

SAMPLES_AT_A_TIME = 4096


def _realtime_fraction(
    time: float,
    operations: float,
    nantennas: int,
    nbeams: int,
    npol: int,
    nchannels: int,
    channel_bandwidth: float,
) -> float:
    samples = operations / ((8 * nantennas - 1) * nbeams * npol * nchannels)
    return time / (samples / channel_bandwidth)


class Beamformer(Tuned):
    name = "beamformer"
    dwarf = "dense linear algebra"
    description = "filterbanking beamformer"
    variants = ("baseline", "portable", "dp4a", "tensor", "tuned")
    knobs = dict.fromkeys(variants, KNOBS) | {
        "baseline": ("warps",),
        "tuned": (*KNOBS, "instruction"),
    }
    input_names = ("voltages", "weights")
    parameters = (
        # The sum over antennas must stay within 32 bits.
        Parameter("nantennas", "antennas", default=32, maximum=32768),
        Parameter("nbeams", "beams", default=512),
        Parameter("npol", "polarisations", default=2),
        Parameter("naccumulate", "samples summed into a time bin", default=16),
        Parameter("nchannels", "frequency channels", default=64, maximum=65535),
        Parameter("nchunks", "chunks of time", default=100),
        Parameter("nwarps_per_block", "time bins in a chunk", default=32, maximum=32),
        Parameter(
            "channel_bandwidth", "samples a second", default=856e6 / 4096, kind=float, minimum=1e-9
        ),
        Parameter(
            "warps",
            "work-items in a group, in 32s",
            tuning=True,
            values=(1, 2, 4, 8, 16),
            maximum=32,
        ),
        Parameter(
            "beams",
            "beams, or tiles of them, in registers",
            tuning=True,
            values=(1, 2, 4),
            maximum=8,
        ),
        Parameter(
            "bins",
            "time bins, or tiles of them, in turn",
            tuning=True,
            values=(4, 8, 16, 32),
            maximum=4096,
        ),
        Parameter(
            "instruction",
            "tuned: what multiplies",
            default="scalar",
            tuning=True,
            kind=str,
            values=tuple(INSTRUCTIONS),
        ),
    )
    presets = {
        name: {"nantennas": 32, "npol": 2, "naccumulate": 16, "nwarps_per_block": warps}
        | {"nbeams": beams, "nchannels": channels, "nchunks": chunks}
        for name, (beams, channels, chunks, warps) in {
            "tiny": (32, 1, 1, 8),
            "small": (64, 2, 1, 32),
            "medium": (128, 8, 8, 32),
            "large": (256, 16, 24, 32),
            "huge": (512, 64, 100, 32),
        }.items()
    }
    metrics = (
        Metric(
            "realtime_fraction", "1", "fraction of real time", _realtime_fraction, time_exponent=1
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        antennas = (problem.npol, problem.nantennas, 2)
        lengths = {"voltages": _samples(problem), "weights": problem.nbeams}
        return {
            name: rng.integers(-128, 128, (problem.nchannels, length, *antennas), np.int8)
            for name, length in lengths.items()
        }

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        arrays = {name: read_array(name, value, np.int8, ndim=5) for name, value in given.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        (channels, *_, npol, antennas, parts), *others = {(s[0], *s[2:]) for s in shapes.values()}
        if others or parts != 2:
            raise GpubenchError(
                f"The shapes {shapes} do not fit: voltages are (channel, time, pol, antenna, 2) "
                "and weights (channel, beam, pol, antenna, 2)."
            )
        sizes: dict[str, Any] = {"nchannels": channels, "npol": npol, "nantennas": antennas}
        if "weights" in shapes:
            sizes["nbeams"] = shapes["weights"][1]
        if "voltages" in shapes:
            samples = shapes["voltages"][1]
            sizes["nchunks"] = lambda naccumulate, nwarps_per_block: (
                -(-_bins(samples, naccumulate) // nwarps_per_block)
            )
        return arrays, sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """In float64, where the amplitudes are exact."""
        voltages, weights, length = inputs["voltages"], inputs["weights"], problem.naccumulate
        channels, bins = problem.nchannels, _bins(voltages.shape[1], length)
        # Every term is positive, so each float32 rounding adds at most half an ulp of the sum.
        limits: dict[str, Any] = {"rtol": (2 * length * problem.npol + 4) * 2.0**-24, "atol": 0}
        affordable = max(2, REFERENCE_WORK // (channels * problem.nbeams * problem.npol * length))
        if affordable >= bins:
            power = [_power(v, w, length) for v, w in zip(voltages, weights, strict=True)]
            return {"power": Expected(np.stack(power), **limits)}
        chosen = np.linspace(0, bins - 1, affordable).astype(int)
        binned = voltages.reshape(channels, bins, length, *voltages.shape[2:])
        some = [
            _power(np.concatenate(v[chosen]), w, length)
            for v, w in zip(binned, weights, strict=True)
        ]
        totals = [_total_power(v, w, length) for v, w in zip(voltages, weights, strict=True)]
        return {
            "power in sampled bins": Expected(
                np.stack(some), of=lambda o: o["power"][..., chosen], sampled=True, **limits
            ),
            "power summed over beams": Expected(
                np.stack(totals), of=lambda o: o["power"].sum(1, np.float64), sampled=True, **limits
            ),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        """beanfarmer's count, so that rates compare with its own; the exact one is 8A + 2."""
        voltages, weights = inputs["voltages"], inputs["weights"]
        sums = problem.nbeams * voltages.shape[1] * problem.npol * problem.nchannels
        operations = (8 * problem.nantennas - 1) * sums
        return Counts(operations, voltages.nbytes + weights.nbytes, outputs["power"].nbytes)

    def footprint(self, config: Config) -> int:
        samples = _samples(config)
        inputs = (samples + config.nbeams) * config.npol * config.nantennas * 2
        return config.nchannels * (inputs + 4 * config.nbeams * samples // config.naccumulate)

    def core_seconds(self, config: Config) -> float:
        sums = config.nbeams * _samples(config) * config.npol * config.nchannels
        return 8 * config.nantennas * sums / OPERATIONS_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if config.variant != "tuned" or "instruction" in config:
            return self._suited(config, device)
        # Vectors of 16 floats suit only a CPU.
        names = [n for n in INSTRUCTIONS if n != "vector" or device.kind == "cpu"]
        for name in reversed(names):
            chosen = Config(config, instruction=name)
            suited = {**self._suited(chosen, device), "instruction": name}
            if not self.objection(Config(suited | chosen), device):
                break
        return suited

    def _suited(self, config: Config, device: Device) -> Mapping[str, Any]:
        held, family = config.nantennas * config.npol, _family(config)
        if _staged_samples(config):
            best = shipped(self, config, device, {"warps": 4, "beams": 1, "bins": 4})
            padded = _padded_antennas(config) * config.npol
            return best if padded <= 64 else best | {"beams": 1}
        if family == "tensor":
            return {"warps": 2, "beams": 2 if held <= 64 else 1, "bins": 4}
        if family == "dp4a":
            return {"warps": 2, "beams": 2 if held <= 64 else 1, "bins": 32}
        if family == "portable":
            usual = {"warps": 1, "beams": 1, "bins": 16}
            return shipped(self, config, device, usual) if device.kind == "cpu" else usual
        warps = min(config.nwarps_per_block, device.max_group_size // WARP)
        return {"warps": warps, "beams": 1, "bins": 1}

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        bins = problem.nchannels * problem.nchunks * problem.nwarps_per_block
        return {"share": bins / device.compute_units, "nbeams": problem.nbeams}

    def objection(self, config: Config, device: Device) -> str | None:
        knob = "instruction" if config.variant == "tuned" else "variant"
        plainest, portable = (
            ("scalar", "vector") if knob == "instruction" else ("baseline", "portable")
        )
        if (feature := FEATURES.get(_family(config))) and feature not in device.features:
            return (
                f"The {config[knob]} {knob} needs an NVIDIA GPU with the {feature} instruction, "
                f"which {device.name} lacks. Use {knob}={portable!r}."
            )
        if _family(config) != "baseline" and config.nantennas * config.npol > MOST_IN_REGISTERS:
            return f"nantennas x npol is over {MOST_IN_REGISTERS}. Use {knob}={plainest!r}."
        if config[knob] == "wgmma" and (need := _unmet_by_wgmma(config, device)):
            return f"The wgmma instruction needs {need}. Use instruction='mma'."
        return None

    def program(self, config: Config, device: Device) -> Program:
        defines = {
            name.upper(): config[name] for name in ("npol", "naccumulate", "warps", "beams", "bins")
        }
        defines |= {"NANTENNAS": _padded_antennas(config), "USE_PTX": "dp4a" in device.features}
        names, options = ["packed"] * (_family(config) in FEATURES) + [_family(config)], []
        if samples := _staged_samples(config):
            products = "warpgroup_products" if config.instruction == "wgmma" else "warp_products"
            names = ["packed", "tiles", *[products] * defines["USE_PTX"], "staged"]
            defines["SAMPLES"] = samples
            options = ["--gpu-architecture=sm_90a"] * (config.instruction == "wgmma")
        return Program(
            kernel_source(*(f"beamformer/{name}.cl" for name in names)), defines, options
        )

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        padding = [(0, 0)] * 3 + [
            (0, _padded_antennas(config) - config.nantennas),
            (0, 0),
        ]
        bins = _bins(inputs["voltages"].shape[1], config.naccumulate)
        return {
            **{n: In(np.pad(a, padding) if padding[3][1] else a) for n, a in inputs.items()},
            "power": Out(np.empty((config.nchannels, config.nbeams, bins), np.float32)),
        }

    def solve(self, ctx: Context) -> None:
        c, b = ctx.config, ctx.buffers
        bins = ctx.inputs["voltages"].shape[1] // c.naccumulate
        items, group = _launch_sizes(c, bins)
        arguments = (b.voltages, b.weights, b.power, c.nbeams, bins)
        ctx.launch("beamform", (*items, c.nchannels), (*group, 1), *arguments)


def _samples(problem: Config) -> int:
    return problem.nwarps_per_block * problem.naccumulate * problem.nchunks


def _bins(samples: int, naccumulate: int) -> int:
    if samples % naccumulate:
        raise GpubenchError(
            f"The voltages have {samples} samples, which naccumulate={naccumulate} does not "
            "divide. Trim them, or set naccumulate."
        )
    return samples // naccumulate


# Which kernel a configuration runs, and how it is launched.


def _family(config: Config) -> str:
    """The variant whose needs and padding apply."""
    return INSTRUCTIONS[config.instruction] if config.variant == "tuned" else config.variant


def _padded_antennas(config: Config) -> int:
    step = ANTENNA_STEPS.get(_family(config), 1)
    return -(-config.nantennas // step) * step


def _launch_sizes(config: Config, bins: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The global and local sizes for one channel."""
    c, name = config, _family(config)
    if name == "tensor":
        items = (WARP * -(-c.nbeams // (16 * c.beams)), -(-bins // (8 * c.bins)))
        return items, (WARP * c.warps, 1)
    if name == "baseline":
        return (c.nbeams, bins), (WARP, c.warps)
    lanes = VECTOR_LANES if name == "portable" else 1
    items = (-(-c.nbeams // (lanes * c.beams)), -(-bins // c.bins))
    return items, (WARP if name == "dp4a" else 1, c.warps)


def _staged_samples(config: Config) -> int:
    """The samples in a stage of staged.cl, or 0 where that kernel is not used."""
    antennas = _padded_antennas(config)
    if config.variant != "tuned" or _family(config) != "tensor" or antennas > MOST_STAGED_ANTENNAS:
        return 0
    room = MOST_STAGED // (antennas * config.npol)
    return max((n for n in (1, 2, 4, 8) if n <= room and config.naccumulate % n == 0), default=0)


def _unmet_by_wgmma(config: Config, device: Device) -> str | None:
    if device.backend != "cuda" or not is_hopper(device):
        return f"an {' or '.join(HOPPERS)} through CUDA"
    if _staged_samples(config) < WGMMA_SAMPLES:
        return (
            f"an naccumulate that {WGMMA_SAMPLES} divides, and npol x nantennas (in whole 16s) "
            f"up to {MOST_STAGED // WGMMA_SAMPLES}"
        )
    if config.warps not in WGMMA_WARPS:
        return f"warps to be one of {WGMMA_WARPS}, not {config.warps}"
    return None


# The reference, a channel at a time, in float64.


def _complex(pairs: np.ndarray) -> np.ndarray:
    """(row, pol, antenna, 2) as complex (pol, row, antenna)."""
    return pairs.astype(np.float64).view(np.complex128)[..., 0].swapaxes(0, 1)


def _power(voltages: np.ndarray, weights: np.ndarray, length: int) -> np.ndarray:
    """One channel's power, as (beam, bin)."""
    steering, step = _complex(weights), length * -(-SAMPLES_AT_A_TIME // length)
    parts = []
    for start in range(0, len(voltages), step):
        beams = steering @ _complex(voltages[start : start + step]).swapaxes(1, 2)
        detected = (beams.real**2 + beams.imag**2).sum(axis=0)
        parts.append(detected.reshape(len(weights), -1, length).sum(axis=2))
    return np.hstack(parts)


def _total_power(voltages: np.ndarray, weights: np.ndarray, length: int) -> np.ndarray:
    """One channel's power summed over beams. As v* (W* W) v it never forms a beam, and is cheap."""
    steering, signal = _complex(weights), _complex(voltages)
    gram = steering.swapaxes(1, 2) @ steering.conj()
    return (
        np.einsum("pta,pta->t", signal @ gram, signal.conj()).real.reshape(-1, length).sum(axis=1)
    )
