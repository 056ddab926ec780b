"""Installing, opening the notebooks, and being told what is missing."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from gpubench.cli.lab import FIRST_NOTEBOOK, copy_notebooks

ROOT = Path(__file__).parents[2]
WITHOUT_A_DRIVER = """
import gpubench as gb
assert gb.devices() == [] and "install" in repr(gb.devices())
assert not gb.metrics().available.any()
assert gb.recorded("h100_beamformer").gb.table().verified.all()
gb.run("floyd_warshall")
"""


def python(*arguments, cwd=None, **env):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | env, cwd=cwd, capture_output=True, text=True)


def test_doctor_reports_working_devices():
    done = python("-m", "gpubench", "doctor")
    assert done.returncode == 0
    assert "opencl:0" in done.stdout
    assert "works" in done.stdout


def test_doctor_says_to_install_a_missing_linker(tmp_path):
    hidden = {
        "PATH": str(tmp_path),
        "POCL_CACHE_DIR": str(tmp_path),
        "OCL_ICD_VENDORS": str(tmp_path),
    }
    done = python("-m", "gpubench", "doctor", **hidden)
    assert done.returncode == 1
    assert "install binutils" in done.stdout
    assert "Traceback" not in done.stderr


def test_without_a_driver_analysis_works_and_a_run_says_what_to_install():
    done = python("-c", WITHOUT_A_DRIVER, POCL_DEVICES="none")
    assert "GpubenchError: No device was found" in done.stderr.splitlines()[-1]


def test_copying_the_notebooks_never_overwrites_an_edit(tmp_path):
    copy_notebooks(tmp_path)
    (tmp_path / FIRST_NOTEBOOK).write_text("mine")
    copy_notebooks(tmp_path)
    assert (tmp_path / FIRST_NOTEBOOK).read_text() == "mine"


def test_a_wheel_works_away_from_the_checkout(tmp_path):
    built = python("-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path), cwd=ROOT)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "import pathlib, gpubench as gb; from gpubench.cli.lab import copy_notebooks\n"
        "assert pathlib.Path.cwd() in pathlib.Path(gb.__file__).parents\n"
        "copy_notebooks(pathlib.Path('mine'))\n"
        "assert gb.recorded('h100_floyd_warshall').verified.any()\n"
        "assert gb.compute('floyd_warshall', {'n': 3})['distances'].shape == (3, 3)"
    )
    done = python("-c", script, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "mine" / FIRST_NOTEBOOK).is_file()
