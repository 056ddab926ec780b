"""Temporal data mining: counting episodes in a stream of timed events."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers import events as reader
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

DEFAULT_INTERVAL = (0.004, 0.006)
# The generated stream is like the spikes of an electrode array, in seconds.
EVENTS_PER_SECOND = 1280
CLOCK_DECIMALS = 4
PLANTED_SHARE = 0.1
MOST_DECIMALS = 22  # higher powers of ten are not exact in float64
MOST_TYPES = 1 << 16
MOST_ITEMS = 1 << 30
BYTES_PER_EVENT = 10
# Measured roughly, for estimates only.
STEPS_PER_CORE_SECOND = {"baseline": 3e8, "tuned": 1e9}
# kernels/tdm/tuned.cl explains these.
BATCH = 32
TILE = 2048
LEAD = 128
# From so many events times episodes, short stretches would need gigabytes for their counts.
MANY_STEPS = 1 << 36


class Tdm(Tuned):
    name = "tdm"
    dwarf = "finite state machines"
    description = "episodes in a timed event stream"
    input_names = ("events", "episodes", "intervals")
    parameters = (
        Parameter("length", "events in the stream", maximum=MOST_ITEMS),
        Parameter("event_types", "kinds of event", default=64, maximum=MOST_TYPES),
        Parameter("episode_count", "episodes", default=30, maximum=reader.MOST_EPISODES),
        Parameter(
            "episode_length", "events in an episode", default=4, maximum=reader.LONGEST_EPISODE
        ),
        Parameter(
            "chunk",
            "events that a work-item scans",
            tuning=True,
            values=(64, 256, 1024, 4096, 16384),
            maximum=1 << 20,
        ),
        Parameter("group_size", "work-items in a group", tuning=True, values=(1, 32, 64, 128, 256)),
        Parameter(
            "group_tiles",
            f"tiles of {TILE} events that a work-group scans",
            tuning=True,
            default=1,
            values=(1, 2, 4, 16, 64),
            maximum=1024,
        ),
        Parameter(
            "scanners",
            "work-items that share a tile",
            tuning=True,
            default=1,
            values=(1, 64, 128, 256, 512),
            maximum=1024,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("chunk", "group_size"), "tuned": ("group_tiles", "scanners")}
    presets = {
        "tiny": {"length": 1500},
        "small": {"length": 22_000},
        "medium": {"length": 800_000},
        "large": {"length": 1 << 22},
        "huge": {"length": 1 << 25},
    }
    metrics = (
        Metric(
            "event_rate",
            "event/s",
            "event rate",
            lambda length, time: length / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Poisson events of random types, some of which are then made to spell out episodes."""
        length, size = problem.length, problem.episode_length
        times = rng.exponential(1 / EVENTS_PER_SECOND, length).cumsum().round(CLOCK_DECIMALS)
        types = rng.integers(0, problem.event_types, length, np.uint16)
        episodes = rng.integers(0, problem.event_types, (problem.episode_count, size), np.int32)
        places = np.sort(rng.integers(0, length, int(PLANTED_SHARE * length / size)))
        planted = episodes[rng.integers(0, len(episodes), places.size)]
        for column in planted.T:
            types[places] = column
            later = times[places] + rng.uniform(*DEFAULT_INTERVAL, places.size)
            # The event found is a mean spacing later still. Allowing for that puts hits and near
            # misses at both bounds.
            places = np.minimum(times.searchsorted(later - 1 / EVENTS_PER_SECOND), length - 1)
        intervals = np.array([DEFAULT_INTERVAL])
        return {"events": types, "times": times, "episodes": episodes, "intervals": intervals}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        import pandas as pd

        inputs = {"intervals": reader.read_intervals(given.get("intervals", DEFAULT_INTERVAL))}
        gaps = len(inputs["intervals"])
        sizes = {"episode_length": gaps + 1} if gaps > 1 else {}
        codes: dict[str, int] = {}
        if "events" in given:
            labels, inputs["times"] = reader.read_events(given["events"])
            types, names = pd.factorize(labels)
            codes = {name: code for code, name in enumerate(names)}
            inputs["events"], sizes["length"] = types.astype(np.uint16), types.size
        if "episodes" in given:
            episodes = reader.read_episodes(given["episodes"])
            if codes:
                _refuse_strangers(episodes, codes, given["episodes"])
            inputs["episodes"] = _encoded(episodes, codes)
            sizes["episode_count"], sizes["episode_length"] = inputs["episodes"].shape
        if gaps not in (1, sizes.get("episode_length", 0) - 1):
            raise GpubenchError(
                f"There are {gaps} intervals, but the longest episode has "
                f"{sizes['episode_length'] - 1} gaps. Give one interval, or one for each gap."
            )
        if len(codes) > MOST_TYPES:
            raise GpubenchError(
                f"There are {len(codes):,} types of event, and the limit is {MOST_TYPES:,}. "
                "Check that the first column holds the types and the second the times."
            )
        return inputs, sizes | ({"event_types": len(codes)} if codes else {})

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        ticks, intervals = _in_ticks(inputs)
        types = inputs["events"]
        sizes = np.bincount(types, minlength=problem.event_types)
        places = np.split(np.argsort(types, kind="stable"), sizes.cumsum()[:-1])
        counts = [
            _apart(*_occurrences([places[t] for t in episode if t >= 0], ticks, intervals))
            for episode in inputs["episodes"]
        ]
        return {"counts": np.array(counts)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        """An operation is one event. Not every variant steps each episode's automaton for it."""
        episodes = problem.episode_count
        read = BYTES_PER_EVENT * problem.length + 4 * episodes * problem.episode_length
        return Counts(problem.length, read, 4 * episodes)

    def footprint(self, config: Config) -> int:
        each_episode = 4 * math.prod(_tallies(config)) + 4 * reader.LONGEST_EPISODE + 4
        return BYTES_PER_EVENT * config.length + config.episode_count * each_episode

    def core_seconds(self, config: Config) -> float:
        return config.length * config.episode_count / STEPS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        # A chunk and the merge are both serial, and the square root balances them.
        chunk = max(64, 4 ** round(math.log(config.length, 16)))
        usual = {"chunk": chunk, "group_size": 128 if device.kind == "gpu" else 32}
        values = shipped(self, config, device, usual)
        is_vast = config.variant == "tuned" and config.length * config.episode_count >= MANY_STEPS
        return values | {"group_tiles": 64} if is_vast else values

    def objection(self, config: Config, device: Device) -> str | None:
        if config.variant == "tuned":
            return group_objection((config.scanners,), device)
        if (items := _chunks(config) * config.episode_count) > MOST_ITEMS:
            return (
                f"chunk={config.chunk} needs {items:,} work-items, over the limit of "
                f"{MOST_ITEMS:,}. Give a longer chunk or fewer episodes."
            )
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        defines = {"LONGEST": reader.LONGEST_EPISODE}
        if config.variant == "baseline":
            return Program(kernel_source("tdm/baseline.cl"), defines)
        defines |= {"GROUP": config.scanners, "TILE": TILE, "LEAD": LEAD}
        return Program(kernel_source("tdm/baseline.cl", "tdm/tuned.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        ticks, intervals = _in_ticks(inputs)
        padding = ((0, 0), (0, reader.LONGEST_EPISODE - config.episode_length))
        return {
            "types": In(inputs["events"]),
            "ticks": In(ticks),
            "episodes": In(np.pad(inputs["episodes"], padding, constant_values=-1)),
            "intervals": In(intervals),
            "tallies": Scratch(np.empty((config.episode_count, *_tallies(config)), np.int32)),
            "counts": Out(np.empty(config.episode_count, np.int32)),
        }

    def solve(self, ctx: Context) -> None:
        config, on = ctx.config, ctx.buffers
        episodes, chunks = config.episode_count, _chunks(config)
        arrays = (on.tallies, on.types, on.ticks, on.episodes, on.intervals)
        arguments = (*arrays, config.length, episodes, _chunk(config), chunks)
        if config.variant == "tuned":
            group, batches = config.scanners, -(-episodes // BATCH)
            ctx.launch("count_stretches", chunks * batches * group, group, *arguments)
            ctx.launch("merge_stretches", episodes * group, group, on.counts, *arguments)
        else:
            ctx.launch("count_chunks", chunks * episodes, config.group_size, *arguments)
            ctx.launch("merge_chunks", episodes, config.group_size, on.counts, *arguments)


def _chunk(config: Config) -> int:
    """The events that are counted without knowing what came before them."""
    return int(config.group_tiles * TILE - LEAD if config.variant == "tuned" else config.chunk)


def _chunks(config: Config) -> int:
    return -(-config.length // _chunk(config))


def _tallies(config: Config) -> tuple[int, int]:
    """How many an episode has, and the words of each."""
    return _chunks(config), 4 if config.variant == "tuned" else 3


def _refuse_strangers(episodes: list[list[str]], known: Mapping[str, int], origin: Any) -> None:
    """A type that never occurs gives a count of 0, unless it looks like a mistake."""
    where = origin if is_path(origin) else "episodes"
    spellings = {name.casefold(): name for name in known}
    for name in (name for episode in episodes for name in episode):
        if name not in known and name.casefold() in spellings:
            raise GpubenchError(
                f"{where} has the type {name!r}, but the events have "
                f"{spellings[name.casefold()]!r}. Spell it alike in both."
            )
    if is_path(origin) and not any(name in known for name in episodes[0]):
        raise GpubenchError(
            f"{where} begins with {' '.join(episodes[0])!r}, which names no type among the events, "
            f"such as {next(iter(known))!r}. Correct it or, if it is a heading, put # before it."
        )


def _encoded(episodes: list[list[str]], codes: dict[str, int]) -> np.ndarray:
    """Rows of type codes, padded with -1. Types that `codes` lacks are added to it."""
    rows = np.full((len(episodes), max(map(len, episodes))), -1, np.int32)
    for row, episode in zip(rows, episodes, strict=True):
        row[: len(episode)] = [codes.setdefault(name, len(codes)) for name in episode]
    return rows


def _in_ticks(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The times, and an interval for every gap, as integers: a gap on a bound is then exact."""
    times = inputs["times"]
    largest = max(abs(times[0]), abs(times[-1])) or 1.0
    scale = 10.0 ** min(MOST_DECIMALS, int(math.log10(reader.MOST_TICKS / largest)))
    bounds = np.minimum(inputs["intervals"], 4 * largest)  # no gap is that long
    each_gap = np.resize(bounds, (reader.LONGEST_EPISODE - 1, 2))
    return np.rint(times * scale).astype(np.int64), np.rint(each_gap * scale).astype(np.int64)


def _occurrences(
    places: list[np.ndarray], ticks: np.ndarray, intervals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The latest start for each end, where `places` has the events of each of an episode's types.

    Starts never decrease along the ends, so the last predecessor in reach has the latest one.
    """
    starts = ends = places[0]
    for candidates, (low, high) in zip(places[1:], intervals, strict=False):
        if not ends.size:
            break
        before, now = ticks[ends], ticks[candidates]
        last = (
            np.minimum(before.searchsorted(now - low, "right"), ends.searchsorted(candidates)) - 1
        )
        reached = (last >= 0) & (now - before[last] <= high)
        starts, ends = starts[last[reached]], candidates[reached]
    return starts, ends


def _apart(starts: np.ndarray, ends: np.ndarray) -> int:
    """The most occurrences that do not overlap."""
    count, last_end = 0, -1
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if start > last_end:
            count, last_end = count + 1, end
    return count
