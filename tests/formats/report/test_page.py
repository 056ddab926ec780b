"""The page as a file: what it holds, what may replace it, and what `gb.load` makes of it."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from browser import QUIET
from repositories import Repository
from support import QUICK, exit_status, saxpy

import gpubench as gb
from gpubench.formats.report import page as writing

MARKUP = '</pre></script><img src="missing.png" onerror="document.title=1">{{ 7 * 7 }}'
FIXTURES = Path(__file__).parents[2] / "fixtures"


def text_of(page, element):
    """Of the element with this id."""
    found = re.search(rf'<(\w+)[^>]* id="{element}">(.*?)</\1>', page, re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", found[2]))


def repeated(page, **names):
    exec(text_of(page, "call"), names)
    return names["again"]


@pytest.fixture(scope="module")
def failed():
    """No point is ok, so there is no figure to wait for. Every text is markup."""
    ds = gb.recorded("h100_floyd_warshall").sel(variant=["local", "tuned"], n=[256])
    texts = {"status": "crashed", "source": MARKUP, "driver": MARKUP}
    texts["message"] = f"{MARKUP} in {Path.home()}/kernel.cl"
    ds = ds.assign({name: xr.full_like(ds[name].astype(object), t) for name, t in texts.items()})
    return ds.assign_coords(app=MARKUP, variant=[MARKUP, "tuned"]).assign_attrs(note=(1, None))


@pytest.fixture(scope="module")
def page(failed):
    return failed.gb.export(format="html")


def test_a_page_with_no_ok_point_gives_the_reasons(page):
    assert "No point is ok, so none is best" in text_of(page, "answer")
    assert "crashed 2 points" in text_of(page, "failures")


def test_labels_messages_and_source_stay_text(page):
    assert "<img" not in page and page.count("</script>") == 1
    for section in ("answer", "table", "failures", "setup", "source"):
        assert MARKUP in text_of(page, section)


def test_load_gives_the_dataset_back_whole(failed, page, load_text):
    xr.testing.assert_identical(load_text(page, "report.html"), failed)


def test_the_home_folder_is_in_neither_the_page_nor_its_data(page, load_text, monkeypatch):
    assert f"{Path.home()}/" not in html.unescape(re.sub(r'"data:[^"]*"', "", page))
    assert "<home>/kernel.cl" in text_of(page, "failures")
    monkeypatch.setenv("HOME", "/home/reader")
    assert load_text(page, "report.html").message.values.flat[0].endswith("/home/reader/kernel.cl")


def test_a_page_of_format_1_opens_whole():
    xr.testing.assert_identical(
        gb.load(FIXTURES / "report_1.html"), gb.load(FIXTURES / "results_1.nc")
    )


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda _: "<!DOCTYPE html>\n<p>time,status</p>", "web page that gpubench did not write"),
        (lambda page: page[:-9000], "cut short"),
        (lambda page: page.replace('data-format="1"', 'data-format="2"'), "Upgrade gpubench"),
        (lambda page: page.replace("base64,H4sI", "base64,H5sI"), "damaged"),
    ],
)
def test_other_and_damaged_pages_are_refused_with_the_cause(page, load_text, edit, cause):
    with pytest.raises(gb.GpubenchError, match=cause):
        load_text(edit(page), "report.html")


@pytest.mark.parametrize("suffix", ["html", "csv"])
def test_results_with_masked_points_are_exported(suffix, tmp_path):
    ds = gb.recorded("h100_floyd_warshall").sel(n=[512, 1024], variant=["baseline", "tuned"])
    ds.where(ds.n == 512).gb.export(path := tmp_path / f"masked.{suffix}")
    assert gb.load(path).gb.table().time.tolist() == ds.sel(n=512).gb.table().time.tolist()


def test_a_report_replaces_only_a_report(failed, page, tmp_path):
    (own := tmp_path / "own.html").write_text(page + "old")
    failed.gb.export(own)
    assert own.read_text() == page
    quoting = f"<!DOCTYPE html>\n<html><head><title>Mine</title></head><body>{page}</body></html>"
    (other := tmp_path / "other.html").write_text(quoting)
    with pytest.raises(gb.GpubenchError, match="something other than an HTML report"):
        failed.gb.export(other)
    assert other.read_text() == quoting


def test_samples_that_do_not_fit_are_left_out_and_both_sides_say_so(failed, load_text, monkeypatch):
    monkeypatch.setattr(writing, "MOST_BYTES", 150_000)
    samples = np.random.default_rng(0).random((*failed.time.shape, 20_000))
    ds = failed.drop_dims("sample").assign(time_samples=((*failed.time.dims, "sample"), samples))
    page = ds.gb.export(format="html")
    assert len(page.encode()) <= 150_000 and "raw samples" in text_of(page, "left-out")
    with pytest.warns(gb.GpubenchWarning, match="left out: the raw samples"):
        loaded = load_text(page, "report.html")
    xr.testing.assert_identical(loaded.drop_dims("sample"), ds.drop_dims("sample"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gpubench.GpubenchWarning")
def test_the_calls_on_the_pages_repeat_their_results(in_an_empty_folder):
    kernel, params = saxpy(), {"n": [100, 200], "WG": 32}
    gb.run(kernel, params, protocol=QUICK).gb.export("report.html")
    again = repeated(Path("report.html").read_text(), workload=kernel)
    assert again.n.values.tolist() == [100, 200] and again.WG == 32 and again.verified.all()

    runs = [gb.run(kernel, params | {"WG": size}, protocol=QUICK) for size in (32, 64)]
    page = gb.compare(*runs).gb.export(format="html")
    assert runs[0].device.item() in text_of(page, "setup")
    call = {}
    spy = lambda *versions, **keywords: call.update(versions=versions, **keywords)  # noqa: E731
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gb, "compare", spy)
        repeated(page, old="old", new="new")
    assert call["versions"] == (("old", {"WG": 32}), ("new", {"WG": 64}))
    assert (call["params"], call["protocol"]) == ({"n": [100, 200]}, QUICK)
    assert gb.run(kernel, device=call["device"], protocol=QUICK).device == runs[0].device


@pytest.mark.slow
def test_history_on_the_command_line_writes_a_page(tmp_path, monkeypatch):
    repository = Repository(tmp_path)
    for micros, subject in ((10, "Begin"), (20, "Check <bounds>")):
        command = f"gb.Command(['echo', 'time: {micros} us'], parse=r'time: (\\S+)')"
        repository.commit({"bench.py": f"import gpubench as gb\necho = {command}"}, subject)
    monkeypatch.chdir(tmp_path)
    assert exit_status("history bench.py:echo --commits HEAD --samples 12 -o report.html") == 0
    page = Path("report.html").read_text()
    for words in ("1 step in 2 commits", "Check <bounds>", "slower"):
        assert words in text_of(page, "answer")
    assert "gb.history(\n    'bench.py:echo'," in text_of(page, "call")
    assert gb.load("report.html").verdict.values.tolist() == ["", "slower"]


@pytest.mark.slow
def test_an_explanation_leads_with_its_findings():
    ds = gb.explain(saxpy(), {"n": 1000}, protocol=QUICK, progress=False)
    page = ds.gb.export(format="html")
    answer = text_of(page, "answer")
    assert "Explanation" in answer and all(kind in answer for kind in ds.gb.findings().kind)
    assert "gb.explain(\n    workload,\n    {'n': 1000}," in text_of(page, "call")


@pytest.mark.browser
def test_in_a_browser_it_sorts_downloads_asks_for_nothing_and_can_be_saved(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    ds = gb.recorded("h100_floyd_warshall").sel(variant="tuned", n=[256, 2048, 8192])
    ds = ds.assign_coords(app=MARKUP)
    ds.gb.export(path := tmp_path / "my run.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        tab, requests, errors = browser.new_page(viewport={"width": 360, "height": 800}), [], []
        tab.set_default_timeout(120_000)
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(path.as_uri())
        assert MARKUP in tab.title()
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        expect(tab.locator("#call")).to_contain_text('gb.load("my run.html")')

        sizes = tab.locator("#points tbody tr:visible td:first-child")
        for _ in range(2):  # 122 µs, 1.17 ms and 36.9 ms, which do not sort as text
            tab.get_by_role("button", name=re.compile("^time")).click()
        expect(sizes).to_have_text(["8192", "2048", "256"])
        tab.get_by_label("Filter rows").fill("2048")
        expect(sizes).to_have_text(["2048"])

        for label, name in (("CSV", "results.csv"), ("netCDF", "results.nc")):
            with tab.expect_download() as download:
                tab.get_by_text(f"Download {label}").click()
            assert download.value.suggested_filename == name
            download.value.save_as(tmp_path / name)
        # What the two kinds of "Save as" write.
        note = "<!DOCTYPE html>\n<!-- saved from url=(0014)about:internet -->\n"
        whole = note + tab.evaluate("document.documentElement.outerHTML")
        single = tab.context.new_cdp_session(tab).send("Page.captureSnapshot")["data"]
    assert not errors
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]
    (tmp_path / "saved.html").write_bytes(whole.encode())
    (tmp_path / "saved.mhtml").write_bytes(single.encode())
    for name in ("results.nc", "saved.html", "saved.mhtml"):
        xr.testing.assert_identical(gb.load(tmp_path / name), ds)
    assert gb.load(tmp_path / "results.csv").n.values.tolist() == [256, 2048, 8192]
    ds.gb.export(tmp_path / "saved.html")  # it is still known as a report


def test_a_comparison_shows_what_changed_and_one_saved_without_its_setups_still_has_a_page(failed):
    old = failed.sel(variant="tuned", drop=True)
    compared = gb.compare(old, old.assign(source=old.source + "\nbarrier();"))
    page = compared.gb.export(format="html")
    assert "No times could be compared" in text_of(page, "answer")
    assert '<span class="added">+barrier();</span>' in page and "<img" not in page
    del compared.attrs["setups"], compared.attrs["differences"]
    assert "gb.compare(" in text_of(compared.gb.export(format="html"), "call")
