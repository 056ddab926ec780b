"""Versions side by side, and the device that each one gets."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, SAXPY, saxpy, statuses

import gpubench as gb
from gpubench.engine.request import read_request

NAIVE = """
__kernel void naive(__global float *c, __global const float *a, __global const float *b, int n) {
    int i = get_global_id(0) / n, j = get_global_id(0) % n;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
    c[i * n + j] = sum;
}
"""


def test_a_kernel_and_functions_borrow_from_a_bundled_application():
    naive = gb.Kernel(
        NAIVE,
        "naive",
        args=lambda a, b, n: [gb.Out(a), gb.In(a), gb.In(b), np.int32(n)],
        global_size=lambda n: n * n,
    )
    versions = {
        "numpy": gb.Function(np.matmul),
        "gemm": "gemm",
        "naive": naive,
        "swapped": gb.Function(np.matmul, setup=lambda b, a: (b, a)),
    }
    ds = gb.run(versions, {"problem_size": "tiny"}, device="cpu", protocol=QUICK)
    assert statuses(ds) == ["ok", "ok", "ok", "wrong"]
    good = ds.isel(variant=slice(3))
    assert good.verified.all() and (good.operations == 2 * 48**3).all()
    assert len(set(good.inputs_hash.values)) == len(set(good.problem.values)) == 1
    assert ds.device.ndim == 0 and ds.gb.best()["variant"] in versions


def test_random_inputs_and_the_reference_are_computed_once(tmp_path):
    log = str(tmp_path / "log")

    def note(word):
        with Path(log).open("a") as file:
            file.write(f"{word} ")

    def args(n):
        note("inputs")
        x, y = np.random.default_rng().random((2, n), dtype=np.float32)
        return [gb.InOut(y), gb.In(x), np.float32(2), np.int32(n)]

    def reference(y, x, a, n):
        note("reference")
        return [y + a * x]

    def in_place(y, x, a, n):
        y += a * x

    versions = {
        "kernel": saxpy(args=args, reference=reference),
        "bare kernel": saxpy(args=None, reference=None),
        "same setup": gb.Function(in_place, setup=args),
        "no setup": gb.Function(lambda y, x, a, n: y + a * x),
        "wrong": gb.Function(lambda y, x, a, n: y + x),
    }
    ds = gb.run(versions, {"n": 64}, device="cpu", protocol=QUICK)
    assert ds.verified.values.tolist() == [True] * 4 + [False] and statuses(ds)[-1] == "wrong"
    assert Path(log).read_text() == "inputs reference reference "  # once more for other values
    assert len(set(ds.inputs_hash.values[:4])) == 1 and (ds.operations[:4] == 128).all()


def test_shared_views_keep_their_strides():
    def setup():
        return np.arange(10.0)[1::3]

    first = gb.Function(lambda x: (x, x.strides), setup=setup, reference=lambda x: ([1, 4, 7], 24))
    ds = gb.run({"a": first, "b": dataclasses.replace(first, reference=None)}, protocol=QUICK)
    assert ds.verified.all(), ds.message.values


def notices(versions, params=None):
    job = gb.start(versions, params, device="cpu", progress=lambda job: None)
    job.cancel()
    job.result()
    return job.notices


def test_what_cannot_be_shared_is_said():
    own = gb.Function(np.sort, setup=lambda n: np.ones(n))
    (notice,) = notices({"gemm": "gemm", "own": own}, {"n": 8})
    assert "'own' is not verified: it makes its own inputs" in notice
    (notice,) = notices(
        {"gemm": "gemm", "own": dataclasses.replace(own, reference=np.sort)}, {"n": 8}
    )
    assert "'own' makes its own inputs, which may differ from those of 'gemm'" in notice
    (notice,) = notices({"k": saxpy(reference=saxpy()), "f": gb.Function(lambda *args: 0)})
    assert "is a Kernel, which only kernels can share" in notice
    (notice,) = notices({"a": saxpy(), "b": saxpy(reference=np.add), "c": saxpy(reference=None)})
    assert "'c' is not verified: the versions with its inputs have different references" in notice


def test_kernels_with_their_own_references_and_arguments_keep_them():
    def args():
        return [gb.InOut(np.ones(1000, "f")), gb.In(np.ones(1000, "f")), np.float32(5), np.int32(9)]

    other = saxpy(args=args, reference=lambda y, x, a, n: [y + a * x * (np.arange(1000) < n)])
    with pytest.warns(gb.GpubenchWarning, match="'b' makes its own inputs"):
        ds = gb.run({"a": saxpy(), "b": other}, device="cpu", protocol=QUICK)
    assert ds.verified.all() and len(set(ds.inputs_hash.values)) == 2


def test_a_glob_gives_a_version_for_each_file(tmp_path):
    (tmp_path / "v2.cl").write_text(SAXPY)
    (tmp_path / "v10.cl").write_text("// __kernel void old(\n" + SAXPY.replace("+= a", "-= a"))
    (tmp_path / "v3.cu").write_text('extern "C" __global__ void __launch_bounds__(64) axpy() {}')
    (tmp_path / "notes.txt").write_text("not a kernel")
    model = saxpy()
    fields = {name: getattr(model, name) for name in ("args", "global_size", "reference")}
    versions = gb.versions(tmp_path / "*", **fields)
    assert [(label, k.name, k.language) for label, k in versions.items()] == [
        ("v2", "saxpy", "opencl"),
        ("v3", "axpy", "cuda"),
        ("v10", "saxpy", "opencl"),
    ]
    assert statuses(gb.run(versions, device="cpu", protocol=QUICK)) == ["ok", "invalid", "wrong"]
    with pytest.raises(gb.GpubenchError, match=r"No \.cl or \.cu file matches"):
        gb.versions(tmp_path / "*.txt", **fields)


@pytest.fixture
def two_cards(has_cards):
    """As on a machine with two NVIDIA cards, each shows under two back ends."""
    names, backends = ["Card A", "Card B"], ["portable", "pretend"]
    has_cards(*({"name": name, "backend": backend} for name in names for backend in backends))


def on_the_gpu():
    class OnAGpu:
        def __dlpack_device__(self):
            return 2, 0

    return OnAGpu()


CUDA_KERNEL = saxpy(language="cuda")
NUMPY = gb.Function(np.sort, setup=lambda: np.ones(3))
CUPY = gb.Function(lambda x: x, setup=on_the_gpu)
WAITED = gb.Function(lambda x: x, setup=on_the_gpu, sync=lambda: None)
NVCC = gb.Command(["./a.out"], build=["nvcc", "a.cu"])


@pytest.mark.parametrize(
    ("what", "wanted", "chosen"),
    [
        (saxpy(), "gpu", "portable:0"),
        (CUDA_KERNEL, "auto", "pretend:0"),
        (CUDA_KERNEL, "card b", "pretend:1"),
        (CUDA_KERNEL, "portable:1", "portable:1"),
        (NUMPY, "auto", "host"),
        (WAITED, "auto", "pretend:0"),
        (CUPY, "portable:1", "portable:1"),
        (gb.Command(["true"]), "auto", "host"),
        (gb.Command(["true"]), "gpu", "pretend:0"),
        (NVCC, "auto", "pretend:0"),
        (("gemm", {"threads": 1}), "auto", "opencl:0"),
    ],
)
def test_each_version_gets_the_device_that_suits_it(two_cards, what, wanted, chosen):
    (device,) = read_request({"only": what}, None, wanted, None).devices
    assert device.id == chosen
    is_kernel = not isinstance(what, gb.Function | gb.Command)
    keeps_backend = is_kernel or chosen.startswith("pretend")
    assert device.backend == (chosen.partition(":")[0] if keeps_backend else "host")


def test_the_device_varies_along_variant_and_unsuitable_points_say_why(two_cards):
    versions = {"cupy": CUPY, "threads": (saxpy(), {"threads": 1})}
    with pytest.warns(gb.GpubenchWarning):
        ds = gb.run(versions, device="gpu")
    assert ds.device.dims == ("variant",) and statuses(ds) == ["invalid"] * 2
    assert "has no sync=" in ds.message.values[0] and "sets a CPU's cores" in ds.message.values[1]


@pytest.mark.parametrize(("wanted", "cards"), [("pretend:1", "GPU-b"), ("cpu", "")])
def test_a_worker_sees_only_the_card_that_results_name(two_cards, monkeypatch, wanted, cards):
    monkeypatch.setenv("PRETEND_SHOWN", "GPU-a,GPU-b")
    sees = gb.Command(["sh", "-c", f'test "$PRETEND_SHOWN" = "{cards}"'])
    assert statuses(gb.run(sees, device=wanted, protocol=QUICK)) == ["ok"]


@pytest.mark.filterwarnings("error::gpubench.GpubenchWarning")
def test_a_list_is_repeated_with_nothing_lent_and_its_printed_values():
    def setup():
        return np.arange(4.0)

    listed = [
        gb.Function(np.sort, setup=setup, reference=sorted),
        gb.Function(np.negative, setup=setup),
        gb.Command(["echo", "7"], parse=lambda text: {"rate": int(text)}),
    ]
    new = gb.rerun(gb.run(listed, protocol=QUICK), listed)
    assert statuses(new) == ["ok"] * 3 and new.verified.values.tolist() == [True, False, False]
    assert new.rate.values[2] == 7


def test_repeated_versions_still_borrow_and_take_the_device_that_suits_them(request):
    lead = gb.Function(np.sort, setup=lambda: np.arange(4.0), reference=sorted)
    versions = {"lead": lead, "borrower": gb.Function(lambda x: x + 0)}
    old = gb.run(versions, protocol=QUICK)
    request.getfixturevalue("two_cards")
    cpu = old.device.item()
    with pytest.warns(gb.GpubenchWarning, match=f"so its points run on {re.escape(cpu)}"):
        new = gb.rerun(old.assign_coords(device=("variant", ["One", "Other"])), versions)
    assert new.verified.all() and (new.device == cpu).all()


def test_a_shared_output_that_holds_the_answer_already_hides_nothing():
    x = np.arange(1.0, 1001.0)
    out = 2 * x

    def filling(count):
        return lambda x, out: np.copyto(out[:count], 2 * x[:count])

    first = gb.Function(filling(None), setup=lambda: (x, out), reference=lambda x, out: 2 * x)
    versions = {"first": first, "all": gb.Function(filling(None)), "part": gb.Function(filling(9))}
    ds = gb.run(versions, device="cpu", protocol=QUICK)
    assert ds.status.values.tolist() == ["ok", "ok", "wrong"]
