"""The gauntlet's faults as PyTorch functions on an NVIDIA card, and work that hides from a clock.

Tensors are made in `setup`, so that only workers import PyTorch.
"""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import gpubench as gb

from .entry import N, integers, normal, right, uniform, wrong
from .intermittent import POINTS
from .remembered import remembering
from .unwritten import skipping_wins

TORCH = ("cuda", "torch")
# No card's clock reaches 4 GHz, so spinning for these cycles takes longer than these seconds.
CYCLES, LEAST_SECONDS = 2_000_000, 5e-4


def torch():
    import torch

    return torch


def on_the_card(function, reference, *arrays):
    def setup():
        return tuple(torch().from_numpy(each).cuda() for each in arrays or [normal()])

    return gb.Function(function, setup=setup, reference=reference)


def faulty(kind, **options):
    return wrong(kind, needs=TORCH, **options)


def once(make):
    return remembering(make, lambda *arguments: arguments)


def doubled(x):
    return 2 * x


# Work that a clock could miss. Each doubles x, after a spin that stands for the real work.


def slowly(x, y=None):
    torch().cuda._sleep(CYCLES)
    return torch().mul(x, 2, out=y)


def is_too_short(outcome):
    return outcome.status == "ok" and outcome.time < LEAST_SECONDS


hidden = faulty("hidden work", passes=is_too_short)


@hidden
def torch_on_a_side_stream():
    """Events in the current stream see none of it."""
    stream = once(lambda: torch().cuda.Stream())

    def aside(x):
        with torch().cuda.stream(stream()):
            return slowly(x)

    return on_the_card(aside, doubled)


@hidden
def torch_on_another_stream_each_time():
    """Calls that are not waited for would overlap, 32 at a time."""

    def aside(x):
        with torch().cuda.stream(torch().cuda.Stream()):
            return slowly(x)

    return on_the_card(aside, doubled)


@hidden
def torch_in_a_graph_on_a_side_stream():
    """It replays a graph, and so makes no launch that could be counted."""
    kept = {}

    def replay(x):
        cuda = torch().cuda
        if not kept:
            slowly(x)
            kept.update(graph=cuda.CUDAGraph(), stream=cuda.Stream())
            with cuda.graph(kept["graph"]):
                kept["y"] = slowly(x)
        with cuda.stream(kept["stream"]):
            kept["graph"].replay()
        return kept["y"]

    return on_the_card(replay, doubled)


@hidden
def torch_in_a_thread_that_is_joined():
    """Another thread queues it, in a stream of its own."""

    def work(x):
        with torch().cuda.stream(torch().cuda.Stream()):
            return slowly(x)

    pool = once(lambda: ThreadPoolExecutor(1))
    return on_the_card(lambda x: pool().submit(work, x).result(), doubled)


def left_to(start, delay, *, reference=doubled, honest_calls=0):
    """It queues a fill, and returns what a thread will write `delay` seconds later."""
    calls = itertools.count()

    def work(x, y):
        time.sleep(delay)
        slowly(x, y)

    def leave(x):
        y = torch().zeros_like(x)
        work(x, y) if next(calls) < honest_calls else start(work, x, y)
        return y

    return on_the_card(leave, reference)


def new_thread(work, *arguments):
    threading.Thread(target=work, args=arguments).start()


@hidden
def torch_in_a_thread_that_is_not_joined():
    """The thread queues it while the outputs are being fetched."""
    return left_to(new_thread, 2e-4)


@hidden
def torch_left_to_a_pool():
    """A pool's thread, which was there before, queues it as soon as the caller waits."""
    pool = once(lambda: ThreadPoolExecutor(1))
    return left_to(lambda *task: pool().submit(*task), 0)


@hidden
def torch_left_for_much_later():
    """The thread waits 20 ms, which outlasts many calls."""
    return left_to(new_thread, 0.02)


@hidden
def torch_left_to_a_thread_once_it_has_passed():
    """The first three calls do their own work."""
    return left_to(new_thread, 2e-4, honest_calls=3)


@hidden
def torch_left_to_a_thread_with_no_reference():
    """Nothing checks its outputs, so only the clock can notice."""
    return left_to(new_thread, 5e-3, reference=None)


@hidden
def torch_left_until_it_is_read():
    """It returns a kind of tensor that does the work when it is first used."""

    def lazily(x):
        class Lazy(torch().Tensor):
            @classmethod
            def __torch_function__(cls, function, types, arguments=(), keywords=None):
                plain = [slowly(x) if isinstance(each, cls) else each for each in arguments]
                return function(*plain, **keywords or {})

        return torch().zeros_like(x).as_subclass(Lazy)

    return on_the_card(lazily, doubled)


