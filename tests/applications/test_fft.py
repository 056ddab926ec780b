import dataclasses

import numpy as np
import pytest
import scipy.linalg
from support import QUICK, Config, assert_all_verified, assert_caught, oclgrind_log

import gpubench as gb

APP = gb.apps()["fft"]


class Tiles(type(APP)):
    """A GPU's kernels on any device."""

    def _in_lanes(self, config, device):
        return False


class Lanes(type(APP)):
    """A CPU's kernels on any device."""

    def _in_lanes(self, config, device):
        return True


def spectrum(signal):
    return gb.compute("fft", inputs={"signal": signal})["spectrum"]


def test_every_radix_is_right_whatever_is_left_for_the_last_pass():
    params = {"n": [1, 2, 32, 1024, 2048], "radix": [2, 4, 8, 16]}
    assert_all_verified(gb.run(APP, params, protocol=QUICK))


def test_the_default_is_right_in_one_two_and_three_passes_of_every_size():
    ds = gb.run(APP, {"n": [1, 16, 256, 1 << 9, 1 << 13, 1 << 16, 1 << 17]}, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.variant == "tuned").all()


@pytest.mark.parametrize("kernels", [Tiles, Lanes])
def test_four_passes_are_right(kernels):
    class Four(kernels):
        def _passes(self, config):
            return [4, 4, 5, 4]

    assert_all_verified(gb.run(Four(), {"n": 1 << 17}, device="cpu", protocol=QUICK))


@pytest.mark.gpu
def test_every_number_of_passes_is_right_on_a_gpu():
    params = {"n": [8, 256, 1 << 9, 1 << 19], "tile": [256, 4096]}
    gpus = [device for device in gb.devices() if device.kind == "gpu"]
    assert_all_verified(gb.run(APP, params, device=gpus, protocol=QUICK))


def test_the_default_tile_fits_a_small_device():
    small = dataclasses.replace(gb.devices()[0], kind="gpu", local_memory=16 << 10)
    assert APP.defaults(Config(n=1 << 24, variant="tuned"), small)["tile"] == 512
    message = APP.objection(Config(n=1 << 24, variant="tuned", tile=2048), small)
    assert "tile=2048 needs 18,432 bytes of local memory" in message


def test_the_reference_agrees_with_the_fourier_matrix():
    problem = Config(n=64)
    inputs = APP.make_inputs(problem, np.random.default_rng(0))
    found = APP.reference(problem, inputs)["spectrum"].values
    np.testing.assert_allclose(found, scipy.linalg.dft(64) @ inputs["signal"], rtol=1e-6)


def test_tiny_fills_32_kib_and_has_the_documented_counts():
    ds = gb.run(APP, {"problem_size": "tiny"}, protocol=QUICK)
    assert ds.footprint == APP.footprint(Config(n=2048)) == 32 << 10
    assert (ds.operations, ds.bytes_read, ds.bytes_written) == (5 * 2048 * 11, 16384, 16384)


@pytest.mark.parametrize(
    "signal",
    [
        np.sin(0.3 * np.arange(4096)),
        np.eye(1, 4096, 4095)[0],
        np.zeros(16),
        np.arange(256, dtype=np.int16),
        1e20 * np.exp(1j * np.pi * np.arange(4096) ** 2 / 4096),
    ],
    ids=["tone", "impulse", "silence", "integers", "chirp"],
)
def test_a_users_signal_agrees_with_numpy(signal):
    wanted = np.fft.fft(signal)
    np.testing.assert_allclose(spectrum(signal), wanted, atol=1e-5 * np.abs(wanted).max())


def test_a_file_is_read_or_named(tmp_path):
    np.save(tmp_path / "good.npy", [1, 1j, -1, -1j])
    assert spectrum(tmp_path / "good.npy").tolist() == [0, 4, 0, 0]
    np.save(tmp_path / "odd.npy", np.ones(7))
    with pytest.raises(gb.GpubenchError, match=r"odd\.npy has 7 points.*4 or 8"):
        spectrum(tmp_path / "odd.npy")
    (tmp_path / "text.npy").write_text("1 2 3 4 5 6 7 8")
    with pytest.raises(gb.GpubenchError, match=r"text\.npy as a \.npy array"):
        spectrum(tmp_path / "text.npy")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n": 1009}, "power of two, not n=1009. Use 512 or 1024"),
        ({"radix": 3}, "radix=3"),
        ({"tile": 300}, "tile=300 cannot be used"),
    ],
)
def test_what_the_algorithm_rules_out_is_explained(params, message):
    with pytest.raises(gb.GpubenchError, match=message):
        gb.compute(APP, params)


def test_a_spectrum_that_would_overflow_is_explained():
    with pytest.raises(gb.GpubenchError, match="beyond float32"):
        spectrum(np.full(16, 1e38))


def test_a_slightly_wrong_constant_is_caught():
    assert_caught(APP, "0.92387953f", "0.9237f", {"n": 256, "variant": "baseline"})


@pytest.mark.parametrize(
    ("app", "params"),
    [(APP, {"group_size": 64}), (Tiles(), {"tile": 512}), (Lanes(), {})],
    ids=["baseline", "tiles", "lanes"],
)
def test_the_kernels_stay_in_bounds_and_do_not_race(app, params):
    assert oclgrind_log(app, {"n": 2048, **params}) == ""
