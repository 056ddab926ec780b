import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import shift
from support import QUICK, assert_all_verified, assert_caught, oclgrind_log

import gpubench as gb

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (20, 31), np.uint8)
AWKWARD = {"rows": [1, 131], "cols": [1, 4, 132, 1031], "iterations": [1, 2]}


def smoothed(image, **params):
    return gb.compute("srad", params, inputs={"image": image})["smoothed"]


def textbook_step(image, region, time_step):
    def neighbours(values):
        steps = [(1, 0), (0, 1), (-1, 0), (0, -1)]  # north, west, south, east
        return np.array([shift(values, step, order=0, mode="nearest") for step in steps])

    corner = image[:region, :region]
    q0 = corner.var() / corner.mean() ** 2
    d = neighbours(image) - image
    gradient, laplacian = (d**2).sum(axis=0) / image**2, d.sum(axis=0) / image
    q = (gradient / 2 - laplacian**2 / 16) / (1 + laplacian / 4) ** 2
    c = np.clip(1 / (1 + (q - q0) / (q0 * (1 + q0))), 0, 1)
    flow = c * (d[0] + d[1]) + (neighbours(c)[2:] * d[2:]).sum(axis=0)
    return image + time_step / 4 * flow


def test_it_follows_the_textbook_formulas_on_scipys_neighbours():
    image = wanted = np.exp(RNG.random((37, 23)))
    for _ in range(4):
        wanted = textbook_step(wanted, 9, 0.8)
    found = smoothed(image, iterations=4, region=9, time_step=0.8)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_awkward_sizes_are_right_down_to_one_pixel():
    params = AWKWARD | {"variant": ["baseline", "tuned"]}
    assert_all_verified(gb.run("srad", params, protocol=QUICK))


@pytest.mark.gpu
def test_awkward_sizes_are_right_on_a_gpu():
    gpus = [device for device in gb.devices() if device.kind == "gpu"]
    assert_all_verified(gb.run("srad", AWKWARD, device=gpus, protocol=QUICK))


def test_many_iterations_remove_speckle_and_keep_the_edge_and_the_total():
    scene = np.where(np.arange(64) < 32, 10.0, 200.0) * np.ones((48, 1))
    image = scene * RNG.gamma(30, 1 / 30, scene.shape)
    found = smoothed(image, iterations=100, region=16)
    assert np.abs(found / scene - 1).mean() < np.abs(image / scene - 1).mean() / 3
    assert found.sum() == pytest.approx(image.sum(), rel=1e-5)


@pytest.mark.parametrize("level", [0, 0.1])
def test_a_flat_corner_shows_no_speckle_so_nothing_diffuses(level):
    image = GREY.astype(np.float32)
    image[:8, :8] = level
    np.testing.assert_allclose(smoothed(image, region=8), image, atol=1e-4)


def test_black_pixels_and_a_very_dark_corner_pass_the_check():
    spot = np.exp(-np.add.outer(*[np.linspace(-7, 7, 60) ** 2] * 2))
    for image in (spot, GREY * (GREY > 200)):
        assert smoothed(image, region=12, iterations=3).sum() == pytest.approx(image.sum(), 1e-5)


def test_a_colour_file_is_read_as_its_luma(tmp_path):
    Image.fromarray(GREY).convert("RGB").save(tmp_path / "scan.png")
    np.testing.assert_allclose(smoothed(tmp_path / "scan.png"), smoothed(GREY), rtol=1e-6)


def test_an_unusable_image_is_refused(tmp_path):
    np.save(tmp_path / "decibels.npy", np.full((3, 3), -20.0))
    with pytest.raises(gb.GpubenchError, match=r"decibels\.npy has an intensity of -20"):
        smoothed(tmp_path / "decibels.npy")
    with pytest.raises(gb.GpubenchError, match=r"peaks at 1e\+30. Scale it"):
        smoothed(np.full((3, 3), 1e30))


def test_a_gpus_larger_group_measures_the_same_speckle():
    class AsOnGpu(type(gb.apps()["srad"])):
        def program(self, config, device):
            return super().program(config, dataclasses.replace(device, kind="gpu"))

        def solve(self, ctx):
            gpu = dataclasses.replace(ctx.device, kind="gpu")
            parts = {name: getattr(ctx, name) for name in ("config", "buffers", "launch")}
            super().solve(SimpleNamespace(device=gpu, **parts))

    assert oclgrind_log(AsOnGpu(), {"rows": 67, "cols": 136, "region": 131}) == ""


def test_a_variance_over_one_pixel_too_few_is_caught():
    assert_caught("srad", "square) / (height * width)", "square) / (height * width - 1)")


@pytest.mark.parametrize(
    ("variant", "cols", "group_size"), [("baseline", 35, 64), ("tuned", 35, 8)]
)
def test_the_kernels_stay_in_bounds_and_do_not_race(variant, cols, group_size):
    params = {
        "rows": 11,
        "cols": cols,
        "iterations": 2,
        "variant": variant,
        "group_size": group_size,
    }
    assert oclgrind_log("srad", params) == ""
