import os

import pytest
from support import QUICK

import gpubench as gb

study = gb.published.floyd_warshall
approx = pytest.approx
TIMES = "\N{MULTIPLICATION SIGN}"
MADE_UP = """version,seed,n,b,t,Time(ms),Mean Squared Error(ms),Mean Squared Error(%)
1_2,7,80,8,10,1,0.1,10%
1_2,7,160,8,10,12,0.1,1%
1_2,7,160,16,10,10,0.1,1%
2_0,7,160,8,10,5,0.1,2%
2_1,7,160,8,10,4,0.1,2%
2_1,7,160,16,10,6,0.1,2%
4_0,7,160,16,10,20,0.1,1%
./bin/2_1.out,-1,4000,2,1,0.5,0.1,20%
"""


@pytest.fixture(scope="module")
def h100():
    return gb.recorded("h100_floyd_warshall_study")


@pytest.fixture(scope="module")
def real():
    if not os.environ.get("GPUBENCH_DATA"):
        pytest.skip("GPUBENCH_DATA names no folder")
    return study.load()


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    (tmp_path / "chrono.csv").write_text(MADE_UP)
    monkeypatch.setattr(study, "fetch", lambda name: tmp_path / "chrono.csv")
    return study.load()


def pairs(space, variant):
    return {(point["n"], point["block"]) for point in space if point["variant"] == variant}


def test_the_space_has_24_pairs_and_limits_single_launches():
    assert len(pairs(study.space(), "graph")) == 24
    assert len(pairs(study.space(largest_n=320), "graph")) == 11
    assert pairs(study.space(most_tiles=5), "per_tile") == {(80, 16), (160, 32)}
    assert set(study.VARIANTS) < set(gb.apps()["floyd_warshall"].variants)


def test_the_real_file_gives_the_right_values(real, h100):
    assert real.sizes["trial"] == 216
    assert set(zip(real.n.values, real.b.values, strict=True)) == pairs(study.space(), "local")
    ladder = study.ladder(real, h100).droplevel("variant")
    wall, kernels = ladder["RECOMPUTED wall"], ladder["PUBLISHED kernels"]
    right = [3405.87, 127.32, 68.85, 66.40, 45.31, 42.64, 49.98, 69.71, 68.84]
    assert wall.tolist() == approx(right, abs=0.005)
    assert wall["1_0"] / wall["2_1"] == approx(79.9, abs=0.05)
    assert kernels["1_0"] / kernels["2_1"] == approx(346, abs=0.5)
    assert (wall - kernels > 30).all()


def test_the_real_file_bears_the_findings_out(real, h100):
    column = study.side_by_side(real, h100).RECOMPUTED
    assert column["the three fastest"] == "conflict_free, streams, local"
    assert column["third over first"] == f"1.06{TIMES}"
    assert column["graph over first"] == f"1.63{TIMES}"
    assert (column["best block for trimmed"], column["best block for conflict_free"]) == ("8", "24")


def test_findings_take_each_variant_at_its_best_block_and_no_stray_row(made_up, h100):
    column = study.side_by_side(made_up, h100).RECOMPUTED
    assert (column["at n"], column["among the blocks"]) == ("160", "8, 16")
    assert column["the three fastest"] == "conflict_free, local, trimmed"
    assert (column["third over first"], column["graph over first"]) == (f"2.5{TIMES}", f"5{TIMES}")
    assert (column["best block for trimmed"], column["best block for conflict_free"]) == ("16", "8")


def test_the_recording_shows_what_the_notebook_says_of_it(h100):
    column = study.side_by_side(None, h100)["OUR H100"]
    assert "streams" not in column["the three fastest"]
    assert float(column["graph over first"][:-1]) > 1.5
    assert column["best block for trimmed"] != "8"
    conflicts = study.ladder(None, h100, n=640, block=32)["OUR H100 kernels"]
    assert conflicts["2_0", "local"] > 6 * conflicts["2_1", "conflict_free"]
    kernels = study.ladder(None, h100)["OUR H100 kernels"].droplevel(0)
    assert (kernels[["streams", "graph"]] / kernels["conflict_free"]).between(1, 1.15).all()


def test_a_real_run_stands_beside_the_h100_without_the_file():
    params = {"variant": ["trimmed", "streams"], "n": 80, "block": 16}
    yours = gb.run("floyd_warshall", params, device="cpu", protocol=QUICK)
    ladder, own = study.ladder(None, yours, n=80, block=16), yours.gb.sel(variant="trimmed")
    assert ladder[["PUBLISHED kernels", "RECOMPUTED wall"]].isna().all(axis=None)
    assert ladder[["YOURS kernels", "YOURS wall"]].dropna().values.tolist() == [
        approx([1e3 * own.time.item(), 1e3 * own.wall_time.item()])
    ]
    assert study.side_by_side(None, yours).RECOMPUTED["device"] == "the file is not here"
    drawn = {ax.get_title("left"): ax.lines for ax in study.plot(None, yours).axes}
    assert len(drawn) == 8
    assert not drawn["YOURS, block 8"]
    assert drawn["YOURS, block 16"][0].get_ydata() == approx([own.wall_time.item()])


def test_bad_requests_are_refused(h100):
    with pytest.raises(gb.GpubenchError, match="Nobody measured n=100 with block=24"):
        study.ladder(None, h100, n=100)
    with pytest.raises(gb.GpubenchError, match="not the study's data"):
        study.ladder(h100, h100)
    with pytest.raises(gb.GpubenchError, match="largest_n=10 leaves no size"):
        study.space(largest_n=10)
    with pytest.raises(gb.GpubenchError, match="'tuned' is not one of the study's"):
        study.ladder(None, gb.recorded("h100_floyd_warshall").gb.sel(variant="tuned"))
    one = h100.gb.sel(n=80, block=8)
    with pytest.raises(gb.GpubenchError, match="span devices"):
        study.ladder(None, gb.combine([one, one.assign_coords(device="another")]))
    with pytest.raises(gb.GpubenchError, match="several points for one variant, n, block"):
        study.ladder(None, gb.combine([one, one.assign_coords(degree=3)]))
