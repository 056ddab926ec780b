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
INTERRUPTED = """
print("started")
ds = gb.run(spin, {"N": [1, 3]})
print("kept", ds.status.values.tolist())
"""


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
        if screenshot := os.environ.get("GPUBENCH_SCREENSHOT"):
            page.locator(".gb").screenshot(path=screenshot)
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
