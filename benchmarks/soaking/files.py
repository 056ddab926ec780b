"""Running the drills on files, in a process of their own that may mount a file system."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from soaking import disks
from soaking.report import Report

MOST_SECONDS = 600


def soak(report, options):
    with tempfile.TemporaryDirectory() as folder:
        is_real = disks.can_mount(folder)
        command = [sys.executable, "-m", "soaking.files", folder, "real" if is_real else "limited"]
        code = subprocess.run(
            [*(disks.IN_A_NAMESPACE if is_real else ()), *command],
            cwd=Path(__file__).parents[1],
            timeout=MOST_SECONDS,
        ).returncode
    report.check(code == 0, "every drill passed", f"exit status {code}")


def main(root, kind):
    for name in ("disk", "tmp"):
        (root / name).mkdir()
    os.environ["TMPDIR"] = os.environ["GPUBENCH_LOCK_DIR"] = str(root / "tmp")
    from soaking.drills import DRILLS

    report, disk = Report(), {"real": disks.RealDisk, "limited": disks.LimitedDisk}[kind]
    disk = disk(root / "disk")
    report.note(disk.description)
    for drill in DRILLS:
        promise = drill.__name__.replace("_", " ")
        with report.guarding(promise), tempfile.TemporaryDirectory(dir=disk.folder) as folder:
            try:
                drill(disk, Path(folder))
                report.check(True, promise)
            except disks.Unavailable as reason:
                report.note(f"not tried, since {reason}: {promise}")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
