// Blocked LU decomposition without pivoting, in place, of a row-major n x n matrix.
//
// Each round eliminates the BLOCK unknowns from `first` on, in three kernels:
//   1. `diagonal` factors the tile on the diagonal,
//   2. `perimeter` solves for the rows of U to its right and the columns of L below it,
//   3. `interior` subtracts their product from the rest, which is nearly all the work.
// A larger BLOCK makes fewer passes over the matrix, but more of the work falls to the first two.
// Only the last tile can be short, and it has neither a perimeter nor an interior.

// One work-group, with a work-item for each row of the tile.
__kernel void diagonal(__global float *a, int n, int first) {
    __local float tile[BLOCK][BLOCK + 1];  // the extra column spreads rows over the memory banks
    __global float *corner = a + first * n + first;
    int own = get_local_id(0), side = min(BLOCK, n - first);

    if (own < side)
        for (int row = 0; row < side; row++) tile[row][own] = corner[row * n + own];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < BLOCK - 1; k++) {
        if (own > k && own < side) {
            float multiplier = tile[own][k] / tile[k][k];
            tile[own][k] = multiplier;
            for (int j = k + 1; j < side; j++) tile[own][j] -= multiplier * tile[k][j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (own < side)
        for (int row = 0; row < side; row++) corner[row * n + own] = tile[row][own];
}

// Forward substitution, with a work-item for each column to the right of the tile (second index 0)
// and for each row below it (second index 1).
__kernel void perimeter(__global float *a, int n, int first) {
    __global const float *corner = a + first * n + first;
    int own = first + BLOCK + get_global_id(0);
    if (own >= n) return;
    float solved[BLOCK];
    if (get_global_id(1) == 0) {
        for (int i = 0; i < BLOCK; i++) {
            float rest = a[(first + i) * n + own];
            for (int k = 0; k < i; k++) rest -= corner[i * n + k] * solved[k];
            a[(first + i) * n + own] = solved[i] = rest;
        }
    } else {
        for (int j = 0; j < BLOCK; j++) {
            float rest = a[own * n + first + j];
            for (int k = 0; k < j; k++) rest -= solved[k] * corner[k * n + j];
            a[own * n + first + j] = solved[j] = rest / corner[j * n + j];
        }
    }
}

// A work-item for each element below and to the right of the perimeter.
__kernel void interior(__global float *a, int n, int first) {
    int column = first + BLOCK + get_global_id(0), row = first + BLOCK + get_global_id(1);
    if (row >= n || column >= n) return;
    float product = 0.0f;
#pragma unroll
    for (int k = 0; k < BLOCK; k++) product += a[row * n + first + k] * a[(first + k) * n + column];
    a[row * n + column] -= product;
}
