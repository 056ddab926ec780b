"""Every application on two independent runtimes, and a first run on a machine that has neither."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK

import gpubench as gb

pytestmark = pytest.mark.runtimes

README = Path(__file__).parents[1] / "README.md"


@pytest.fixture(params=["PoCL", "Intel"])
def cpu(request, monkeypatch, tmp_path_factory):
    if request.param == "Intel":
        if not (library := os.environ.get("GPUBENCH_INTEL_OPENCL")):
            pytest.skip("`make runtimes` installs Intel's runtime")
        monkeypatch.setenv("OCL_ICD_VENDORS", library)
        monkeypatch.setenv("GPUBENCH_RUNTIME_DIR", str(tmp_path_factory.getbasetemp() / "none"))
    return next(d for d in gb.devices() if d.kind == "cpu" and d.driver.startswith(request.param))


@pytest.mark.parametrize("app", gb.apps().values(), ids=lambda app: app.name)
def test_every_variant_that_a_cpu_can_run_is_right(cpu, app):
    params = {"problem_size": "tiny", "variant": list(app.variants)}
    rows = gb.run(app, params, device=cpu, protocol=QUICK).gb.table().set_index("variant")
    assert (rows.verified | (rows.status == "invalid")).all(), rows.to_string()
    assert rows.verified[rows.index.intersection(["baseline", "tuned"])].all()


def test_the_readmes_example_downloads_a_runtime_and_verifies_with_no_other_set_up(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    check = "assert ds.verified.all() and ds.driver.values.flat[0].startswith('PoCL 7')"
    ours = ("GPUBENCH_", "OCL_", "POCL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    # No program is on this PATH, so there is no linker either.
    env |= dict.fromkeys(("OCL_ICD_VENDORS", "XDG_CACHE_HOME", "PATH"), str(tmp_path))
    command = [sys.executable, "-c", f"{example}\n{check}"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Downloading PoCL" in done.stderr and (tmp_path / "run.nc").exists()
