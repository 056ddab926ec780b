"""One module, so that its tests share a server and Playwright's loop ends with them."""

import os
import urllib.error
import urllib.request

import pytest
from browser import run_cell

import gpubench as gb

pytestmark = pytest.mark.browser

ENDLESS = """
import gpubench as gb, numpy as np
spin = gb.Kernel(
    "__kernel void spin(volatile __global int *x) { while (N > 2) x[0]++; x[0] = 1; }",
    "spin", args=[gb.Out(np.zeros(1, np.int32))], global_size=1, reference=lambda: [[1]],
)
explorer = gb.Explorer([(spin, {"N": [1, 2, 3, 4]})])
explorer
"""
CELL_SOURCE = """%%kernel scale -D WPT=1
__kernel void scale(__global float *y) {
    for (int k = 0; k < WPT; k++) y[get_global_id(0) * WPT + k] *= 2;
}"""
BROKEN_CELL = """%%kernel broken
__kernel void scale(__global float *y) {
    y[0] = missing;
}"""
TUNER = """
kernel = gb.Kernel(
    scale, "scale", args=[gb.InOut(np.ones(1 << 16, np.float32))], reference=lambda y: [2 * y],
    global_size=lambda WPT: (1 << 16) // WPT, local_size=lambda WG: WG,
)
tuner = gb.Tuner((kernel, {"WG": [16, 64, 256]}))
tuner
"""
INTERRUPTED = """
print("started")
ds = gb.run(spin, {"N": [1, 3]})
print("kept", ds.status.values.tolist())
"""


def keep_screenshot(page, name):
    if folder := os.environ.get("GPUBENCH_SCREENSHOTS"):
        page.locator(".gb").screenshot(path=f"{folder}/{name}")


def test_the_server_listens_on_loopback_and_wants_its_token(lab):
    assert lab.server["hostname"] == "127.0.0.1"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(f"{lab.server['url']}api/contents")


def test_pick_run_see_the_curve_and_save(lab):
    with lab.open("explore/explorer.ipynb") as page:
        run_cell(page, 0)
        page.get_by_label("trimmed").check()
        page.get_by_label("tuned").check()
        assert page.get_by_label("realtime_fraction").is_disabled()
        page.get_by_label("n", exact=True).fill("60, 120, 240, 480")
        page.get_by_text("n sets the size").wait_for()
        page.locator(".gb").get_by_role("button", name="Run").click()
        figure = page.locator("img.gb-figure")
        figure.wait_for()
        first_picture = figure.get_attribute("src")
        page.get_by_text("Finished: 8 of 8 points (8 ok)").wait_for()
        assert figure.get_attribute("src") != first_picture
        assert figure.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
        assert "'n': [60, 120, 240, 480]" in page.locator(".gb-code").inner_text()
        keep_screenshot(page, "explorer.png")
        page.locator(".gb").get_by_role("button", name="Save").click()
        page.get_by_text("Saved.").wait_for()
    assert gb.load(lab.folder / "explore/results.nc").verified.all()


def test_stop_and_interrupt_keep_results_and_other_cells_stay_usable(lab):
    shown = "print(explorer.results.status.values.tolist())"
    lab.write("stop.ipynb", ENDLESS, "print(6 * 7)", shown, INTERRUPTED)
    with lab.open("stop.ipynb") as page:
        run_cell(page, 0)
        page.locator(".gb").get_by_role("button", name="Run").click()
        page.get_by_text("2 of 4 points, about").wait_for()
        run_cell(page, 1).locator(".jp-OutputArea-output").get_by_text("42").wait_for()
        page.locator(".gb").get_by_role("button", name="Stop").click()
        page.get_by_text("Stopped: 2 of 4 points (2 ok)").wait_for()
        run_cell(page, 2).get_by_text("['ok', 'ok', 'pending', 'pending']").wait_for()

        cell = run_cell(page, 3)
        cell.get_by_text("1/2").wait_for()
        page.locator("[data-command='notebook:interrupt-kernel']").first.click()
        cell.get_by_text("kept ['ok', 'pending']").wait_for()


def test_tune_a_cells_kernel_stop_resume_and_see_the_winner(lab):
    imports = "import gpubench as gb, numpy as np; print('imported')"
    lab.write("tune.ipynb", imports, BROKEN_CELL, CELL_SOURCE, TUNER)
    with lab.open("tune.ipynb") as page:
        run_cell(page, 0).locator(".jp-OutputArea-output").get_by_text("imported").wait_for()
        run_cell(page, 1).get_by_text("3 |     y[0] = missing;").wait_for()
        run_cell(page, 2).get_by_text("It builds on").wait_for()
        run_cell(page, 3)
        widget = page.locator(".gb")
        widget.get_by_label("WPT").fill("1, 2, 4")
        widget.get_by_label("budget").fill("8")
        widget.get_by_text("budget=8").wait_for()
        widget.get_by_role("button", name="Run").click()
        widget.get_by_text("Best so far").wait_for()
        widget.get_by_role("button", name="Stop").click()
        widget.get_by_text("Stopped:").wait_for()
        widget.get_by_role("button", name="Resume").click()
        widget.get_by_text("Finished: 8 of 8 points (8 ok)").wait_for()
        assert "winner" in widget.locator(".gb-card").inner_text().lower()
        shown = widget.locator("img.gb-figure").get_attribute("src")
        widget.get_by_role("button", name="Heat map").click()
        widget.locator(f"img.gb-figure:not([src='{shown}'])").wait_for()
        assert "'WPT': [1, 2, 4]" in widget.locator(".gb-code").inner_text()
        keep_screenshot(page, "tuner.png")
        widget.get_by_role("button", name="Save").click()
        widget.get_by_text("Saved.").wait_for()
    saved = gb.load(lab.folder / "results.nc")
    assert saved.verified.all() and saved.finalist.any()


def test_open_results_choose_a_plot_filter_and_export(lab):
    with lab.open("explore/analysis.ipynb") as page:
        run_cell(page, 0)
        widget = page.locator(".gb")
        widget.get_by_text("selected.gb.plot.scaling()").wait_for()
        shown = widget.locator("img.gb-figure").get_attribute("src")
        widget.get_by_label("plot", exact=True).select_option("speedup")
        widget.get_by_label("baseline", exact=True).select_option("variant = trimmed")
        widget.get_by_label("variant", exact=True).select_option(["trimmed", "local", "tuned"])
        widget.get_by_text("variant=['trimmed', 'local', 'tuned']").wait_for()
        assert "baseline={'variant': 'trimmed'}" in widget.locator(".gb-code").inner_text()
        widget.locator(f"img.gb-figure:not(.gb-stale):not([src='{shown}'])").wait_for()
        widget.get_by_role("button", name="Export").click()
        widget.get_by_text("Wrote figure.png").wait_for()
        keep_screenshot(page, "analyser.png")
        widget.get_by_role("button", name="Export").click()
        widget.get_by_role("button", name="Replace").wait_for()
        widget.get_by_label("file", exact=True).fill("missing.nc")
        widget.get_by_role("button", name="Open").click()
        widget.get_by_text("Cannot read").wait_for()
    assert (lab.folder / "explore/figure.png").read_bytes().startswith(b"\x89PNG")
