import dataclasses

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse
from support import (
    QUICK,
    Config,
    PointError,
    assert_all_verified,
    assert_caught,
    choices,
    oclgrind_log,
    patch_app,
    verify,
)

import gpubench as gb

APP = gb.apps()["lud"]
MATRIX, FACTORS = [[4, 2], [1, 3]], [[4, 2], [0.25, 2.5]]
BASELINE, AS_ON_A_GPU = {"variant": "baseline"}, {"tile": "32x32"}


def factors(matrix):
    return gb.compute(APP, inputs={"matrix": matrix})["lu"]


def generated(n):
    """A matrix, its reference, and LAPACK's factors of it."""
    inputs = APP.make_inputs(Config(n=n), np.random.default_rng(n))
    lu, swaps = scipy.linalg.lu_factor(inputs["matrix"])
    assert (swaps == np.arange(n)).all()
    return inputs["matrix"], APP.reference(Config(n=n), inputs), lu


@pytest.mark.parametrize("params", [BASELINE, {}, AS_ON_A_GPU])
def test_sizes_that_no_block_divides_are_right_and_counted(params):
    ds = gb.run(APP, {"n": [1, 2, 17, 65, 101], **params}, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.bytes_read == 4 * ds.n**2).all()
    counted = [sum(r + 2 * r * r for r in range(n)) for n in ds.n.values]
    assert ds.operations.values.tolist() == counted


@pytest.mark.parametrize("params", [{}, AS_ON_A_GPU])
def test_updates_may_be_put_off_for_any_number_of_blocks(params):
    assert_all_verified(gb.run(APP, {"n": 267, "delay": [1, 3, 64], **params}, protocol=QUICK))


@pytest.mark.parametrize("params", [{}, AS_ON_A_GPU])
def test_a_last_pivot_of_zero_and_subnormal_pivots_are_no_trouble(params):
    matrix = np.diag([1e-40, 1, 0]).astype(np.float32)
    np.testing.assert_array_equal(gb.compute(APP, params, inputs={"matrix": matrix})["lu"], matrix)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["opencl", "cuda"])
def test_every_tile_for_a_gpu_is_right_on_one(device):
    if device == "cuda" and not any(each.backend == "cuda" for each in gb.devices()):
        pytest.skip("needs a CUDA device")
    tiles = [name for name in choices(APP, "tile") if not name.startswith("cpu")]
    params = {"n": [1, 331, 388], "tile": tiles, "delay": 2}
    assert_all_verified(gb.run(APP, params, device=device, protocol=QUICK))


def test_a_card_with_room_for_one_matrix_factors_it_in_place():
    card = dataclasses.replace(gb.devices()[0], kind="gpu", memory=6 * 1000**2)
    assert [APP.default_variant(Config(n=n), card) for n in (800, 1000)] == ["tuned", "baseline"]


def test_the_factors_agree_with_scipy():
    matrix, _, lu = generated(70)
    np.testing.assert_allclose(factors(matrix), lu, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("limit", "check"), [(4096, "full"), (256, "sampled")])
@pytest.mark.parametrize("element", [(301, 7), (7, 301), (590, 555)])
def test_one_slightly_wrong_element_is_caught(monkeypatch, limit, check, element):
    patch_app(monkeypatch, APP, FULLY_CHECKED=limit)
    _, reference, lu = generated(600)
    assert verify({"lu": lu}, reference) == check
    lu[element] *= 1.05
    with pytest.raises(PointError, match="is wrong"):
        verify({"lu": lu}, reference)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, 1], [1, 0]], r"needs pivoting.*\[0, 0\] is zero"),
        ([[1, 1, 1], [1, 1, 2], [1, 2, 2]], r"needs pivoting.*\[1, 1\] is zero"),
        ([[1e-6, 1], [1, 1]], r"needs pivoting.*grow 1e\+06 times"),
        ([[1e-6, 1, 0], [1, 1, 0], [0, 0, 1e9]], "needs pivoting"),
        (scipy.linalg.hilbert(20), "needs pivoting.*Unless it is singular"),
        (np.zeros((3, 3)), "needs pivoting"),
        (np.ones((2, 3)), "must be square"),
        (1e38 * np.eye(2), "could overflow"),
        (scipy.sparse.coo_array((10**6, 10**6)), "As a dense matrix"),
    ],
)
def test_an_unusable_matrix_is_refused(matrix, message):
    with pytest.raises(gb.GpubenchError, match=message):
        factors(matrix)


def test_the_reordering_that_the_message_suggests_works():
    a = np.random.default_rng(0).random((90, 90))
    a[0, 0] = 0
    with pytest.raises(gb.GpubenchError, match=r"p_indices=True\)\[0\]\.argsort\(\)"):
        factors(a)
    lu = factors(a[scipy.linalg.lu(a, p_indices=True)[0].argsort()])
    np.testing.assert_allclose(lu, scipy.linalg.lu_factor(a)[0], atol=1e-3)


def test_matrices_that_need_no_pivoting_pass_without_a_dominant_diagonal():
    distance = np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    scales = np.logspace(-6, 6, 200)
    for matrix in (0.9**distance * np.outer(scales, scales), 0.1**distance, [[1, -1], [-1, 1]]):
        assert_all_verified(gb.run(APP, inputs={"matrix": matrix}, protocol=QUICK))


@pytest.mark.parametrize(
    "text", ["2\n4 2\n1 3\n", "\ufeff\r\n2\r\n4.0\t2e0 \r\n\r\n1 3", "2 4 2 1 3"]
)
def test_opendwarfs_text_is_read(tmp_path, text):
    (tmp_path / "2.dat").write_bytes(text.encode())
    assert factors(tmp_path / "2.dat").tolist() == FACTORS


def test_npy_and_both_kinds_of_matrix_market_are_read(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX)
    scipy.io.mmwrite(tmp_path / "dense.mtx", np.array(MATRIX))
    scipy.io.mmwrite(tmp_path / "sparse.mtx", scipy.sparse.coo_array(MATRIX))
    for name in ("a.npy", "dense.mtx", "sparse.mtx"):
        assert factors(tmp_path / name).tolist() == FACTORS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start with the order"),
        ("2.5\n1 2\n3 4\n", "must start with the order"),
        ("2\n4 2\n1\n", "needs 4 numbers, but 3 follow"),
        ("999999999\n1\n", "but 1 follow"),
        ("2\n4 2\n1,5 3\n", "line 3 has '1,5' in place of a number"),
        ("2\n4 2\nnan 3\n", r"matrix\[1, 0\] is nan"),
        ("2\n0 2\n1 3\n", "needs pivoting"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, text, cause):
    (tmp_path / "bad.dat").write_text(text)
    with pytest.raises(gb.GpubenchError, match=rf"bad\.dat.*{cause}"):
        factors(tmp_path / "bad.dat")


def test_a_broken_kernel_is_caught():
    assert_caught(APP, "first - settled,", "first - settled - 1,")


@pytest.mark.parametrize(
    "params", [BASELINE | {"n": 37}, {"n": 37, "tile": "cpu 48x64"}, AS_ON_A_GPU | {"n": 67}]
)
def test_the_kernels_stay_in_bounds_and_do_not_race(params):
    assert oclgrind_log(APP, params) == ""
