"""Random sparse matrices and graphs, in CSR form with 32-bit indices."""

import numpy as np
import scipy.sparse

# Rows filled at a time, which keeps the sort in the cache.
ROWS_AT_A_TIME = 2048


def row_lengths(rows: int, entries: int, longest: int, decay: float) -> np.ndarray:
    """Lengths in proportion to rank ** -decay that sum to `entries`, none over `longest`."""
    weights = np.arange(1.0, rows + 1) ** -decay
    # scales[k] shares out what is left once the first k rows are full.
    scales = (entries - longest * np.arange(rows)) / np.cumsum(weights[::-1])[::-1]
    full = int(np.argmax(scales * weights <= longest))
    ends = np.rint(np.cumsum(np.minimum(scales[full] * weights, longest))).astype(np.int64)
    return np.minimum(np.diff(ends, prepend=0), longest)


def random_matrix(
    lengths: np.ndarray, columns: int, rng: np.random.Generator
) -> scipy.sparse.csr_array:
    """Rows of these lengths, with distinct, sorted, random columns and values in [-1, 1)."""
    starts = range(0, len(lengths), ROWS_AT_A_TIME)
    parts = [_columns(lengths[start : start + ROWS_AT_A_TIME], columns, rng) for start in starts]
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    values = 2 * rng.random(offsets[-1], np.float32) - 1
    return scipy.sparse.csr_array(
        (values, np.concatenate(parts), offsets), shape=(len(lengths), columns)
    )


def _columns(lengths: np.ndarray, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted draws may repeat; adding each one's place in its row makes them distinct."""
    room = np.repeat(columns - lengths + 1, lengths)
    row_keys = np.repeat(np.arange(len(lengths)) * columns, lengths)
    draws = np.sort(row_keys + (rng.random(room.size) * room).astype(np.int64)) - row_keys
    places = np.arange(room.size) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return (draws + places).astype(np.int32)


def random_graph(n: int, pairs: int, rng: np.random.Generator) -> scipy.sparse.csr_array:
    """The nodes take turns to pick a partner at random, and each pair is joined both ways."""
    pickers = np.resize(np.arange(n, dtype=np.int32), pairs)
    partners = rng.integers(0, n, pairs, np.int32)
    # Read as one 64-bit number, (target, source) sorts by source.
    edges = np.empty((2, pairs, 2), "<i4")
    edges[0, :, 0] = edges[1, :, 1] = pickers
    edges[0, :, 1] = edges[1, :, 0] = partners
    edges.reshape(-1).view("<i8").sort()
    targets, sources = edges.reshape(-1, 2).T
    offsets = np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=n))])
    return unweighted(targets, offsets)


def unweighted(targets: np.ndarray, offsets: np.ndarray) -> scipy.sparse.csr_array:
    """The graph whose node i has edges to targets[offsets[i] : offsets[i + 1]]."""
    n = len(offsets) - 1
    parts = (np.ones(len(targets), bool), targets.astype(np.int32), offsets.astype(np.int32))
    return scipy.sparse.csr_array(parts, shape=(n, n))
