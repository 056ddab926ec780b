"""A folder that can be made full or read-only: a real file system if possible."""

import contextlib
import os
import resource
import shutil
import subprocess

# Any user may mount a tmpfs in a namespace of their own, where the system allows those.
IN_A_NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]


class Unavailable(Exception):
    """This machine cannot stage that failure."""


def can_mount(folder):
    command = [*IN_A_NAMESPACE, "mount", "-t", "tmpfs", "soak", str(folder)]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


class RealDisk:
    """Only inside a namespace, with which the mount ends."""

    description = "a real file system: a 16 MB tmpfs, filled or mounted read-only"

    def __init__(self, folder):
        self.folder = folder
        self._mount("-t", "tmpfs", "-o", "size=16m", "soak")

    def _mount(self, *arguments):
        subprocess.run(["mount", *arguments, str(self.folder)], check=True)

    @contextlib.contextmanager
    def full(self, spare=0):
        filler = self.folder / "filler"
        filler.write_bytes(bytes(shutil.disk_usage(self.folder).free - spare))
        try:
            yield
        finally:
            filler.unlink()

    @contextlib.contextmanager
    def read_only(self):
        self._mount("-o", "remount,bind,ro")
        try:
            yield
        finally:
            self._mount("-o", "remount,bind,rw")


class LimitedDisk:
    description = "no tmpfs could be mounted: RLIMIT_FSIZE stands in, and permissions"

    def __init__(self, folder):
        self.folder = folder

    @contextlib.contextmanager
    def full(self, spare=0):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (spare, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    @contextlib.contextmanager
    def read_only(self):
        modes = {path: path.stat().st_mode for path in [self.folder, *self.folder.rglob("*")]}
        try:
            for path, mode in modes.items():
                path.chmod(mode & ~0o222)
            if os.access(self.folder, os.W_OK):
                raise Unavailable("permissions do not bind this user")
            yield
        finally:
            for path, mode in modes.items():
                path.chmod(mode)
