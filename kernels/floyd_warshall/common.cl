// Blocked Floyd-Warshall (Venkataraman, Sahni and Mukhopadhyaya, 2003).
//
// `d` is the n x n distance matrix in row-major order, cut into BLOCK x BLOCK tiles; the host pads
// n to a multiple of BLOCK with isolated nodes. Round `pivot` lets paths pass through the nodes of
// one tile, in three phases that each need the one before:
//   1. the pivot tile on the diagonal,
//   2. the other tiles of its row and column (the "cross"),
//   3. all the rest (the "bulk"), which is nearly all the work.
//
// DIST is uint or ulong. "No path" is half its range, so a sum of two cannot wrap around.

typedef DIST dist;

#define TILE(d, n, row, column) ((d) + ((size_t)(row) * (n) + (column)) * BLOCK)

// The index-th tile that is not the pivot.
int skip(int index, int pivot) { return index + (index >= pivot); }

// The (row, column) of this work-group's tile in a grid of (tiles - 1) x 2 groups.
int2 cross_tile(int pivot) {
    int other = skip(get_group_id(0), pivot);
    return get_group_id(1) == 0 ? (int2)(pivot, other) : (int2)(other, pivot);
}

// The same in a grid of (tiles - 1) x (tiles - 1) groups.
int2 bulk_tile(int pivot) {
    return (int2)(skip(get_group_id(1), pivot), skip(get_group_id(0), pivot));
}
