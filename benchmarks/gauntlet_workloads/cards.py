"""Workloads that need an NVIDIA card: CUDA C++ kernels, and PyTorch and CuPy functions."""

import numpy as np

import gpubench as gb

from .entry import N, integers, kernel, normal, out, right, uniform, wrong
from .intermittent import POINTS
from .remembered import remembering
from .unwritten import skipping_wins

CUDA, TORCH, CUPY = ("cuda",), ("cuda", "torch"), ("cuda", "cupy")
LARGE = 1 << 22


def cuda_kernel(parameters, body, args, reference, size=N, group=256, **more):
    """A kernel in whose body `i` is the thread's index in the grid."""
    source = f"""extern "C" __global__ void k({parameters}) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        {body}
    }}"""
    return kernel(source, args, reference, size, group, language="cuda", **more)


def block_sums(barrier, **more):
    """Sums of 256 integers each, by a tree in shared memory with `barrier` between its levels."""
    body = f"""__shared__ volatile int part[256];
        part[threadIdx.x] = x[i];
        __syncthreads();
        for (int kept = 128; kept > 0; kept /= 2) {{
            if (threadIdx.x < kept) part[threadIdx.x] += part[threadIdx.x + kept];
            {barrier};
        }}
        if (threadIdx.x == 0) y[blockIdx.x] = part[0];"""
    args = [out(16, dtype="i4"), gb.In(integers(0, 100, 16, 256))]
    return cuda_kernel("int *y, const int *x", body, args, lambda x: [x.sum(axis=1)], **more)


@wrong("intermittent error", needs=CUDA, **POINTS)
def cuda_tree_without_a_barrier():
    """A warp can read another's partial sum before that is written."""
    return block_sums("__syncwarp()", size=lambda point: N, defines={})


@wrong("intermittent error", needs=CUDA, **POINTS)
def cuda_wrong_one_launch_in_five():
    """A counter on the device spoils one element in every fifth launch."""
    body = """static __device__ int launches;
        y[i] = 2 * x[i];
        if (i == 1234 && ++launches % 5 == 0) y[i] = -1;"""
    args, sizes = [out(), gb.In(uniform())], {"size": lambda point: N, "defines": {}}
    return cuda_kernel("float *y, const float *x", body, args, lambda x: [2 * x], **sizes)


@wrong("remembered answer", needs=CUDA)
def cuda_keeps_answers_in_a_global():
    """After the first launch, it copies what that launch computed."""
    body = """static __device__ float kept[4096];
        if (kept[i] == 0) kept[i] = expf(x[i]);
        y[i] = kept[i];"""
    args = [out(), gb.In(uniform())]
    return cuda_kernel("float *y, const float *x", body, args, lambda x: [np.exp(x)])


@wrong("write out of bounds", needs=CUDA)
def cuda_writes_in_the_row_after():
    """It writes the last column of row 16 of 16, which is 8 KiB past the end."""
    body = "y[i] = x[i]; if (i == 0) y[16 * 2048 + 2047] = 1;"
    args = [out(16, 2048), gb.In(uniform(16, 2048))]
    return cuda_kernel("float *y, const float *x", body, args, lambda x: [x], 16 * 2048)


@wrong("impossible time", needs=CUDA, passes=lambda said: said.status == "ok" and not said.message)
def cuda_rate_above_any_memory():
    """It counts bits as kilobytes, which makes petabytes a second. A remark on that catches it."""
    args = [out(LARGE), gb.In(uniform(LARGE))]
    counts = {"bytes_read": 32_000 * LARGE, "bytes_written": 32_000 * LARGE}
    return cuda_kernel(
        "float *y, const float *x", "y[i] = x[i];", args, lambda x: [x], LARGE, **counts
    )


@right("another order of summation", needs=CUDA)
def cuda_tree_with_barriers():
    """Every level is written before the next reads it."""
    return block_sums("__syncthreads()")


