// The trailing update of a blocked LU decomposition, as a matrix product: see gemm/staged.cl and
// gemm/packed.cl, one of which comes before this file.
//
// The unknowns from `settled` to `first` have their columns of L and rows of U, but have not been
// taken out of the rest. Taking out several blocks at once saves passes over the matrix; meanwhile
// only the next block's rows and columns are brought up to date.

#define TILES(length, side) (((length) + (side) - 1) / (side))

// Update `rows` rows from `first` on, right of `first`. Groups beyond those take as many columns
// below them. `source` holds the values so far: it is `lu`, or at first the given matrix.
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void update(__global float *lu, __global const float *source, int n, int settled, int first,
            int rows) {
    __local float staged[STAGED_FLOATS] __attribute__((aligned(64)));
    uint tile = get_group_id(0), in_rows = TILES(rows, TILE_M) * TILES(n - first, TILE_N);
    bool is_below = tile >= in_rows;
    if (is_below) tile -= in_rows;
    int top = is_below ? first + rows : first, corner = top * n + first;
    int height = is_below ? n - top : rows, width = is_below ? rows : n - first;
    uint across = TILES(width, TILE_N);
    multiply_tile(lu + corner, source + corner, lu + top * n + settled, lu + settled * n + first,
                  n, n, height, width, first - settled, tile / across * TILE_M,
                  tile % across * TILE_N, staged);
}
