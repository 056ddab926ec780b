// Needleman-Wunsch: the best global alignment score of every prefix of a with every prefix of b.
//
//   H[i][j] = max(H[i-1][j-1] + score(a[i-1], b[j-1]), H[i-1][j] - gap, H[i][j-1] - gap)
//
// H has m + 1 rows of n + 1 cells, and its first row and column are multiples of -gap. The rest is
// cut into TILE x TILE tiles. The tiles of one anti-diagonal are independent: a launch gives each a
// work-group, which sweeps the anti-diagonals of its cells in local memory, a work-item to a column.
// A larger TILE means fewer launches, but fewer groups in each.

// Even, so that the cells of an anti-diagonal fall into different memory banks.
#define PITCH (TILE + 2)

// A cell of an earlier tile or of the border. The border is computed, as it may not be stored yet.
int earlier(__global const int *matrix, int n, int gap, int i, int j) {
    return i == 0 || j == 0 ? -gap * (i + j) : matrix[(size_t)i * (n + 1) + j];
}

__kernel void fill_tiles(__global int *matrix, __global int *score, __global const uchar *a,
                         __global const uchar *b, __global const char *substitution, int m, int n,
                         int gap, int diagonal, int first_row) {
    __local int tile[(TILE + 1) * PITCH];
    int x = get_local_id(0) + 1;
    int tile_row = first_row + get_group_id(0);
    int top = tile_row * TILE, left = (diagonal - tile_row) * TILE;
    int rows = min(TILE, m - top), columns = min(TILE, n - left);

    if (x == 1) tile[0] = earlier(matrix, n, gap, top, left);
    if (x <= columns) tile[x] = earlier(matrix, n, gap, top, left + x);
    if (x <= rows) tile[x * PITCH] = earlier(matrix, n, gap, top + x, left);
    int letter = x <= columns ? b[left + x - 1] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int sum = 2; sum <= 2 * TILE; sum++) {
        int y = sum - x, cell = y * PITCH + x;
        if (y >= 1 && y <= rows && x <= columns) {
            int paired = tile[cell - PITCH - 1] + substitution[a[top + y - 1] * LETTERS + letter];
            tile[cell] = max(paired, max(tile[cell - PITCH], tile[cell - 1]) - gap);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // Tiles along the border store their piece of it too.
    __global int *corner = matrix + (size_t)top * (n + 1) + left;
    if (x <= columns)
        for (int y = top > 0; y <= rows; y++) corner[(size_t)y * (n + 1) + x] = tile[y * PITCH + x];
    if (left == 0 && x <= rows) corner[(size_t)x * (n + 1)] = tile[x * PITCH];
    if (diagonal == 0 && x == 1) corner[0] = 0;
    if (top + rows == m && left + x == n) *score = tile[rows * PITCH + x];
}