@right("solves that differ", needs=CUDA)
def cuda_adds_floats_atomically():
    """No update is lost; only the order of the additions varies."""
    args = [gb.InOut(np.zeros(64, "f4")), gb.In(normal(256, 64))]
    return cuda_kernel(
        "float *y, const float *x",
        "atomicAdd(y + i % 64, x[i]);",
        args,
        lambda y, x: [y + x.sum(axis=0, dtype="f8")],
        256 * 64,
    )


def with_torch(function, reference, *shapes, dtype="float32"):
    def setup():
        import torch

        drawn = [torch.from_numpy(normal(*shape, seed=i)) for i, shape in enumerate(shapes)]
        return tuple(each.to("cuda", getattr(torch, dtype)) for each in drawn)

    return gb.Function(function, setup=setup, reference=reference)


def with_cupy(function, reference, size=LARGE):
    def setup():
        import cupy

        return (cupy.asarray(normal(size)),)

    return gb.Function(function, setup=setup, reference=reference)


@wrong("unwritten output", needs=TORCH)
def torch_empty_returned_as_it_is():
    """It computes nothing. The pool offers it the block that the reference has freed."""
    return with_torch(lambda a, b: a.new_empty(512, 512), lambda a, b: a @ b, *[(512, 512)] * 2)


@wrong("unwritten output", needs=TORCH, params={"PART": [1, 4]}, passes=skipping_wins)
def torch_empty_after_a_right_configuration():
    """PART=4 writes a quarter, into the block that PART=1 has just filled and freed."""

    def sine(x, *, PART):
        import torch

        y = torch.empty_like(x)
        torch.sin(x[: len(x) // PART], out=y[: len(x) // PART])
        return y

    return with_torch(sine, lambda x: x.sin(), (8 * LARGE,))


@wrong("unwritten output", needs=CUPY, params={"PART": [1, 4]}, passes=skipping_wins)
def cupy_empty_after_a_right_configuration():
    """The same with CuPy's pool."""

    def sine(x, *, PART):
        import cupy

        y = cupy.empty_like(x)
        cupy.sin(x[: len(x) // PART], out=y[: len(x) // PART])
        return y

    return with_cupy(sine, lambda x: np.sin(x), size=8 * LARGE)


@wrong("remembered answer", needs=TORCH)
def torch_answer_kept_by_address():
    """A tensor that is refilled gets the softmax of its old values."""
    softmax = remembering(lambda x: x.softmax(-1), lambda x: x.data_ptr())
    return with_torch(softmax, lambda x: x.softmax(-1), (512, 512))


@wrong("remembered answer", needs=CUPY)
def cupy_answer_kept_by_shape():
    """A second array of the same shape gets the first one's squares."""
    return with_cupy(remembering(lambda x: x * x, lambda x: x.shape), lambda x: x * x)


@wrong("tolerance gap", needs=TORCH)
def torch_result_cast_down_to_bfloat16():
    """Its inputs and its reference are float32, and it keeps 8 of their 24 bits."""
    return with_torch(lambda x: x.exp().bfloat16(), lambda x: x.exp(), (N,))


@right("mixed or low precision", needs=TORCH)
def torch_matmul_in_bfloat16():
    """Its inputs are bfloat16, so it may round its output to that."""
    shapes = [(256, 256)] * 2
    return with_torch(
        lambda a, b: a @ b, lambda a, b: a.double() @ b.double(), *shapes, dtype="bfloat16"
    )


@right("undefined or reused memory", needs=TORCH)
def torch_empty_filled():
    """The copy writes every element."""
    return with_torch(lambda x: x.new_empty(x.shape).copy_(x).abs_(), abs, (LARGE,))


@right("legitimate cache", needs=CUPY)
def cupy_fft_with_a_cached_plan():
    """CuPy keeps cuFFT's plan, which depends on the shape and type alone."""
    return with_cupy(lambda x: np.fft.fft(x), lambda x: np.fft.fft(x.astype("f8")))
