"""OpenDwarfs' text formats for matrices, graphs and meshes: numbers between any white space."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from gpubench.applications.readers.files import is_path, reading
from gpubench.applications.readers.matrix_market import read_sparse, read_text
from gpubench.applications.support.meshes import FACES, FAR_FIELD, Mesh, checked_mesh

OTHER_ENDINGS = (".mtx", ".mtx.gz", ".npy")
LARGEST_INDEX = 2**31 - 1


def read_matrix(name: str, value: Any) -> scipy.sparse.csr_array:
    """What `read_sparse` takes, or a file for OpenDwarfs' csr."""
    if not _is_opendwarfs(value):
        return read_sparse(name, value)
    with reading(value, "an OpenDwarfs matrix (it has no Matrix Market header)") as path:
        numbers = _Numbers(path)
        if (matrices := numbers.count("the number of matrices")) != 1:
            raise ValueError(f"it starts with a count of {matrices:,} matrices. Give one a file")
        rows, columns = numbers.count("the row count"), numbers.count("the column count")
        entries = numbers.count("the entry count", lowest=0)
        numbers.take("the density and row statistics", 4)
        offsets = _whole("the row pointers", numbers.take("the row pointers", rows + 1), 0, entries)
        if offsets[0] or offsets[-1] != entries or (np.diff(offsets) < 0).any():
            raise ValueError(f"the row pointers must rise from 0 to the entry count, {entries:,}")
        indices = _whole("the columns", numbers.take("the columns", entries), 0, columns - 1)
        values = numbers.take("the values", entries)
        numbers.end()
        return read_sparse(
            name, scipy.sparse.csr_array((values, indices, offsets), shape=(rows, columns))
        )


def read_graph(name: str, value: Any) -> scipy.sparse.csr_array:
    """What `read_sparse` takes, or a file for OpenDwarfs' bfs, whose repeated edges are kept."""
    if not _is_opendwarfs(value):
        return read_sparse(name, value)
    with reading(value, "an OpenDwarfs graph (it has no Matrix Market header)") as path:
        numbers = _Numbers(path)
        n = numbers.count("the node count")
        nodes = _whole("the nodes", numbers.take("the nodes", 2 * n), 0, LARGEST_INDEX)
        numbers.count("the source", lowest=0)
        edges = numbers.count("the edge count", lowest=0)
        targets, weights = numbers.take("the edges", 2 * edges).reshape(edges, 2).T
        numbers.end()
        firsts, degrees = nodes.reshape(n, 2).T
        if (firsts + degrees).max() > edges or degrees.sum() > edges:
            raise ValueError(f"its nodes refer to more than the {edges:,} edges that it lists")
        offsets = np.concatenate([[0], np.cumsum(degrees)])
        listed = np.repeat(firsts - offsets[:-1], degrees) + np.arange(offsets[-1])
        indices = _whole("the edges' targets", targets[listed], 0, n - 1)
        return scipy.sparse.csr_array((weights[listed], indices, offsets), shape=(n, n))


def read_mesh(value: Any) -> Mesh:
    """A file for OpenDwarfs' cfd. Neighbours count from 1; 0 is a wall, and less the far field."""
    with reading(value, "an OpenDwarfs mesh") as path:
        numbers = _Numbers(path)
        n = numbers.count("the cell count")
        cells = numbers.take("the cells", n * (1 + 4 * FACES)).reshape(n, -1)
        numbers.end()
        faces = cells[:, 1:].reshape(n, FACES, 4)
        neighbours = _whole("the neighbours", faces[..., 0], -LARGEST_INDEX, n)
        return checked_mesh(cells[:, 0], np.maximum(neighbours - 1, FAR_FIELD), faces[..., 1:])


def _is_opendwarfs(value: Any) -> bool:
    if not is_path(value) or str(value).lower().endswith(OTHER_ENDINGS):
        return False
    with reading(value, "Matrix Market or OpenDwarfs text") as path:
        return not read_text(path).lstrip().startswith(b"%")


class _Numbers:
    """A file's numbers, handed out in order."""

    def __init__(self, path: Path) -> None:
        self._rest = np.fromiter(_parse(read_text(path)), np.float64)

    def take(self, what: str, count: int) -> np.ndarray:
        if count > self._rest.size:
            raise ValueError(f"it ends in {what}, after {self._rest.size:,} of {count:,} numbers")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def count(self, what: str, lowest: int = 1) -> int:
        return int(_whole(what, self.take(what, 1), lowest, LARGEST_INDEX)[0])

    def end(self) -> None:
        if self._rest.size:
            raise ValueError(f"it has {self._rest.size:,} more numbers than its counts announce")


def _parse(content: bytes) -> Iterator[float]:
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1):
        for word in line.split():
            try:
                yield float(word)
            except ValueError:
                raise ValueError(
                    f"line {number:,} has {word[:40]!r} in place of a number. The format is plain "
                    "numbers with decimal points, separated by white space"
                ) from None


def _whole(what: str, values: np.ndarray, lowest: int, highest: int) -> np.ndarray:
    unfit = (values != np.floor(values)) | (values < lowest) | (values > highest)
    if unfit.any():
        raise ValueError(
            f"{values[unfit][0]:.15g} in {what} is not a whole number from {lowest:,} to "
            f"{highest:,}"
        )
    return values.astype(np.int64)
