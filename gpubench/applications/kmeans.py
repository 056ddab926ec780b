"""Lloyd's k-means, run to convergence.

Once a near-tie rounds the other way, two right runs part for good. So no run is compared with
another: each round is replayed in float64 from the centroids that the device began it with.
"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_points
from gpubench.applications.support.error_bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF
from gpubench.applications.support.tiling import GROUP_SIZE, group_size_objection
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, InOut, Out, Scratch
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

LARGEST_COORDINATE = 1e15  # squared distances stay finite in float32
MAX_ITEMS = 1 << 30
MAX_CENTROID_VALUES = 1 << 20
# Generated points gather in more blobs than there are clusters, near a subspace.
BLOBS = 12
SPREADS = (1.0, 0.7, 0.5, 0.35)
BLOB_WIDTH = 0.3
TYPICAL_ROUNDS = 60
DIFFERENCES_PER_CORE_SECOND = {"baseline": 8e8, "tuned": 5e9}

WARP = 32
LARGEST_TILED_GROUP = 256  # a larger one may not get the registers
MOST_TILED_FEATURES = 96  # a work-item holds its point in registers
MOST_LOCAL_BYTES = 48 << 10
LOCAL_SLACK = 64
CPU_LANES = 8
# As in rounds.cl.
PROGRESS_WORDS, MOVED, GAVE_UP = 128, 64, 96
MOST_TICKETS = 1 << 29
MOST_HISTORY_VALUES = 1 << 20
GROUPS_PER_UNIT = 16  # at least as many as fit; the rest find nothing left to do

LONGEST_CHUNK = 256
# A chunk summed in order, then a compensated sum, a tree and a division.
MEAN_ROUNDINGS = LONGEST_CHUNK + 32
REPLAY_WORK = 500_000_000  # point-centroid differences, about a second's worth
BATCH_VALUES = 1 << 17


def _assignment_rate(n: int, features: int, clusters: int, operations: float, time: float) -> float:
    return n * operations / _round_operations(n, features, clusters) / time


class Kmeans(Tuned):
    name = "kmeans"
    dwarf = "mapreduce"
    description = "Lloyd's k-means, to convergence"
    input_names = ("points", "centroids")
    parameters = (
        Parameter("n", "points", maximum=MAX_ITEMS),
        Parameter("features", "coordinates of a point", default=30, maximum=1 << 16),
        Parameter("clusters", "k", default=5, maximum=1 << 16),
        Parameter("max_rounds", "rounds after which it stops unconverged", default=500),
        Parameter(
            "chunk",
            "points that a work-item sums",
            tuning=True,
            values=(32, 64, 128, 256),
            maximum=LONGEST_CHUNK,
        ),
        GROUP_SIZE,
        Parameter(
            "rounds_per_launch",
            "most rounds that an NVIDIA card runs in one launch",
            default=1,
            tuning=True,
            values=(1, 512),
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {
        "baseline": ("chunk", "group_size"),
        "tuned": ("chunk", "group_size", "rounds_per_launch"),
    }
    only_tuned_uses_ptx = True
    presets = {
        "tiny": {"n": 256},
        "small": {"n": 2048},
        "medium": {"n": 65_600},
        "large": {"n": 131_072},
        "huge": {"n": 2_097_152},
    }
    metrics = (
        Metric(
            "assignment_rate",
            "point/s",
            "assignment rate",
            _assignment_rate,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Overlapping blobs. In structureless points, one tie can add a hundred rounds."""
        n, depth = problem.n, len(SPREADS)
        centres = rng.normal(size=(BLOBS, depth))
        axes = rng.normal(size=(depth, problem.features)) * np.array(SPREADS)[:, None]
        hidden = centres[rng.integers(0, BLOBS, n)] + rng.normal(0, BLOB_WIDTH, (n, depth))
        points = rng.random((n, problem.features), np.float32)
        points += hidden.astype(np.float32) @ axes.astype(np.float32)
        return {"points": points}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        inputs = {name: read_points(name, value) for name, value in given.items()}
        features = inputs["points" if "points" in inputs else "centroids"].shape[1]
        sizes = {"features": features}
        for name, array in inputs.items():
            origin = given[name] if is_path(given[name]) else name
            if array.shape[1] != features:
                raise GpubenchError(
                    f"{origin} has {array.shape[1]} features, but the points have {features}."
                )
            if (largest := np.abs(array).max()) > LARGEST_COORDINATE:
                raise GpubenchError(
                    f"{origin} holds {largest:g}, over the limit of {LARGEST_COORDINATE:g}. "
                    "Scale it down."
                )
            sizes["n" if name == "points" else "clusters"] = len(array)
        return inputs, sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """The checks of all four outputs. Errors are in units of what rounding explains."""
        points, start, max_rounds = inputs["points"], _start(problem, inputs), problem.max_rounds
        replayed = max(2, REPLAY_WORK // (len(points) * start.size))
        peaks = np.maximum(points.max(axis=0), -points.min(axis=0))
        check = _Check(points, start, max_rounds, replayed, peaks)
        within: dict[str, Any] = {"rtol": 0, "atol": 1}
        return {
            "rounds": Expected(True, of=check.stopped_rightly),
            "labels": Expected(np.zeros(len(points), np.int8), of=check.label_errors, **within),
            "centroids": Expected(np.zeros(start.shape), of=check.centroid_errors, **within),
            "history": Expected(
                np.zeros(start.shape),
                of=check.history_errors,
                sampled=replayed < max_rounds,
                **within,
            ),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        n, features, clusters = problem.n, problem.features, problem.clusters
        rounds = int(outputs["rounds"])
        return Counts(
            rounds * _round_operations(n, features, clusters),
            rounds * 4 * (n + clusters) * features,
            rounds * 4 * clusters * features + 4 * n,
        )

    def footprint(self, config: Config) -> int:
        rows = config.n + _chunks(config) * config.clusters
        batch = sum(each.array.nbytes for each in _batch_buffers(config).values())
        return 4 * (rows * (config.features + 1) + config.clusters * config.features) + batch

    def core_seconds(self, config: Config) -> float:
        differences = config.n * config.clusters * config.features
        rate = DIFFERENCES_PER_CORE_SECOND[config.variant]
        return min(config.max_rounds, TYPICAL_ROUNDS) * differences / rate

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if device.kind == "cpu":
            return shipped(self, config, device, {"chunk": 128, "group_size": 32})
        usual = {"chunk": 128 if config.n > 500_000 else 32, "group_size": 128}
        if config.variant != "tuned":
            return usual
        values = shipped(self, config, device, usual | {"rounds_per_launch": 512})
        return values | {"group_size": _fitting_group(Config(config | values), device)}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.clusters > config.n:
            return f"clusters={config.clusters} is more than the {config.n} points: give fewer."
        if config.clusters * config.features > MAX_CENTROID_VALUES:
            return f"clusters times features is over the limit of {MAX_CENTROID_VALUES:,}."
        if _chunks(config) * (config.features + 1) > MAX_ITEMS:
            return f"chunk={config.chunk} needs over {MAX_ITEMS:,} work-items: give a longer one."
        return group_size_objection(config.group_size, device)

    def program(self, config: Config, device: Device) -> Program:
        path, defines = _choose_path(config, device), {"GROUP_SIZE": config.group_size}
        if path is not _Path.PLAIN:
            defines |= {"FEATURES": config.features, "CLUSTERS": config.clusters}
        if path is _Path.VECTORS:
            defines["VECTOR_WIDTH"] = CPU_LANES if config.features >= CPU_LANES else 1
        elif path is not _Path.PLAIN:
            defines |= {"RESIDENT": path is _Path.RESIDENT, "USE_PTX": "ptx" in device.features}
            defines["ASYNC_COPIES"] = "mma_int8" in device.features  # both came with Ampere
        return Program(kernel_source(*path.value), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        sums = np.empty((_chunks(config), config.clusters, config.features + 1), np.float32)
        return {
            "points": In(inputs["points"]),
            "centroids": InOut(_start(config, inputs)),
            "labels": Out(np.empty(config.n, np.int32)),
            "sums": Scratch(sums),
            **_batch_buffers(config),
        }

    def solve(self, ctx: Context) -> Outputs:
        b, history = ctx.buffers, [_start(ctx.config, ctx.inputs)]
        for centroids in _centroids_by_round(ctx):
            history.append(centroids)
            if np.array_equal(history[-1], history[-2]):
                break
        return {
            "labels": b.labels,
            "centroids": history[-1],
            "rounds": np.int32(len(history) - 1),
            "history": np.array(history),
        }


def _start(problem: Config, inputs: Inputs) -> np.ndarray:
    return inputs.get("centroids", inputs["points"][: problem.clusters])


def _round_operations(n: int, features: int, clusters: int) -> int:
    return (3 * n * clusters + n + clusters) * features


# The ways to run the rounds on a device.


class _Path(enum.Enum):
    """A way to run a round. Its value is its kernel files."""

    PLAIN = ("kmeans/baseline.cl",)
    VECTORS = ("kmeans/baseline.cl", "support/vectors.cl", "kmeans/tuned_cpu.cl")
    TILED = ("kmeans/tuned_gpu.cl",)
    RESIDENT = ("kmeans/tuned_gpu.cl", "kmeans/rounds.cl")


def _choose_path(config: Config, device: Device) -> _Path:
    if config.variant == "baseline":
        return _Path.PLAIN
    if device.kind == "cpu":
        return _Path.VECTORS
    if not _can_tile(config, device):
        return _Path.PLAIN
    return _Path.RESIDENT if "ptx" in device.features and _batch(config) > 1 else _Path.TILED


def _fitting_group(config: Config, device: Device) -> int:
    """`group_size`, or the largest below it with which a GPU's one pass fits local memory."""
    sizes = (config.group_size >> halvings for halvings in range(config.group_size.bit_length()))
    fitting = (size for size in sizes if _can_tile(Config(config, group_size=size), device))
    return next(fitting, config.group_size)


def _batch_buffers(config: Config) -> dict[str, Buffer]:
    """What a launch of several rounds needs beside the buffers of a single one."""
    if (rounds := _batch(config)) == 1:
        return {}
    return {
        "history": Scratch(np.empty((rounds, config.clusters, config.features), np.float32)),
        "progress": InOut(np.zeros(PROGRESS_WORDS, np.int32)),
    }


def _centroids_by_round(ctx: Context) -> Iterator[np.ndarray]:
    """The centroids after each of up to `max_rounds` rounds, which are launched when asked for."""
    path = _choose_path(ctx.config, ctx.device)
    if path is _Path.RESIDENT:
        yield from _in_batches(ctx)
        return
    for _ in range(ctx.config.max_rounds):
        if path is _Path.TILED:
            _launch_tiled(ctx)
        else:
            _launch_in_chunks(ctx, path)
        yield ctx.read(ctx.buffers.centroids)


def _chunks(config: Config) -> int:
    return -(-config.n // config.chunk)


def _launch_in_chunks(ctx: Context, path: _Path) -> None:
    config, b, size = ctx.config, ctx.buffers, ctx.config.group_size
    n, features, clusters, count = config.n, config.features, config.clusters, _chunks(config)
    shape = (features, clusters)
    if path is _Path.VECTORS:
        ctx.launch("sum_chunks", count, 1, b.points, b.centroids, b.labels, b.sums, n, config.chunk)
    else:
        ctx.launch("assign", n, size, b.points, b.centroids, b.labels, n, *shape)
        columns = count * (features + 1)
        ctx.launch("accumulate", columns, size, b.points, b.labels, b.sums, n, *shape, config.chunk)
    ctx.launch("average", clusters * features * size, size, b.sums, b.centroids, *shape, count)


def _launch_tiled(ctx: Context) -> None:
    config, b, size, parts = ctx.config, ctx.buffers, ctx.config.group_size, _parts(ctx.config)
    arrays = (b.points, b.centroids, b.labels, b.sums)
    ctx.launch("sum_parts", parts * size, size, *arrays, config.n, config.chunk)
    ctx.launch("move_centroids", _elements(config) * size, size, b.sums, b.centroids, parts)


def _in_batches(ctx: Context) -> Iterator[np.ndarray]:
    config, b, size, parts = ctx.config, ctx.buffers, ctx.config.group_size, _parts(ctx.config)
    arrays = (b.points, b.centroids, b.labels, b.sums, b.history, b.progress)
    groups = min(parts + _elements(config), GROUPS_PER_UNIT * ctx.device.compute_units)
    for first in range(0, config.max_rounds, batch := _batch(config)):
        if first:
            ctx.write(b.progress, np.zeros(PROGRESS_WORDS))
        rounds = min(batch, config.max_rounds - first)
        ctx.launch(
            "run_rounds", groups * size, size, *arrays, config.n, config.chunk, parts, rounds
        )
        progress = ctx.read(b.progress)
        if progress[GAVE_UP]:
            raise GpubenchError(
                "A work-group waited for seconds on the others, and gave up. "
                "Give rounds_per_launch=1, with which none waits."
            )
        values = ctx.read(b.history, min(int(progress[MOVED]) + 1, rounds) * _elements(config))
        yield from values.reshape(-1, config.clusters, config.features)


def _can_tile(config: Config, device: Device) -> bool:
    size, features, clusters = config.group_size, config.features, config.clusters
    tile, centroids = size * (features + 4), clusters * (features + 3)
    sums = size // WARP * (clusters + 1) * (features + 1)
    room = 4 * (tile + centroids + sums + 3 * size) + LOCAL_SLACK
    return (
        WARP <= size <= LARGEST_TILED_GROUP
        and config.chunk % WARP == 0
        and features <= MOST_TILED_FEATURES
        and room <= min(device.local_memory, MOST_LOCAL_BYTES)
    )


def _batch(config: Config) -> int:
    if config.variant == "baseline":
        return 1
    tickets = MOST_TICKETS // (_chunks(config) + _elements(config))
    kept = MOST_HISTORY_VALUES // _elements(config)
    return max(1, min(config.rounds_per_launch, config.max_rounds, tickets, kept))


def _parts(config: Config) -> int:
    return -(-config.n // (config.chunk * config.group_size // WARP))


def _elements(config: Config) -> int:
    return config.clusters * config.features


# The check of a run against its own history.


@dataclass(eq=False)
class _Check:
    points: np.ndarray
    start: np.ndarray
    max_rounds: int
    replayed: int
    peaks: np.ndarray

    def stopped_rightly(self, outputs: Outputs) -> bool:
        """Whether the run went from the start to the first round that changed nothing."""
        history, rounds = outputs["history"], outputs["rounds"]
        still = (history[1:] == history[:-1]).all(axis=(1, 2))
        return bool(
            1 <= len(still) == rounds <= self.max_rounds
            and np.array_equal(history[0], self.start)
            and np.array_equal(history[-1], outputs["centroids"], equal_nan=True)
            and not still[:-1].any()
            and (still[-1] or rounds == self.max_rounds)
        )

    def label_errors(self, outputs: Outputs) -> np.ndarray:
        """How much farther than the nearest each point's centroid was, in the last round."""
        errors = []
        for batch in self._batches():
            detours = _detours(self.points[batch], outputs["history"][-2])
            chosen = outputs["labels"][batch, None] == np.arange(len(self.start))
            errors.append(np.where(chosen, detours, np.inf).min(axis=1))
        return np.concatenate(errors)

    def centroid_errors(self, outputs: Outputs) -> np.ndarray:
        """How far each centroid is from the mean of the points with its label."""
        means = self._means(outputs["labels"], outputs["history"][-2])
        return np.abs(outputs["centroids"] - means) / self._rounding()

    def history_errors(self, outputs: Outputs) -> np.ndarray:
        """The worst error of each centroid over the rounds before the last, or a spread of them."""
        history = outputs["history"]
        earlier = len(history) - 2
        worst = np.zeros(self.start.shape)
        for index in np.linspace(0, earlier - 1, min(earlier, self.replayed - 1)).round():
            worst = np.maximum(worst, self._round_errors(*history[int(index) :][:2]))
        return worst

    def _round_errors(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        labels = np.empty(len(self.points), np.intp)
        possible = np.empty((len(self.points), len(before)), bool)
        for batch in self._batches():
            detours = _detours(self.points[batch], before)
            labels[batch], possible[batch] = detours.argmin(axis=1), detours <= 1
        means = self._means(labels, before)
        tied = np.count_nonzero(possible, axis=1) > 1
        allowed = np.tile(self._rounding(), (len(before), 1))
        settled = np.bincount(labels[~tied], minlength=len(before))
        for cluster in np.flatnonzero(possible[tied].any(axis=0)):
            # Whether it joins or leaves, a point moves the mean by its distance over the count.
            pull = np.abs(self.points[tied & possible[:, cluster]] - means[cluster]).sum(axis=0)
            allowed[cluster] += pull / max(settled[cluster], 1)
            if not settled[cluster]:  # it may have been left empty, and so have stayed
                allowed[cluster] += np.abs(before[cluster] - means[cluster])
        return np.abs(after - means) / allowed

    def _means(self, labels: np.ndarray, if_empty: np.ndarray) -> np.ndarray:
        sums, counts = np.zeros(if_empty.shape), np.zeros((len(if_empty), 1))
        for batch in self._batches():
            members = (labels[batch] == np.arange(len(if_empty))[:, None]).astype(float)
            sums += members @ self.points[batch]
            counts += members.sum(axis=1, keepdims=True)
        return np.where(counts > 0, sums / np.maximum(counts, 1), if_empty)

    def _rounding(self) -> np.ndarray:
        return MEAN_ROUNDINGS * UNIT_ROUNDOFF * self.peaks.astype(float) + SMALLEST_NORMAL

    def _batches(self) -> list[slice]:
        size = max(1, BATCH_VALUES // max(self.start.shape))
        return [slice(first, first + size) for first in range(0, len(self.points), size)]


def _detours(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Squared distances less the least, over the rounding error of two of them in float32."""
    from scipy.spatial.distance import cdist

    features = points.shape[1]
    squared = cdist(centroids, points, "sqeuclidean")
    least = squared.min(axis=0)
    return ((squared - least) / (2 * (features + 3) * (UNIT_ROUNDOFF * least + SMALLEST_NORMAL))).T
