"""A stopped run's journal, kept for Resume."""

import tempfile
from pathlib import Path


class Bookmark:
    """The journal is a file only while a job runs, so that nothing is left to clean up."""

    def __init__(self) -> None:
        self._content = b""
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def open(self) -> Path:
        """A path for `store=`, holding all that was there at the last `close`."""
        self._folder = tempfile.TemporaryDirectory(prefix="gpubench-tuner-")
        path = Path(self._folder.name, "journal.db")
        path.write_bytes(self._content)
        return path

    def close(self) -> None:
        """Call it once the job has closed the journal."""
        folder, self._folder = self._folder, None
        if folder is not None:
            with folder:
                self._content = Path(folder.name, "journal.db").read_bytes()
