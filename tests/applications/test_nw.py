import dataclasses

import numpy as np
import pytest
from Bio.Align import PairwiseAligner, substitution_matrices
from support import (
    QUICK,
    RESIDUES,
    Config,
    PointError,
    assert_all_verified,
    assert_caught,
    oclgrind_log,
    patch_app,
    resolved,
    verify,
)

import gpubench as gb

APP = gb.apps()["nw"]
BLOSUM62 = substitution_matrices.load("BLOSUM62")


class StripsAnywhere(type(APP)):
    def objection(self, config, device):
        return None


def biopython(a, b, gap=10):
    return PairwiseAligner(mode="global", substitution_matrix=BLOSUM62, gap_score=-gap).score(a, b)


def spelled(codes):
    return "".join(RESIDUES[code] for code in codes)


def test_the_scores_are_blosum62_and_rare_letters_score_as_x():
    letters = RESIDUES.translate(str.maketrans("JOU", "XXX"))
    expected = [[BLOSUM62[x][y] for y in letters] for x in letters]
    config = resolved(APP, {"problem_size": "tiny"})
    buffers = APP.buffers(config, APP.make_inputs(config, np.random.default_rng(0)))
    assert buffers["substitution"].array.tolist() == expected


@pytest.mark.parametrize(("m", "n", "gap"), [(1, 1, 10), (97, 211, 10), (150, 7, 1), (40, 41, 0)])
def test_the_reference_agrees_with_biopython(m, n, gap):
    problem = Config(length_a=m, length_b=n, gap=gap)
    inputs = APP.make_inputs(problem, np.random.default_rng(m))
    expected = biopython(spelled(inputs["a"]), spelled(inputs["b"]), gap)
    assert APP.reference(problem, inputs)["score"] == expected


def test_unequal_lengths_that_no_tile_divides_are_right():
    params = {"length_a": [1, 64, 301], "length_b": [1, 267], "variant": list(APP.variants)}
    ds = gb.run(APP, params, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.check == "full").all()
    np.testing.assert_allclose(ds.update_rate, ds.operations / 4 / ds.time)


def test_every_cell_is_the_score_of_two_prefixes():
    a, b = "HEAGAWGHEE", "PAWHEAE"
    out = gb.compute(APP, inputs={"a": a, "b": b})
    expected = [[biopython(a[:i], b[:j]) for j in range(1, 8)] for i in range(1, 11)]
    assert out["matrix"][1:, 1:].tolist() == expected
    assert out["matrix"][0].tolist() == list(range(0, -80, -10))
    assert out["score"] == biopython(a, b)


def test_checksums_stand_in_for_a_large_matrix_and_notice_one_cell(monkeypatch):
    problem = Config(length_a=50, length_b=70, gap=10)
    inputs = APP.make_inputs(problem, np.random.default_rng(0))
    outputs = APP.reference(problem, inputs)
    patch_app(monkeypatch, APP, MOST_CELLS_KEPT=100)
    reference = APP.reference(problem, inputs)
    assert verify(outputs, reference) == "sampled"
    outputs["matrix"][31, 2] += 1
    with pytest.raises(PointError, match=r"checksums.*\[31, 0\]"):
        verify(outputs, reference)


def test_a_broken_kernel_is_caught():
    assert_caught(APP, "corner - gap), h - gap)", "corner - gap), corner - gap)")


def test_asking_for_a_group_size_runs_the_baseline():
    assert (
        gb.run(APP, {"problem_size": "tiny", "group_size": 32}, protocol=QUICK).variant
        == "baseline"
    )


def test_strips_are_refused_where_waiting_is_unsafe():
    with pytest.raises(gb.GpubenchError, match="only safe on NVIDIA"):
        gb.compute(APP, {"sweep": "strips 4"}, device="cpu")


def test_other_gpus_keep_to_tiles():
    gpu = dataclasses.replace(gb.devices()[0], kind="gpu", features=frozenset())
    sizes = {"length_a": 5000, "length_b": 5000}
    assert resolved(APP, sizes, gpu).sweep == "tiles"
    nvidia = dataclasses.replace(gpu, features=frozenset({"ptx"}))
    assert resolved(APP, sizes, nvidia).sweep.startswith("strips")


@pytest.mark.gpu
def test_strips_are_right_on_a_gpu():
    gpus = [device for device in gb.devices() if device.kind == "gpu"]
    params = {
        "length_a": [1, 1001],
        "length_b": [1, 67, 2999],
        "sweep": ["strips 4", "strips 2"],
    }
    assert_all_verified(gb.run(APP, params, device=gpus, protocol=QUICK))


@pytest.mark.parametrize("sweep", ["tiles", "serial 64", "strips 4"])
def test_oclgrind_finds_nothing(sweep):
    assert oclgrind_log(StripsAnywhere(), {"length_a": 133, "length_b": 67, "sweep": sweep}) == ""
