"""Writing a file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpubench.model.errors import GpubenchError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.touch(exist_ok=False)
        try:
            yield draft
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise GpubenchError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged; "
            "choose another place."
        ) from error
