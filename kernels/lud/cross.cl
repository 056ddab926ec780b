// The rows of U and columns of L for one block of 64 unknowns, in one launch, for a GPU.
//
// A group takes one 64 x 64 tile right of the diagonal tile or below it. It factors the diagonal
// tile for itself, and eliminates in its own tile in the same steps, so no group waits for another.
// Both tiles stay in registers: of 16 x 16 items, each holds every 16th row and column. A step
// costs one barrier, across which the holders of the pivot's row and column pass them on.
//
// Since every group reads it, the diagonal tile is left as it was. `diagonals` factors them all at
// the end, with the same arithmetic.
//
// `source` holds the values so far: it is `lu`, or in the first round the given matrix. This file
// comes after gemm/staged.cl.

#define SIDE 16
#define HELD 4
#define EACH(i) _Pragma("unroll") for (int i = 0; i < HELD; i++)

// What one step passes on: the diagonal tile's row and column, zero up to the pivot, and the row or
// column of the group's own tile.
typedef struct {
    float4 row[SIDE], column[SIDE], own[SIDE];
    float pivot;
} Lines;

INLINED void load_tile(float tile[HELD][HELD], __global const float *a, int n, int top, int left) {
    EACH(i) EACH(j) {
        int row = top + get_local_id(1) + i * SIDE, column = left + get_local_id(0) + j * SIDE;
        tile[i][j] = row < n && column < n ? a[row * n + column] : 0.0f;
    }
}

INLINED float4 row_of(float tile[HELD][HELD], int i) {
    return (float4)(tile[i][0], tile[i][1], tile[i][2], tile[i][3]);
}

INLINED float4 column_of(float tile[HELD][HELD], int j) {
    return (float4)(tile[0][j], tile[1][j], tile[2][j], tile[3][j]);
}

// With zeros before element `part`, and in it unless it `is_later` than the pivot.
INLINED float4 after_pivot(float4 line, int part, bool is_later) {
    int zeros = part + !is_later;
    return (float4)(zeros > 0 ? 0.0f : line.x, zeros > 1 ? 0.0f : line.y,
                    zeros > 2 ? 0.0f : line.z, zeros > 3 ? 0.0f : line.w);
}

INLINED void subtract_outer(float tile[HELD][HELD], float4 column, float4 row, int from) {
    float l[HELD] = {column.x, column.y, column.z, column.w};
    float u[HELD] = {row.x, row.y, row.z, row.w};
    EACH(i) EACH(j) if (i >= from && j >= from) tile[i][j] = fma(-l[i], u[j], tile[i][j]);
}

// Eliminate with the first `steps` pivots. Columns of L are left undivided.
INLINED void eliminate(float corner[HELD][HELD], float own[HELD][HELD], bool is_below, int steps,
                       __local Lines *both) {
    int x = get_local_id(0), y = get_local_id(1);
#if ON_A_GPU  // where constant indices keep the tiles in registers; others only build longer
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int part = 0; part < HELD; part++) {
#pragma unroll 1
        for (int k = 0; k < SIDE; k++) {
            __local Lines *lines = both + k % 2;
            if (y == k) lines->row[x] = after_pivot(row_of(corner, part), part, x > k);
            if (x == k) lines->column[y] = after_pivot(column_of(corner, part), part, y > k);
            bool is_used = part * SIDE + k < steps;  // the last pivot may be zero
            if (x == k && y == k) lines->pivot = is_used ? corner[part][part] : 1.0f;
            if (is_below && x == k) lines->own[y] = column_of(own, part);
            if (!is_below && y == k) lines->own[x] = row_of(own, part);
            barrier(CLK_LOCAL_MEM_FENCE);
            float4 column = *(is_below ? lines->own + y : lines->column + y);
            float4 row = *(is_below ? lines->row + x : lines->own + x);
            subtract_outer(corner, lines->column[y] / lines->pivot, lines->row[x], part);
            subtract_outer(own, column / lines->pivot, row, 0);
        }
    }
}

// Store a tile, with what lies below the diagonal divided by the pivots.
INLINED void store_tile(float tile[HELD][HELD], float corner[HELD][HELD], __global float *a, int n,
                        int top, int left, __local float *pivots) {
    int x = get_local_id(0), y = get_local_id(1);
    if (x == y) EACH(j) pivots[x + j * SIDE] = corner[j][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i) EACH(j) {
        int row = top + y + i * SIDE, column = left + x + j * SIDE;
        float value = row > column ? tile[i][j] / pivots[x + j * SIDE] : tile[i][j];
        if (row < n && column < n) a[row * n + column] = value;
    }
}

// The first row of groups takes the tiles to the right, and the second those below.
__kernel __attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
void cross_tiles(__global float *lu, __global const float *source, int n, int first) {
    __local Lines lines[2];
    __local float pivots[BLOCK];
    bool is_below = get_group_id(1);
    int far = first + BLOCK * (1 + get_group_id(0));
    int top = is_below ? far : first, left = is_below ? first : far;
    float corner[HELD][HELD], own[HELD][HELD];
    load_tile(corner, source, n, first, first);
    load_tile(own, source, n, top, left);
    eliminate(corner, own, is_below, BLOCK - 1, lines);
    store_tile(own, corner, lu, n, top, left, pivots);
}

__kernel __attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
void diagonals(__global float *lu, __global const float *source, int n) {
    __local Lines lines[2];
    __local float pivots[BLOCK];
    int first = BLOCK * get_group_id(0);
    float corner[HELD][HELD], none[HELD][HELD] = {{0.0f}};
    load_tile(corner, first ? lu : source, n, first, first);
    eliminate(corner, none, false, min(BLOCK, n - first) - 1, lines);
    store_tile(corner, corner, lu, n, first, first, pivots);
}
