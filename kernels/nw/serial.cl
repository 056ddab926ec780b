// Needleman-Wunsch for a CPU: the anti-diagonals of baseline.cl, with one work-item to a tile.
//
// It goes through its tile row by row, as the caches like it, and needs no barrier. A larger `side`
// means fewer launches, but fewer tiles in each to share among the cores.

__kernel void fill_serially(__global int *matrix, __global int *score, __global const uchar *a,
                            __global const uchar *b, __global const char *substitution, int m,
                            int n, int gap, int diagonal, int first_row, int side) {
    int tile_row = first_row + get_group_id(0);
    int top = tile_row * side, left = (diagonal - tile_row) * side;
    int bottom = min(m, top + side), right = min(n, left + side);

    // Tiles along the border store their piece of it first.
    for (int j = left + (left > 0); top == 0 && j <= right; j++) matrix[j] = -gap * j;
    for (int i = top + 1; left == 0 && i <= bottom; i++) matrix[(size_t)i * (n + 1)] = -gap * i;

    for (int i = top + 1; i <= bottom; i++) {
        __global int *row = matrix + (size_t)i * (n + 1), *above = row - (n + 1);
        __global const char *scores = substitution + a[i - 1] * LETTERS;
        int h = row[left], corner = above[left];
        for (int j = left + 1; j <= right; j++) {
            int paired = corner + scores[b[j - 1]];
            corner = above[j];
            row[j] = h = max(max(paired, corner - gap), h - gap);
        }
    }
    if (bottom == m && right == n) *score = matrix[(size_t)m * (n + 1) + n];
}
