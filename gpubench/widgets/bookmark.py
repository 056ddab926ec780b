"""A stopped run's journal, kept for Resume."""

from contextlib import closing
from pathlib import Path

from gpubench.engine.scratch import Scratch


class Bookmark:
    """The journal is a file only while a job runs, so that nothing is left to clean up."""

    def __init__(self) -> None:
        self._content = b""
        self._folder: Scratch | None = None

    def open(self) -> Path:
        """A path for `store=`, holding all that was there at the last `close`."""
        self._folder = Scratch("tuner")
        path = self._folder.path / "journal.db"
        path.write_bytes(self._content)
        return path

    def close(self) -> None:
        """Call it once the job has closed the journal."""
        folder, self._folder = self._folder, None
        if folder is not None:
            with closing(folder):
                self._content = (folder.path / "journal.db").read_bytes()
