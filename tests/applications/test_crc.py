import zlib

import numpy as np
import pytest
from support import QUICK, assert_all_verified, assert_caught, oclgrind_log

import gpubench as gb


def crc(data):
    return gb.compute("crc", inputs={"data": data})["crc"]


def test_the_standard_check_value_comes_out():
    assert crc(b"123456789") == 0xCBF43926


def test_any_length_is_right_around_words_chunks_and_groups():
    lengths = [0, 1, 7, 8, 63, 65, 2047, 2048, 2049, 100_003]
    assert_all_verified(gb.run("crc", {"length": lengths, "chunk": [24, 64]}, protocol=QUICK))


@pytest.mark.parametrize("content", [b"", b"\0" * 5000, b"\xef\xbb\xbfany\r\nfile\xff"])
def test_bytes_arrays_and_files_agree_with_zlib(tmp_path, content):
    (tmp_path / "message").write_bytes(content)
    for data in (content, np.frombuffer(content, np.uint8), tmp_path / "message"):
        assert crc(data) == zlib.crc32(content)


def test_what_is_no_message_is_refused(tmp_path):
    with pytest.raises(gb.GpubenchError, match=r"absent\.bin.*give text itself as bytes"):
        crc(tmp_path / "absent.bin")
    with pytest.raises(gb.GpubenchError, match=r"data must be bytes.*not list"):
        crc([1, 2])


@pytest.mark.parametrize(
    ("params", "message"), [({"chunk": 12}, "multiple of 8"), ({"group_size": 48}, "power of two")]
)
def test_a_shape_that_the_kernel_cannot_take_is_refused(params, message):
    with pytest.raises(gb.GpubenchError, match=message):
        gb.compute("crc", params)


def test_a_broken_kernel_is_caught():
    assert_caught("crc", "nbytes - group_end, powers", "0 * group_end, powers", {"length": 9001})


@pytest.mark.parametrize("group_size", [32, 128])
def test_the_kernels_stay_in_bounds_and_do_not_race(group_size):
    assert oclgrind_log("crc", {"length": 8203, "chunk": 64, "group_size": group_size}) == ""
