import pytest
from matplotlib.figure import Figure
from support import BUILD_ERROR, saxpy

import gpubench as gb

BRIEF = gb.Protocol(samples=8, warmup=0)


@pytest.fixture(scope="module")
def ds():
    params = {"n": [1000, 100_000], "FAULT": [0, BUILD_ERROR]}
    return gb.run(saxpy(), params, device="cpu", protocol=BRIEF)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("y", ["time", "flops"])
def test_points_and_intervals_are_the_tables(ds, y):
    rows = ds.gb.table().query("status == 'ok'")
    ax = ds.gb.plot.scaling(y=y).axes[0]
    assert ax.lines[0].get_xydata() == pytest.approx(rows[["n", y]].to_numpy(), rel=1e-12)
    bars = [segment[:, 1].tolist() for segment in ax.collections[1].get_segments()]
    assert bars == rows[[f"{y}_low", f"{y}_high"]].to_numpy().tolist()


def test_failures_are_marked_where_they_happened(ds):
    figure = ds.gb.plot.scaling()
    (crosses,) = (line for line in figure.axes[0].lines if line.get_marker() == "x")
    assert list(crosses.get_xdata()) == [1000, 100_000]
    assert "failed or invalid" in legend(figure)


def test_it_draws_on_a_given_ax(ds):
    figure = Figure()
    untouched, ax = figure.subplots(1, 2)
    assert ds.gb.plot.scaling(ax=ax) is figure
    assert ax.lines and not untouched.lines


def test_footprint_stands_in_for_the_size(ds):
    good = ds.gb.sel(FAULT=0)
    ax = good.gb.plot.scaling(x="footprint").axes[0]
    assert ax.lines[0].get_xdata() == pytest.approx(good.footprint.values, rel=1e-12)
    assert all(label.get_text().endswith("B") for label in ax.get_xticklabels())


def test_several_applications_get_a_line_each_or_a_panel_each(ds):
    both = gb.combine([ds, ds.assign_coords(app="other")])
    assert legend(both.gb.sel(FAULT=0).gb.plot.scaling())[:2] == ["saxpy", "other"]
    assert [ax.get_title("left") for ax in both.gb.plot.scaling().axes] == ["saxpy", "other"]


def test_applications_along_x_are_not_joined(ds):
    one = ds.gb.sel(FAULT=0, n=1000)
    both = gb.combine([one, one.assign_coords(app="other")])
    assert both.gb.plot.scaling().axes[0].lines[0].get_linestyle() == "None"


def test_tuning_plots_keep_the_problems_of_a_sweep_apart(ds):
    titles = [ax.get_title("left") for ax in ds.gb.plot.distribution().axes]
    assert [title.split()[-1] for title in titles] == ["1000", "100000"]
    cells = ds.gb.plot.heatmap("n", "FAULT").axes[0].collections[1].get_array()
    assert cells[0].tolist() == ds.gb.sel(FAULT=0).time.values.tolist()
