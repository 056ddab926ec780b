"""How a point ended."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from gpubench.model.errors import GpubenchError


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    BUILD_FAILED = "build_failed"
    LAUNCH_FAILED = "launch_failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    INVALID = "invalid"
    PENDING = "pending"


class PointError(Exception):
    """Ends one point with a status; it never reaches the user as an exception.

    `tainted` means that the worker's memory or driver can no longer be trusted.
    """

    def __init__(self, status: Status, message: str, *, tainted: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.tainted = tainted


class Killed(PointError):
    """Somebody else ended the worker or its program, so the point is not to blame."""


@contextmanager
def blamed_on(
    step: str, status: Status = Status.INVALID, *, tainted: bool = False
) -> Iterator[None]:
    """Turn an exception in a user's function into the status of the point."""
    try:
        yield
    except PointError:
        raise
    except GpubenchError as error:
        raise PointError(status, str(error), tainted=tainted) from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__, limit=-1)[0]
        place = f"in {frame.name}, line {frame.lineno}"
        message = f"{step} raised {type(error).__name__}: {error} ({place})."
        raise PointError(status, message, tainted=tainted) from error