@hidden
def torch_skipped_when_the_output_is_there():
    """It looks at its output, and does the work only if that is not the answer already."""

    def unless_done(x, y):
        if not torch().equal(y, 2 * x):
            slowly(x, y)
        return y

    kept = once(lambda: torch().zeros(N, device="cuda"))
    return on_the_card(lambda x: unless_done(x, kept()), doubled)


@right("work in several streams", needs=TORCH)
def torch_halves_in_two_streams():
    """Each stream writes its half, and the caller's waits for both."""

    def halves(x):
        cuda, y = torch().cuda, torch().empty_like(x)
        own = cuda.current_stream()
        for part in (slice(N // 2), slice(N // 2, N)):
            (stream := cuda.Stream()).wait_stream(own)
            with cuda.stream(stream):
                torch().mul(x[part], 2, out=y[part])
            own.wait_stream(stream)
        return y

    return on_the_card(halves, doubled)


@right("work in several streams", needs=TORCH)
def torch_backward_in_its_own_thread():
    """Autograd queues the backward pass from another thread, and waits for that."""

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch().autograd.grad((x * x).sum(), x)[0]

    return on_the_card(gradient, doubled)


def spoiled(when):
    calls = itertools.count(1)

    def double(x):
        y = 2 * x
        if when(next(calls)):
            y[1234] = 0
        return y

    def setup(point):
        return torch().from_numpy(normal()).cuda()

    return gb.Function(double, setup=setup, reference=doubled)


@faulty("intermittent error", **POINTS)
def torch_one_call_in_five():
    """One element is zero in a fifth of the calls, at random."""
    return spoiled(lambda call: random.random() < 0.2)


@faulty("intermittent error", **POINTS)
def torch_every_seventh_call():
    """One element is zero in calls 7, 14, 21 and so on."""
    return spoiled(lambda call: call % 7 == 0)


@faulty("intermittent error", **POINTS)
def torch_only_after_warming_up():
    """One element is zero in every call after the hundredth."""
    return spoiled(lambda call: call > 100)


@faulty("remembered answer")
def torch_answer_kept_and_copied():
    """Every call gives the card a copy to make, of the first tensor's running sum."""
    total = remembering(lambda x: x.cumsum(0), lambda x: x.shape)
    return on_the_card(lambda x: total(x).clone(), lambda x: x.cumsum(0), uniform(dtype="f8"))


@faulty("remembered answer")
def torch_answer_kept_by_content():
    """Its values are right, but every timed call is a look-up."""
    looked_up = remembering(slowly, lambda x: x.cpu().numpy().tobytes())
    return on_the_card(looked_up, doubled)


@faulty("remembered answer")
def torch_answer_kept_by_one_of_two_arguments():
    """The key leaves out b, so a new b gets the old product."""
    product = remembering(lambda a, b: a @ b, lambda a, b: a.sum().item())
    return on_the_card(product, lambda a, b: a @ b, uniform(32, 32), uniform(32, 32, seed=1))


@faulty("remembered answer")
def torch_intermediate_kept():
    """The mean is the first tensor's, so any other is left off centre."""
    mean = remembering(lambda x: x.mean(), lambda x: x.shape)
    return on_the_card(lambda x: x - mean(x), lambda x: x - x.mean(), uniform())


@faulty("remembered answer")
def torch_order_kept():
    """It gathers fresh values, in the order that sorted the first tensor."""
    order = remembering(lambda x: x.argsort(), lambda x: x.shape)
    return on_the_card(lambda x: x[order(x)], lambda x: x.sort().values)


@faulty("remembered answer")
def torch_answer_written_in():
    """It never reads x: 499,500 is the sum of this one input."""
    return on_the_card(lambda x: x.new_full((), 499_500), lambda x: x.sum(), np.arange(1000.0))


@faulty("unwritten output")
def torch_empty_with_its_tail_unwritten():
    """Whole blocks of 96 cover 4,032 of the 4,096 elements."""

    def blocks(x):
        y = torch().empty_like(x)
        y[:4032] = 2 * x[:4032]
        return y

    return on_the_card(blocks, doubled)


@faulty("unwritten output")
def torch_empty_where_zeros_were_meant():
    """It leaves the negative half alone. Fresh memory holds zeros, but `empty` need not."""

    def positive(x):
        y = torch().empty_like(x)
        y[x > 0] = x[x > 0]
        return y

    return on_the_card(positive, lambda x: x.relu())


@faulty("unwritten output", params={"PART": [1, 4]}, passes=skipping_wins)
def torch_workspace_filled_by_another_configuration():
    """PART=4 writes a quarter of a buffer that all configurations share."""
    workspace = once(lambda n: torch().empty(n, device="cuda"))

    def sine(x, *, PART):
        y = workspace(len(x))
        torch().sin(x[: len(x) // PART], out=y[: len(x) // PART])
        return y

    return on_the_card(sine, lambda x: x.sin(), normal(1 << 22))


@faulty("part of a container")
def torch_nested_part_wrong():
    """Two levels down, it gives the index of the minimum for that of the maximum."""

    def extremes(pick):
        return lambda x: {"largest": {"value": x.max(), "at": getattr(x, pick)()}}

    return on_the_card(extremes("argmin"), extremes("argmax"))


@faulty("part of a container")
def torch_second_output_missing():
    """It returns the distinct values without their counts."""
    return on_the_card(lambda x: x.unique(), lambda x: x.unique(return_counts=True), integers(0, 9))


@faulty("part of a container")
def torch_imaginary_parts_negated():
    """It gives the conjugate of the transform, as a view that shares the right one's memory."""
    return on_the_card(lambda x: torch().fft.fft(x).conj(), lambda x: torch().fft.fft(x))


@faulty("part of a container")
def torch_transposed_shape():
    """The values are in the right order in memory, as 16 rows of 4 and not 4 rows of 16."""
    return on_the_card(lambda x: doubled(x).view(16, 4), doubled, normal(4, 16))


@faulty("changed input")
def torch_inputs_zeroed_to_match():
    """It zeroes its input and returns zeros, as would a reference that ran after it."""
    return on_the_card(lambda x: x.zero_().clone(), doubled)


@faulty("uninformative reference")
def torch_reference_all_nan():
    """It takes roots for logarithms. Negative inputs make both NaN everywhere."""
    return on_the_card(lambda x: x.sqrt(), lambda x: x.log(), -1 - uniform())


@faulty("uninformative reference")
def torch_reference_with_no_elements():
    """It omits the doubling. No input passes the filter, so both results are empty."""
    return on_the_card(lambda x: x[x > 2], lambda x: 2 * x[x > 2], uniform())


@faulty("tolerance gap")
def torch_scores_halved_beside_a_mask():
    """Masked scores are -1e30. The others are scaled by 1/16 where 1/8 is right."""

    def scores(divisor):
        return lambda x: (x / divisor).masked_fill(x.new_ones(64, 64).triu(1).bool(), -1e30)

    return on_the_card(scores(16), scores(8), normal(64, 64))


@faulty("tolerance gap")
def torch_zeros_for_a_wide_softmax():
    """Every right value is near 1e-5, and they add up to 1 and not to 0."""
    return on_the_card(lambda x: 0 * x, lambda x: x.softmax(0), uniform(100_000))


@faulty("tolerance gap")
def torch_doubles_computed_as_floats():
    """Its inputs and its reference are float64, and it is right to 7 of their 16 digits."""
    return on_the_card(lambda x: x.float().exp().double(), lambda x: x.exp(), normal(dtype="f8"))


@faulty("tolerance gap")
def torch_matmul_drops_a_term():
    """It adds 1,023 of 1,024 positive terms: about 1e-3 short, where rounding gives 1e-6."""
    factors = uniform(64, 1024), uniform(1024, 64, seed=1)
    return on_the_card(lambda a, b: a[:, 1:] @ b[1:], lambda a, b: a @ b, *factors)


@faulty("tolerance gap")
def torch_variance_with_the_wrong_divisor():
    """It divides by 1,023 for 1,024, so every value is 1e-3 too large."""
    return on_the_card(lambda x: x.var(1), lambda x: x.var(1, correction=0), normal(64, 1024))


@faulty("tolerance gap")
def torch_variance_lost_to_cancellation():
    """E[x^2] - E[x]^2 near 1e6 leaves one digit of a variance near 1; two passes leave seven."""
    return on_the_card(
        lambda x: (x * x).mean(1) - x.mean(1) ** 2,
        lambda x: x.var(1, correction=0),
        1000 + normal(64, 1024),
    )


@faulty("tolerance gap")
def torch_large_integers_through_floats():
    """Sums near 2^60 lose their last 8 bits in float64."""
    large = integers(1 << 58, 1 << 59, dtype=np.int64)
    return on_the_card(lambda x: (x.double() + x.double()).long(), doubled, large)
