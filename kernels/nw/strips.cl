// Needleman-Wunsch as a pipeline of strips: see support/strips.cl, which this follows.
//
// Registers hold G[i][j] = H[i][j] + gap * (i + j), for which gaps are free and the border is 0:
//
//   G[i][j] = max(G[i-1][j-1] + score + 2 gap, G[i-1][j], G[i][j-1])
//
// H is stored 16 bytes at a time. For that, a row of `matrix` has MARGIN words before column 1 and
// `pitch` in all, and the rows are padded to a lane's ROWS.

// A work-item for each word of `edges`, and at least for each row and column.
__kernel void prepare(__global int *matrix, __global int *edges, long ticket, int m, int n,
                      int pitch, int gap) {
    clear_edges(edges, ticket);
    long item = get_global_id(0);
    if (item <= n) matrix[MARGIN - 1 + item] = -gap * (int)item;
    if (item > 0 && item <= m) matrix[item * pitch + MARGIN - 1] = -gap * (int)item;
}

// `edges` has `width` words for each strip.
__kernel __attribute__((reqd_work_group_size(32, 1, 1)))
void fill_strips(__global int *matrix, __global int *edges, long ticket, __global const uchar *a,
                 __global const uchar *b, __global const char *substitution, int m, int n,
                 int pitch, int width, int gap) {
    __local int profile[PROFILE_SIZE] ALIGNED;
    __local int ring[RING] ALIGNED;
    __local int entering[BATCH] ALIGNED;
    __local uint room[ROOM_FOR(32)];
    int lane = get_local_id(0), strip = take_strip(edges + ticket, room);
    int top = (strip * 32 + lane) * ROWS;
    fill_profile(profile, ring, substitution, a, m, top, 1, 2 * gap);

    __global int *arriving = edges + (strip - 1L) * width + lane;
    // These two stay at this lane's first column of the batch.
    __global int *leaving = edges + (long)strip * width - lane * COLUMNS;
    __global int *cells = matrix + (top + 1L) * pitch + MARGIN - lane * COLUMNS;
    uint stored = top < m ? n : 0, published = lane == 31 ? width : 0;
    int left[ROWS] = {0}, above[COLUMNS] = {0}, corner = 0;
    int letter = lane < n ? b[lane] : PADDING, seen = strip ? UNSET : 0, looks = 0;

    for (int first = 0; first < width + 31 * COLUMNS; first += BATCH) {
        barrier(CLK_LOCAL_MEM_FENCE);
        entering[lane] = await(arriving + first, seen, &looks);
        ring[(first + lane) % RING] = letter * PER_LETTER;
        barrier(CLK_LOCAL_MEM_FENCE);
        int next = first + BATCH;
        letter = next + lane < n ? b[next + lane] : PADDING;
        seen = strip && next < width ? look(arriving + next) : 0;

        UNROLLED for (int step = 0; step < BATCH; step += COLUMNS) {
            int column = first + step - lane * COLUMNS, begins[COLUMNS], h[ROWS][COLUMNS];
            read_step(begins, ring + (column & (RING - 1)));
            hand_down(above, entering + step, room);
            UNROLLED for (int x = 0; x < COLUMNS; x++) {
                int scores[ROWS], diagonal = corner, g = corner = above[x];
                read_scores(scores, profile, begins[x]);
                UNROLLED for (int y = 0; y < ROWS; y++) {
                    g = max(max(diagonal + scores[y], left[y]), g);
                    diagonal = left[y];
                    left[y] = g;
                    h[y][x] = g - gap * (top + column + 2 + x + y);
                }
                above[x] = g;
            }
            publish_if((uint)column < published, leaving + step, above);
            UNROLLED for (int y = 0; y < ROWS; y++)
                UNROLLED for (int x = 0; x < COLUMNS; x += 4)
                    store_if((uint)column < stored, cells + (long)y * pitch + step + x, h[y][x],
                             h[y][x + 1], h[y][x + 2], h[y][x + 3]);
        }
        leaving += BATCH, cells += BATCH;
    }
}
