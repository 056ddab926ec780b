"""Files in every released format stay readable. The fixtures are never written again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

import gpubench as gb
from gpubench.engine import keys
from gpubench.engine.journal import Journal
from gpubench.engine.request import read_request
from gpubench.engine.supervisor import prepare
from gpubench.measure.link import Task

FIXTURES = Path(__file__).parent / "fixtures"


def test_results_of_format_1_open_whole():
    ds = gb.load(FIXTURES / "results_1.nc")
    assert ds.status.values.tolist() == [["ok", "wrong"], ["ok", "wrong"]]
    assert ds.time_samples.count() == 6
    assert ds.gb.best(by="n") == {n: {"n": n, "FAULT": 0} for n in (100, 200)}
    assert gb.combine([ds, ds.assign_coords(device="other")]).sizes["device"] == 2


def test_a_journal_of_format_1_gives_back_its_records(tmp_path):
    path = shutil.copy(FIXTURES / "journal_1.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as db:
        keys = [key for (key,) in db.execute("SELECT key FROM points ORDER BY rowid")]
    with closing(Journal(path)) as journal:
        records = [journal.get(key) for key in keys]
    ds = gb.load(FIXTURES / "results_1.nc")
    assert [record.status for record in records] == ds.status.values.ravel().tolist()
    assert list(records[2].samples) == ds.time_samples.sel(n=200, FAULT=0).values.tolist()


def test_a_journal_of_format_1_opens_as_results(tmp_path):
    stored = gb.load(shutil.copy(FIXTURES / "journal_1.sqlite", tmp_path))
    saved = gb.load(FIXTURES / "results_1.nc")
    for name in ("status", "message", "time", "time_low", "flops", "source", "measured_at"):
        np.testing.assert_array_equal(stored.gb.grid()[name].transpose("n", ...), saved[name])
    assert [path.name for path in tmp_path.iterdir()] == ["journal_1.sqlite"]


def test_a_journal_of_format_2_gives_back_its_readings(tmp_path):
    ds = gb.load(shutil.copy(FIXTURES / "journal_2.sqlite", tmp_path))
    assert ds.WORDS.values.tolist() == [32, 64] and ds.verified.all()
    assert ds.kernel_local_memory.sel(kernel="k").values.tolist() == [128, 256]


def test_a_kernels_point_has_the_key_that_format_1_gave_it(monkeypatch):
    """Or an upgrade would measure every stored point again."""
    monkeypatch.setattr(keys.platform, "node", lambda: "host")
    monkeypatch.setattr(keys, "driver_settings", tuple)
    sizes = ("compute_units", "memory", "max_allocation", "local_memory", "cache_size")
    texts = dict.fromkeys(("id", "name", "driver", "physical"), "one")
    limits = dict.fromkeys((*sizes, "max_group_size"), 64) | {"max_group_shape": (64,)}
    device = gb.Device(kind="cpu", backend="opencl", **texts, **limits)
    kernel = gb.Kernel("__kernel void k() { WG; }", "k", global_size=8)
    point = read_request(kernel, {"WG": 8}, device, None).entries[0].point({"WG": 8}, device)
    task = Task(point.config, prepare(point, gb.Protocol())[1], gb.Protocol())
    known = keys.Keys()
    known.enrol(point.workload)
    assert known.of(point, task, "", 0).startswith("ec2628d17fa0153fd22a873d")
