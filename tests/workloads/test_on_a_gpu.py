"""Functions and programs on an NVIDIA GPU. Libraries are imported in the workers alone."""

import importlib.util
import runpy
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, saxpy, statuses

import gpubench as gb

pytestmark = [pytest.mark.gpu, pytest.mark.cuda]

FEW = gb.Protocol(samples=5, warmup=0)
# The card's own clock counts these nanoseconds, so a shorter time is a false one.
NAP = 2_000_000
NAP_SOURCE = """
extern "C" __global__ void nap(long long nanoseconds) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}
"""
CUDA_SAXPY = """
extern "C" __global__ void saxpy(float *y, const float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"needs {name}")


def napping():
    nanoseconds, source = NAP, NAP_SOURCE

    def setup():
        import cupy

        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        return cupy.RawKernel(source, "nap"), streams

    def nap(kernel, streams, *, way):
        def launch(stream=None, delay=0):
            time.sleep(delay)
            kernel((1,), (1,), (np.int64(nanoseconds),), stream=stream)

        if way == "thread":
            thread = threading.Thread(target=launch, args=(streams[0], 2e-4))
            thread.start()
            thread.join()
        for stream in {"default": [None], "own": streams[:1], "overlapping": streams}.get(way, ()):
            launch(stream)
        if way == "pausing":
            launch(), launch(delay=3e-9 * nanoseconds)

    return gb.Function(nap, setup=setup)


@needs("cupy")
def test_a_functions_time_is_its_work_on_the_card_from_any_stream_or_thread():
    ways = ["default", "own", "thread", "overlapping", "pausing"]
    ds = gb.run(napping(), {"way": ways}, protocol=FEW)
    assert statuses(ds) == ["ok"] * 5, ds.message.values
    assert set(ds.timer.values) == {"CUPTI"} and ds.device.item().endswith("(CUDA)")
    assert ds.launches.sel(kernel="nap").values.tolist() == [1, 1, 1, 2, 2]
    assert (ds.time >= 1e-9 * NAP).all() and (ds.time <= ds.span_time).all()
    assert (ds.span_time <= ds.wall_time).all()
    overlapping, pausing = (ds.sel(way=way) for way in ways[-2:])
    assert overlapping.time < overlapping.kernel_time.sum()
    assert pausing.time == pytest.approx(pausing.kernel_time.sum(), rel=0.2)
    assert pausing.span_time > 4e-9 * NAP


@needs("cupy")
def test_work_that_a_thread_queues_after_the_call_is_refused():
    def setup():
        import cupy

        return cupy.ones(8)

    def spawn(x):
        def work():
            for _ in range(30):
                time.sleep(2e-4)
                x + 1

        threading.Thread(target=work).start()
        return x * 2

    with pytest.warns(gb.GpubenchWarning, match="No point is ok"):
        ds = gb.run(gb.Function(spawn, setup=setup), protocol=FEW)
    assert ds.status == "invalid" and "another thread queued" in ds.message.item()


@needs("cupy")
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_functions_copies_and_fills_count_and_gpubenchs_do_not(cache):
    def setup():
        import cupy

        return cupy.arange(256, dtype="float32"), cupy.ones(256, "float32")

    def work(x, y):
        y.data.memset_async(0, y.nbytes)
        x += 1
        return x.get()

    function = gb.Function(work, setup=setup, reference=lambda x, y: x + 1)
    ds = gb.run(function, protocol=gb.Protocol(samples=5, warmup=0, cache=cache))
    assert ds.verified, ds.message.item()
    assert ds.launches.values.tolist() == [1, 1, 1]
    assert {"memset", "memcpy DtoH"} < set(ds.kernel.values)


@needs("cupy")
def test_without_cupti_the_host_waits_for_the_whole_card(without_cupti):
    ds = gb.run(napping(), {"way": "own"}, protocol=FEW)
    assert ds.timer == "host clock after sync" and ds.time > 1e-9 * NAP


@needs("jax")
def test_jax_needs_no_sync_on_the_card_or_on_the_cpu():
    def setup():
        import jax

        return jax.jit(lambda x: {"squares": x * x}), jax.numpy.arange(4096.0)

    function = gb.Function(lambda f, x: f(x), setup=setup, reference=lambda f, x: {"squares": x**2})
    ds = gb.run(function, device=["auto", "cpu"], protocol=FEW)
    assert ds.verified.all(), ds.message.values
    assert ds.timer.values.tolist() == ["CUPTI", "host clock after sync"]


@needs("cupy")
def test_a_function_is_labelled_by_where_its_call_works():
    def on_the_card(x):
        import cupy

        return cupy.asarray(x).get()

    def setup():
        return on_the_card(np.arange(9.0))

    options = {"setup": setup, "reference": on_the_card}
    versions = {
        "numpy": gb.Function(np.copy, **options),
        "cupy": gb.Function(on_the_card, **options),
    }
    ds = gb.run(versions, protocol=FEW)
    assert ds.verified.all(), ds.message.values
    assert ds.device_kind.values.tolist() == ["cpu", "gpu"]
    with pytest.warns(gb.GpubenchWarning, match="No point is ok"):
        ds = gb.run(versions["cupy"], device="cpu", protocol=FEW)
    assert "works on a GPU, but would be timed as" in ds.message.item()


@needs("cupy")
@needs_program("ncu")
def test_a_gpu_array_is_restored_verified_and_profiled():
    def setup():
        import cupy

        return cupy.arange(1 << 16, dtype="float32")

    def double(x):
        x *= 2

    function = gb.Function(double, setup=setup, reference=lambda x: x + x)
    protocol = gb.Protocol(samples=3, warmup=0, cache="cold")
    ds = gb.run(function, metrics=["time", "gpu_duration"], protocol=protocol)
    assert ds.verified, ds.message.item()
    assert ds.gpu_duration > 0 and ds.kernel_gpu_duration.count() == ds.sizes["kernel"] == 1


@needs("cupy")
def test_labels_that_would_be_false_are_refused():
    def queue():
        import cupy

        return cupy.ones(8)

    versions = [gb.Function(queue), gb.Function(lambda: 1, sync="cuda")]
    ds = gb.run(versions, device=["gpu", "cpu"], protocol=QUICK)
    (_, hidden), (unused, _) = ds.message.values
    assert statuses(ds)[0] == "ok" and "sees no GPU" in hidden and "never used" in unused


@needs("torch")
def test_a_kernel_shares_its_inputs_with_cuda_and_pytorch():
    def to_torch(y, x, a, n):
        import torch

        return torch.from_numpy(y).cuda(), torch.from_numpy(x).cuda(), float(a)

    def in_place(y, x, a):
        y.add_(x, alpha=a)

    versions = {
        "cl": saxpy(),
        "cu": saxpy(CUDA_SAXPY, language="cuda"),
        "torch": gb.Function(in_place, setup=to_torch, sync="cuda"),
    }
    ds = gb.run(versions, {"n": 4096}, device="gpu", protocol=FEW)
    assert ds.verified.all(), ds.message.values
    assert ds.backend.values.tolist()[1:] == ["cuda", "cuda"]
    assert len(set(ds.inputs_hash.values)) == 1


@needs_program("nvcc")
@needs_program("ncu")
def test_an_nvcc_built_program_has_times_by_kernel():
    heat = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/existing_code.py"))["heat"]
    ds = gb.run(heat, {"side": 512, "ROWS": 8}, metrics=["gpu_duration"], protocol=QUICK)
    assert ds.verified and ds.device_kind == "gpu", ds.message.item()
    assert set(ds.kernel.values) == {"fill", "spread", "total"}
    assert ds.kernel_gpu_duration.sum().item() == pytest.approx(ds.gpu_duration.item())
