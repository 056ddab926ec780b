// Smith-Waterman for a CPU: the anti-diagonals of baseline.cl, which this follows and whose
// traceback it uses, with one work-item to a tile.
//
// It goes through its tile row by row, as the caches like it, and needs no barrier. A larger `side`
// means fewer launches, but fewer tiles in each to share among the cores.

__kernel void fill_serially(__global uchar *moves, __global row_edge *row_edges,
                            __global column_edge *column_edges, __global int *row_scores,
                            __global const uchar *a, __global const uchar *b,
                            __global const char *substitution, int m, int n, int gap_open,
                            int gap_extend, int diagonal, int first_row, int side) {
    int tile_row = first_row + get_group_id(0);
    int top = tile_row * side, left = (diagonal - tile_row) * side;
    int bottom = min(m, top + side), right = min(n, left + side);
    column_edge border = {0, NO_GAP};
    for (int j = left; top == 0 && j < right; j++) column_edges[j] = border;

    for (int i = top; i < bottom; i++) {
        __global const char *scores = substitution + a[i] * LETTERS;
        row_edge edge = {0, NO_GAP, 0, 0};
        if (left > 0) edge = row_edges[i];
        int best = left > 0 ? row_scores[i] : 0;
        for (int j = left; j < right; j++) {
            int paired = edge.h_above + SCALE * scores[b[j]];
            edge.h_above = column_edges[j].h;
            int e_opened = edge.h - gap_open, f_opened = edge.h_above - gap_open;
            int e = edge.e = max(e_opened, edge.e - gap_extend);
            int f = column_edges[j].f = max(f_opened, column_edges[j].f - gap_extend);
            int h = column_edges[j].h = edge.h = max(max(max(0, paired), f), e);

            // Arithmetic, since these choices are too irregular for branches.
            int source = (h != 0) * (FROM_PAIR + (h != paired) * (1 + (h != e)));
            int extended = E_EXTENDED * (e > e_opened) + F_EXTENDED * (f > f_opened);
            moves[(size_t)i * n + j] = source + extended;
            if (h > best) {
                best = h;
                edge.best_column = j;
            }
        }
        row_edges[i] = edge;
        row_scores[i] = best;
    }
}
