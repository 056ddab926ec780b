import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import correlate1d
from support import QUICK, assert_all_verified, assert_caught, oclgrind_log

import gpubench as gb

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (21, 34, 3), np.uint8)


def coefficients(image, **params):
    return gb.compute("dwt", params, inputs={"image": image})["coefficients"]


def filtered(lines):
    """LeGall's filters along the first axis, with no lifting and no rounding."""
    low = correlate1d(lines, np.array([-1, 2, 6, 2, -1]) / 8, axis=0, mode="mirror")
    high = correlate1d(lines, np.array([-1, 2, -1]) / 2, axis=0, mode="mirror")
    return np.concatenate([low[0::2], high[1::2]])


def unlifted(bands):
    """JPEG 2000's inverse step along the first axis."""
    lines = np.empty_like(bands)
    lines[0::2], lines[1::2] = np.split(bands, [(len(bands) + 1) // 2])
    lines[0::2] -= (correlate1d(lines, [1, 0, 1], axis=0, mode="mirror")[0::2] + 2) // 4
    lines[1::2] += correlate1d(lines, [1, 0, 1], axis=0, mode="mirror")[1::2] // 2
    return lines


@pytest.mark.parametrize("shape", [(7, 10), (10, 7), (2, 3)])
def test_where_nothing_rounds_it_is_the_filter_bank_of_scipy(shape):
    image = 64 * RNG.integers(0, 1024, shape, np.uint16)
    wanted = filtered(filtered(image - 32768.0).T).T
    np.testing.assert_array_equal(coefficients(image, levels=1, variant="baseline"), wanted)


def test_the_standard_inverse_gives_the_image_back():
    bands = coefficients(COLOUR)
    for height, width in [(6, 9), (11, 17), (21, 34)]:
        block = bands[:height, :width]
        block[:] = unlifted(unlifted(block.swapaxes(0, 1)).swapaxes(0, 1))
    np.testing.assert_array_equal(bands + 128, COLOUR)


def test_awkward_sizes_are_right_down_to_one_pixel():
    params = {"rows": [1, 2, 13], "cols": [1, 67], "channels": [1, 4], "levels": 8}
    assert_all_verified(gb.run("dwt", params | {"variant": "baseline"}, protocol=QUICK))


def test_strips_are_right_whether_or_not_their_rows_are_aligned():
    params = {"rows": [1, 2, 37], "cols": [1, 2, 8, 67, 96], "levels": [1, 7], "tile_pairs": 0}
    ds = gb.run("dwt", params, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.variant == "tuned").all()


@pytest.mark.parametrize(("channels", "bits"), [(3, 8), (1, 16)])
@pytest.mark.parametrize("tile_pairs", [6, 8], ids=["two levels", "three levels"])
def test_tiles_are_right_at_their_edges_and_at_the_images(tile_pairs, channels, bits):
    params = {"rows": [1, 5, 37], "cols": [16, 32, 544], "levels": [3, 4], "group_size": 64}
    params |= {"tile_pairs": tile_pairs, "channels": channels, "bits": bits}
    ds = gb.run("dwt", params, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.launches.sel(kernel="split_tiles") == 1).all()


def test_an_odd_tile_is_refused():
    with pytest.raises(gb.GpubenchError, match="give an even number"):
        gb.compute("dwt", {"tile_pairs": 3})


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "bits"), [(3, 8), (2, 16)])
def test_awkward_sizes_are_right_on_a_gpu(channels, bits):
    params = {"rows": [1, 131], "cols": [1, 67, 1040, 1056], "channels": channels, "bits": bits}
    params["tile_pairs"] = [0, 4]
    gpus = [device for device in gb.devices() if device.kind == "gpu"]
    assert_all_verified(gb.run("dwt", params, device=gpus, protocol=QUICK))


def test_files_and_other_integer_types_read_as_the_array(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "image.ppm")
    for image in (tmp_path / "image.ppm", COLOUR.astype(int)):
        np.testing.assert_array_equal(coefficients(image), coefficients(COLOUR))


def test_an_unusable_image_is_refused(tmp_path):
    (tmp_path / "cut.ppm").write_bytes(b"P6 40 40 255 abc")
    with pytest.raises(gb.GpubenchError, match=r"cut\.ppm as an image"):
        coefficients(tmp_path / "cut.ppm")
    with pytest.raises(gb.GpubenchError, match=r"sample of 0\.5.*0 to 255"):
        coefficients(np.full((4, 4), 0.5))


def test_rounding_towards_zero_is_caught():
    params = {"problem_size": "tiny", "variant": "baseline"}
    assert_caught("dwt", "(before + after + 2) >> 2", "(before + after + 2) / 4", params)


@pytest.mark.parametrize(
    "params",
    [
        {"cols": 35, "variant": "baseline"},
        {"cols": 35, "channels": 1, "bits": 16},
        {"cols": 48, "channels": 2, "levels": 8, "strip_pairs": 3, "tile_pairs": 0},
        {"cols": 288, "channels": 2, "levels": 4, "tile_pairs": 4},
    ],
    ids=["baseline", "unaligned", "aligned", "tiles"],
)
def test_the_kernels_stay_in_bounds_and_do_not_race(params):
    assert oclgrind_log("dwt", {"rows": 11, **params}) == ""
