"""A quota of CPU time, in made-up control groups."""

import os

import numpy as np
import pytest
from support import QUICK

import gpubench as gb
from gpubench.core import cores

pytestmark = pytest.mark.skipif(len(cores.usable_cores()) < 2, reason="needs two cores")
V1 = {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def control_groups(monkeypatch, tmp_path):
    def make(memberships, files):
        for name, text in (files | {"self": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(cores, "MEMBERSHIPS", tmp_path / "self")
        monkeypatch.setattr(cores, "CONTROL_GROUPS", tmp_path)

    return make


@pytest.mark.parametrize(
    ("memberships", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, np.inf),
        ("0::/a/b\n", {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "100000 100000\n"}, 0.5),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/unseen\n", V1, 1.5),
        ("1:cpu:/\n0::/\n", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, np.inf),
    ],
)
def test_the_quota_is_the_least_of_a_group_and_its_parents(
    control_groups, memberships, files, quota
):
    control_groups(memberships, files)
    assert cores.cpu_quota() == quota


def test_under_a_quota_the_cpu_has_another_name_and_fewer_threads(control_groups, monkeypatch):
    control_groups("0::/\n", {"cpu.max": "150000 100000\n"})
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads = gb.Function(lambda: int(os.environ["OMP_NUM_THREADS"]), reference=lambda: 1)
    ds = gb.run(threads, device="cpu", protocol=QUICK)
    assert ds.verified and ds.device.item().endswith(f"(quota of 1.5 of {os.cpu_count()} cores)")
    assert gb.run("stream", {"n": 100, "threads": [1, 2]}, protocol=QUICK).status[1] == "invalid"
