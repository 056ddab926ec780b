"""A real Dask scheduler and worker processes on loopback, which pretend to be on other hosts."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

SETTINGS = "PRETENDED_HOST"
CARDS = str(Path(__file__).parent / "pretend_backend")


class Loopback:
    """The scheduler runs in this process. Only the workers' idea of their host is made up."""

    def __init__(self, client, folder):
        self.client, self._folder, self.workers = client, folder, {}

    def start(self, name, *, host=None, variables=None, card=None, **pretence):
        """`card` gives it a made-up GPU of that model; `release` is the version it claims.

        `download` is a folder to link to in place of downloading PoCL.
        """
        host = host or name
        (locks := self._folder / host).mkdir(exist_ok=True)
        env = os.environ | {SETTINGS: json.dumps({"host": host, **pretence}), "TMPDIR": str(locks)}
        env["GPUBENCH_LOCK_DIR"] = str(locks)
        if card:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [CARDS, env.get("PYTHONPATH")]))
            env |= {"PRETEND_CARDS": json.dumps([{"name": card, "backend": "portable"}])}
            env |= {"CUDA_VISIBLE_DEVICES": ""}  # hides any real card
        self.workers[name] = subprocess.Popen(
            [sys.executable, __file__, self.client.scheduler.address, name],
            env=env | (variables or {}),
        )

    def wait(self):
        wanted = sum(worker.poll() is None for worker in self.workers.values())
        until(lambda: len(self.client.nthreads()) == wanted)

    def kill(self, name):
        self.workers[name].kill()
        self.workers.pop(name).wait()


@contextlib.contextmanager
def loopback(folder):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=0, processes=False, scheduler_kwargs=scheduler, **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        started = Loopback(client, folder)
        try:
            yield started
        finally:
            for name in list(started.workers):
                started.kill(name)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def _pretend(host, release=None, download=None):
    import platform

    from gpubench.backends.opencl import pocl
    from gpubench.cluster import survey
    from gpubench.core import version

    platform.node = survey.machine = lambda: host
    version.__version__ = release or version.__version__

    def install():
        pocl.folder().parent.mkdir()
        pocl.folder().symlink_to(download)

    if download:
        pocl.install = install


async def _serve(scheduler, name):
    from distributed import Worker

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    async with Worker(scheduler, host="127.0.0.1", name=name, nthreads=1, **quiet) as worker:
        await worker.finished()


if __name__ == "__main__":
    import asyncio

    sys.path.remove(str(Path(__file__).parent))  # a host has the library, and none of our modules
    _pretend(**json.loads(os.environ[SETTINGS]))
    asyncio.run(_serve(*sys.argv[1:]))
