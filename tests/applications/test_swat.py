import numpy as np
import pytest
from Bio.Align import PairwiseAligner, substitution_matrices
from support import QUICK, assert_all_verified, assert_caught, oclgrind_log

import gpubench as gb
from gpubench.applications.support.proteins import LETTERS
from gpubench.model.parameter import Config

APP = gb.apps()["swat"]


def biopython(gap_open=5, gap_extend=0.5):
    return PairwiseAligner(
        mode="local",
        substitution_matrix=substitution_matrices.load("BLOSUM62"),
        open_gap_score=-gap_open,
        extend_gap_score=-gap_extend,
    )


def related(m, n):
    inputs = APP.make_inputs(Config(length_a=m, length_b=n), np.random.default_rng(m))
    return {name: "".join(LETTERS[code] for code in codes) for name, codes in inputs.items()}


@pytest.mark.parametrize(
    ("m", "n", "gap_open", "gap_extend"),
    [(97, 211, 5, 0.5), (300, 61, 11, 1), (120, 130, 2, 2), (80, 90, 3.3, 0.1), (30, 40, 0, 0)],
)
def test_the_verified_score_agrees_with_biopython(m, n, gap_open, gap_extend):
    inputs = related(m, n)
    out = gb.compute(APP, {"gap_open": gap_open, "gap_extend": gap_extend}, inputs=inputs)
    expected = biopython(gap_open, gap_extend).score(inputs["a"], inputs["b"])
    assert out["score"] == pytest.approx(expected, abs=1e-9)


def test_the_traceback_is_one_of_biopythons_alignments(tmp_path):
    a, b = "PPPPWCHMKKKKYFWCNDWHGG", "GGWCHMYFWCAAANDWHPPP"
    (tmp_path / "a.fasta").write_text(f">a\n{a}\n")
    out = gb.compute(APP, inputs={"a": tmp_path / "a.fasta", "b": b})
    assert (out["aligned_a"], out["aligned_b"]) == ("WCHMKKKKYFWC---NDWH", "WCHM----YFWCAAANDWH")
    (best,) = biopython().align(a, b)
    assert (out["aligned_a"], out["aligned_b"]) == (best[0], best[1])
    assert [out["start"].tolist(), out["end"].tolist()] == best.coordinates.T[[0, -1]].tolist()


def test_proteins_with_nothing_in_common_have_an_empty_alignment():
    out = gb.compute(APP, inputs={"a": "WWW", "b": "PP"})
    assert (out["score"], out["aligned_a"], out["end"].tolist()) == (0, "", [0, 0])


def test_the_first_of_equally_good_ends_is_reported():
    out = gb.compute(APP, inputs={"a": "P" * 31 + "W" + "P" * 40 + "W", "b": "GW" * 40})
    assert (out["score"], out["end"].tolist()) == (11, [32, 2])


def test_unequal_lengths_that_no_tile_divides_are_right():
    ds = gb.run(APP, {"length_a": [1, 32, 101], "length_b": [1, 67]}, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.check == "full").all()


@pytest.mark.parametrize(
    ("params", "cause"),
    [({"gap_open": 5.25}, "a multiple of 0.1"), ({"gap_extend": 6}, "is above gap_open")],
)
def test_unusable_penalties_are_refused(params, cause):
    with pytest.raises(gb.GpubenchError, match=cause):
        gb.compute(APP, params)


@pytest.mark.parametrize(
    ("right", "broken"),
    [("e = edge.e;", "e = NO_GAP + 1;"), ("if (!within_gap) source", "if (true) source")],
    ids=["fill", "traceback"],
)
def test_a_broken_kernel_is_caught(right, broken):
    assert_caught(APP, right, broken, {"problem_size": "small"})


@pytest.mark.parametrize("group_size", [32, 64])
def test_oclgrind_finds_nothing(group_size):
    assert oclgrind_log(APP, {"length_a": 70, "length_b": 67, "group_size": group_size}) == ""
