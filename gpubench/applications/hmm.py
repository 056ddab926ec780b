"""One Baum-Welch step for a hidden Markov model with discrete symbols."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.support.error_bounds import UNIT_ROUNDOFF
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

MODEL = {"start": 1, "transitions": 2, "emissions": 2}  # with their dimensions
SIDE = 16  # as in the kernel
# Room for the products and divisions around the sums.
OTHER_ROUNDINGS = 64
# Terms below float32's range are lost; divided by FEWEST_VISITS, they stay well under this.
UNDERFLOW = 1e-10
ROW_SUM_SLACK = 1e-4
# Multiply-adds that the reference may spend on the new transitions, about a second's worth.
REFERENCE_WORK = 10**10
SAMPLED_STATES = 128
OPERATIONS_PER_CORE_SECOND = {"baseline": 1e9, "tuned": 1e10}  # rough, for estimates only

TILES = (64, 128, 256)
GATHERED = 256  # states to a group of `gather`
LINE = 16  # floats in a CPU's cache line, and a whole number of any vectors

# A state with fewer expected visits keeps its rows: float32 could not estimate new ones.
FEWEST_VISITS = 1e-20
REGIMES = 16
# Dirichlet concentration: below 1, a distribution has a few likely outcomes and many rare ones.
CONCENTRATION = 0.5
# The share of each distribution that is spread evenly, so that nothing is impossible.
EVEN_SHARE = 0.02

Rows = np.ndarray | slice


class Hmm(Tuned):
    name = "hmm"
    dwarf = "graphical models"
    description = "a Baum-Welch training step"
    input_names = (*MODEL, "observations")
    parameters = (
        Parameter("states", "hidden states", maximum=1 << 15),
        Parameter("symbols", "distinct observations", maximum=1 << 20),
        # Longer sums in float32 would need a tolerance of more than about 1%.
        Parameter("length", "observations", default=1000, maximum=1 << 17),
        Parameter(
            "group_size",
            "work-items that share a sum over the states",
            tuning=True,
            values=(1, 16, 32, 64, 128, 256),
        ),
        Parameter(
            "tile",
            "side of the block of transitions that a work-group reads",
            default=TILES[0],
            tuning=True,
            values=TILES,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("tile",)}
    presets = {
        "tiny": {"states": 60, "symbols": 8, "length": 1000},
        "small": {"states": 60, "symbols": 900, "length": 1000},
        "medium": {"states": 1012, "symbols": 2, "length": 1000},
        "large": {"states": 2048, "symbols": 2, "length": 1000},
        "huge": {"states": 8192, "symbols": 64, "length": 1000},
    }
    checked_sizes = {"length": 12}  # every step launches the same kernels

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return _random_model(problem.states, problem.symbols, problem.length, rng)

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        inputs: Inputs = {
            name: _probabilities(name, given[name]) for name in MODEL if name in given
        }
        shapes = {name: array.shape for name, array in inputs.items()}
        states = {shape[0] for shape in shapes.values()} | set(shapes.get("transitions", ()))
        if len(states) > 1:
            raise GpubenchError(
                f"The shapes {shapes} do not fit: start is (states,), transitions are "
                "(states, states) and emissions (states, symbols)."
            )
        sizes = {"states": states.pop()} if states else {}
        if "emissions" in shapes:
            sizes["symbols"] = shapes["emissions"][1]
        if "observations" in given:
            seen = inputs["observations"] = _symbols(given["observations"], sizes.get("symbols"))
            sizes = {"symbols": int(seen.max()) + 1, "length": seen.size} | sizes
        if "transitions" in inputs:
            inputs["factors"] = None  # those of a generated matrix do not describe this one
        return inputs, sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        n, length = problem.states, problem.length
        # Every term is positive, so a sum of k terms is within k roundings in any order.
        rtol = UNIT_ROUNDOFF * (n + length + OTHER_ROUNDINGS)
        step = _Reestimation(inputs)

        def close(values: np.ndarray, **how: Any) -> Expected:
            return Expected(values, rtol=rtol, atol=UNDERFLOW, **how)

        expected = {
            "likelihoods": Expected(step.likelihoods, rtol=rtol, atol=0),
            "log_likelihood": Expected(np.log(step.likelihoods).sum(), rtol=0, atol=length * rtol),
            "start": close(step.start()),
            "emissions": close(step.emissions()),
        }
        if n * n * length <= REFERENCE_WORK:
            return expected | {"transitions": close(step.transitions())}
        some = np.unique(np.linspace(0, n - 1, SAMPLED_STATES).astype(int))
        return expected | {
            "sampled rows of transitions": close(
                step.transitions(rows=some), of=lambda o: o["transitions"][some], sampled=True
            ),
            "sampled columns of transitions": close(
                step.transitions(columns=some), of=lambda o: o["transitions"][:, some], sampled=True
            ),
            "row sums of transitions": Expected(
                np.ones(n),
                of=lambda o: o["transitions"].sum(axis=1, dtype=np.float64),
                sampled=True,
                rtol=rtol,
                atol=ROW_SUM_SLACK,
            ),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        n, length = problem.states, problem.length
        model = n * n + n * problem.symbols + n
        # One pass over the transitions can serve a forward and a backward step.
        read = model + length + (length - 1) * n * n + 2 * length * n
        return Counts(_operations(problem), 4 * read, 4 * (model + length + 2 * length * n))

    def footprint(self, config: Config) -> int:
        n, length = config.states, config.length
        scratch = sum(map(math.prod, _scratch(config).values()))
        return 4 * (2 * (n * n + n * config.symbols + n + length) + scratch)

    def core_seconds(self, config: Config) -> float:
        return _operations(config) / OPERATIONS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        on_gpu = 256 if config.states > 256 else 64
        return shipped(self, config, device, {"group_size": on_gpu if device.kind == "gpu" else 1})

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": problem.states**2 / device.compute_units}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.tile not in TILES:
            return f"tile={config.tile} cannot be used: give 64, 128 or 256."
        if config.group_size & (config.group_size - 1):
            return f"group_size={config.group_size} cannot be used: give a power of two."
        return group_objection((config.group_size,), device) or group_objection((SIDE,) * 2, device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "tuned":
            return _tuned_program(config, device)
        defines = {"GROUP": config.group_size, "FEWEST_VISITS": f"{FEWEST_VISITS}f"}
        return Program(kernel_source("hmm/baseline.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        shapes = _scratch(config)
        return {
            **{name: In(inputs[name]) for name in self.input_names},
            **{f"new_{name}": Out(np.empty(inputs[name].shape, np.float32)) for name in MODEL},
            **{name: Scratch(np.empty(shape, np.float32)) for name, shape in shapes.items()},
            "likelihoods": Out(np.empty(config.length, np.float32)),
        }

    def solve(self, ctx: Context) -> Outputs:
        if ctx.config.variant == "tuned":
            _launch_tuned(ctx)
        else:
            _launch_baseline(ctx)
        model = {name: getattr(ctx.buffers, f"new_{name}") for name in MODEL}
        return model | {"likelihoods": ctx.buffers.likelihoods}

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        with np.errstate(all="ignore"):
            logs = np.log(outputs["likelihoods"].astype(np.float64))
        return outputs | {"log_likelihood": logs.sum()}


def _scratch(config: Config) -> dict[str, tuple[int, ...]]:
    if config.variant == "tuned":
        return _tuned_scratch(config)
    n, length = config.states, config.length
    vectors = dict.fromkeys(("alpha", "beta", "ahead"), (length, n))
    return {**vectors, "transposed": (n, n), "departures": (n,), "backward_sums": (length,)}


def _launch_baseline(ctx: Context) -> None:
    config, on = ctx.config, ctx.buffers
    n, last, group = config.states, config.length - 1, config.group_size
    sequence = (on.emissions, on.observations, n, config.symbols)

    def launch(kernel: str, groups: int, *args: Any) -> None:
        ctx.launch(kernel, groups * group, group, *args)

    launch("prepare", n, on.transposed, on.alpha, on.beta, on.transitions, on.start, n, last)
    for t in range(last + 1):
        launch("observe", 1, on.alpha, on.likelihoods, on.alpha, *sequence, t)
        if t < last:
            launch("advance", n, on.alpha, on.transposed, on.alpha, n, t, t + 1)
    for t in range(last, 0, -1):
        launch("observe", 1, on.ahead, on.backward_sums, on.beta, *sequence, t)
        launch("advance", n, on.beta, on.transitions, on.ahead, n, t, t - 1)
    launch("rescale", last + 1, on.alpha, on.beta, n)
    of_states = (on.new_start, on.new_emissions, on.departures)
    ctx.launch("update_states", n, group, *of_states, on.alpha, on.beta, *sequence, last)
    of_steps = (on.new_transitions, on.transitions, on.departures, on.alpha, on.ahead)
    ctx.launch("update_transitions", (n, n), (SIDE, SIDE), *of_steps, n, last)


def _operations(problem: Config) -> int:
    n, length = problem.states, problem.length
    return 6 * (length - 1) * n * n + 12 * length * n + 2 * n * n + n * problem.symbols


def _probabilities(name: str, value: Any) -> np.ndarray:
    array = read_array(name, value, np.float32, ndim=MODEL[name])
    origin = f"{name} ({value})" if is_path(value) else name
    if array.min() < 0:
        raise GpubenchError(f"{origin} holds {array.min():g}. Give probabilities, not logarithms.")
    sums = np.atleast_2d(array).sum(axis=1, dtype=np.float64)
    row = int(np.abs(sums - 1).argmax())
    if abs(sums[row] - 1) > ROW_SUM_SLACK:
        part = f"Row {row} of {origin}" if array.ndim == 2 else origin
        raise GpubenchError(f"{part} sums to {sums[row]:.6g}, not to 1. Divide it by its sum.")
    return array


def _symbols(value: Any, symbols: int | None) -> np.ndarray:
    # One column is how hmmlearn and scikit-learn hold a sequence.
    is_column = isinstance(value, np.ndarray) and value.shape[1:] == (1,)
    array = read_array("observations", value[:, 0] if is_column else value, np.int32, ndim=1)
    highest = array.max() if symbols is None else symbols - 1
    if (unfit := (array < 0) | (array > highest)).any():
        origin = f" in {value}" if is_path(value) else ""
        raise GpubenchError(
            f"observations[{unfit.argmax()}]{origin} is {array[unfit][0]}, but symbols are "
            f"numbered from 0 to {highest}, one for each column of emissions."
        )
    return array


# The host's side of kernels/hmm/tuned.cl.


@dataclass(frozen=True)
class _Shape:
    """A group's side, a vector's lanes, a work-item's rows of the product, and loops' unrolling."""

    side: int
    lanes: int
    rows: int
    unroll: int


def _shape(device: Device) -> _Shape:
    return _Shape(1, 8, 4, 1) if device.kind == "cpu" else _Shape(16, 4, 8, 2)


def _tuned_program(config: Config, device: Device) -> Program:
    shape = _shape(device)
    defines = {
        "TILE": config.tile,
        "SIDE": shape.side,
        "VECTOR_WIDTH": shape.lanes,
        "ROWS": shape.rows,
        "UNROLL": shape.unroll,
        "GATHERED": GATHERED,
        "ALIGNED": config.states % shape.lanes == 0,
        "FEWEST_VISITS": f"{FEWEST_VISITS}f",
    }
    return Program(kernel_source("support/vectors.cl", "hmm/tuned.cl"), defines)


def _tuned_scratch(config: Config) -> dict[str, tuple[int, ...]]:
    n, pitch = config.states, _pitch(config)
    return dict.fromkeys(("alpha", "beta", "ahead"), (config.length, pitch)) | {
        "shares": (2, _covering(n, config.tile), pitch),
        "totals": (2, _covering(n, GATHERED)),
        "departures": (n,),
    }


def _launch_tuned(ctx: Context) -> None:
    config, on, shape = ctx.config, ctx.buffers, _shape(ctx.device)
    n, last, group = config.states, config.length - 1, shape.side**2
    rows = (n, _pitch(config))
    sequence = (on.emissions, on.observations, *rows, config.symbols, last)
    swept = (on.shares, on.transitions, on.alpha, on.ahead, on.totals, *rows, last)
    gathered = (on.alpha, on.beta, on.ahead, on.totals, on.shares, on.start, *sequence)
    for step in range(last + 1):
        if step:
            ctx.launch("sweep", _covering(n, config.tile) ** 2 * group, group, *swept, step)
        ctx.launch("gather", 2 * _covering(n, GATHERED) * group, group, *gathered, step)
    vectors = (on.alpha, on.ahead)
    ctx.launch("rescale", (last + 1) * group, group, on.likelihoods, *vectors, on.beta, *rows)
    of_states = (on.new_start, on.new_emissions, on.departures, on.alpha, on.beta)
    ctx.launch("update_states", n, 2 * shape.side, *of_states, *sequence)
    of_steps = (on.new_transitions, on.transitions, on.departures, *vectors)
    items = (_covering(n, 2 * shape.lanes * shape.side) * shape.side, _covering(n, shape.rows))
    ctx.launch("update_transitions", items, (shape.side,) * 2, *of_steps, *rows, last)


def _pitch(config: Config) -> int:
    """An odd number of lines, so that a column does not fall into a few sets of a cache."""
    return (_covering(config.states, LINE) | 1) * LINE


def _covering(length: int, piece: int) -> int:
    return -(-length // piece)


# Random models, and the reference in float64.


def _random_model(
    states: int, symbols: int, length: int, rng: np.random.Generator
) -> dict[str, Any]:
    """A model and a sequence that it emitted.

    A state stays, or else picks a regime and then a state by that regime's odds. The matrix is
    dense, but these `factors` of it let the reference step through time at little cost.
    """
    stay = rng.uniform(0.2, 0.8, states)
    into_regime = (1 - stay)[:, None] * _distributions(states, REGIMES, rng)
    out_of_regime = _distributions(REGIMES, states, rng)
    transitions = np.empty((states, states), np.float32)
    for state, odds in enumerate(into_regime):
        row = odds @ out_of_regime
        row[state] += stay[state]
        transitions[state] = row
    start, emissions = _distributions(1, states, rng)[0], _distributions(states, symbols, rng)
    observations = np.empty(length, np.int32)
    state = _draw(start, rng)
    for t in range(length):
        observations[t] = _draw(emissions[state], rng)
        state = _draw(transitions[state], rng)
    return {
        "start": start.astype(np.float32),
        "transitions": transitions,
        "emissions": emissions.astype(np.float32),
        "observations": observations,
        "factors": (stay, into_regime, out_of_regime),
    }


def _distributions(count: int, outcomes: int, rng: np.random.Generator) -> np.ndarray:
    skewed = rng.dirichlet(np.full(outcomes, CONCENTRATION), count)
    return (1 - EVEN_SHARE) * skewed + EVEN_SHARE / outcomes


def _draw(odds: np.ndarray, rng: np.random.Generator) -> int:
    bounds = odds.cumsum(dtype=np.float64)
    return int(bounds.searchsorted(rng.random() * bounds[-1]))


class _Reestimation:
    """The forward and backward passes over a sequence, and the model that they suggest."""

    def __init__(self, model: Mapping[str, Any]) -> None:
        self._model = model
        self._factors = model.get("factors")
        if self._factors is None:
            self._dense = model["transitions"].astype(np.float64)
        emitted = model["emissions"].T[model["observations"]].astype(np.float64)
        self._alpha, self.likelihoods = self._forward(emitted)
        beta, self._ahead = self._backward(emitted)
        self._alpha /= np.einsum("ti,ti->t", self._alpha, beta)[:, None]
        self._chances = self._alpha * beta

    def start(self) -> np.ndarray:
        return self._chances[0].copy()

    def emissions(self) -> np.ndarray:
        old = self._model["emissions"]
        emitted = np.zeros(old.shape[::-1])
        for symbol, chances in zip(self._model["observations"], self._chances, strict=True):
            emitted[symbol] += chances
        return _shares(emitted.T, self._chances.sum(axis=0), old)

    def transitions(self, rows: Rows = slice(None), columns: Rows = slice(None)) -> np.ndarray:
        old = self._model["transitions"][rows][:, columns]
        steps = old * (self._alpha[:-1, rows].T @ self._ahead[1:, columns])
        return _shares(steps, self._chances[:-1, rows].sum(axis=0), old)

    def _forward(self, emitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        alpha, likelihoods = np.empty_like(emitted), np.empty(len(emitted))
        predicted = self._model["start"]
        for t, odds in enumerate(emitted):
            likelihoods[t] = predicted @ odds
            if likelihoods[t] == 0:
                raise GpubenchError(
                    f"The model cannot emit observations[{t}], symbol "
                    f"{self._model['observations'][t]}, after those before it. Replace the zeros "
                    "in the model by small probabilities."
                )
            alpha[t] = predicted * odds / likelihoods[t]
            predicted = self._later(alpha[t])
        return alpha, likelihoods

    def _backward(self, emitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        beta, ahead = np.ones_like(emitted), np.zeros_like(emitted)
        for t in range(len(emitted) - 1, 0, -1):
            ahead[t] = beta[t] * emitted[t] / (beta[t] @ emitted[t])
            beta[t - 1] = self._earlier(ahead[t])
        return beta, ahead

    def _later(self, vector: np.ndarray) -> np.ndarray:
        if self._factors is None:
            return vector @ self._dense
        stay, into_regime, out_of_regime = self._factors
        return stay * vector + vector @ into_regime @ out_of_regime

    def _earlier(self, vector: np.ndarray) -> np.ndarray:
        if self._factors is None:
            return self._dense @ vector
        stay, into_regime, out_of_regime = self._factors
        return stay * vector + into_regime @ (out_of_regime @ vector)


def _shares(counts: np.ndarray, visits: np.ndarray, old: np.ndarray) -> np.ndarray:
    visits = visits[:, None]
    return np.where(visits < FEWEST_VISITS, old, counts / np.maximum(visits, FEWEST_VISITS))
