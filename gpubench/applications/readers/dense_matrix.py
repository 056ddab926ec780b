"""Dense matrices, given as arrays, `.npy`, Matrix Market or OpenDwarfs' text."""

from pathlib import Path
from typing import Any, TextIO

import numpy as np
import scipy.sparse

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.readers.files import is_path, reading, require_room
from gpubench.applications.readers.matrix_market import read_sparse

BYTES_PER_ELEMENT = 16  # as read, and converted
TEXT_FORM = "an OpenDwarfs matrix (its order, then its rows)"


def read_matrix(name: str, value: Any) -> np.ndarray:
    """A finite float32 matrix. A file's suffix names its format; any other means the text form."""
    if scipy.sparse.issparse(value):
        return _densified(name, value)
    if not is_path(value) or Path(value).suffix.lower() == ".npy":
        return read_array(name, value, np.float32, ndim=2)
    if Path(value).name.lower().endswith((".mtx", ".mm", ".gz")):
        sparse = read_sparse(name, value)
        with reading(value, "a dense matrix"):
            return _densified(name, sparse)
    with reading(value, TEXT_FORM) as path, path.open(encoding="utf-8-sig") as file:
        return read_array(name, _parsed(file), np.float32, ndim=2)


def _densified(name: str, sparse: Any) -> np.ndarray:
    elements = int(np.prod(sparse.shape, dtype=object))
    require_room(f"As a dense matrix of shape {sparse.shape}, {name}", BYTES_PER_ELEMENT * elements)
    return read_array(name, sparse.toarray(), np.float32, ndim=2)


def _parsed(file: TextIO) -> np.ndarray:
    """Any white space separates numbers, so a row need not be a line."""
    lines = []
    for number, line in enumerate(file, 1):
        try:
            lines.append(np.array(line.split(), np.float64))
        except ValueError as error:
            raise ValueError(
                f"line {number} is not numbers separated by spaces ({str(error)[:80]}). "
                "Other formats need the suffix .npy or .mtx"
            ) from error
    numbers = np.concatenate([np.empty(0), *lines])
    if not numbers.size or numbers[0] < 1 or not numbers[0].is_integer():
        raise ValueError("it must start with the order, a whole number above 0")
    order = int(numbers[0])
    if numbers.size - 1 != order**2:
        raise ValueError(
            f"it starts with the order {order:,}, which needs {order**2:,} numbers, but "
            f"{numbers.size - 1:,} follow"
        )
    return numbers[1:].reshape(order, order)
