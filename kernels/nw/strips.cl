// Needleman-Wunsch as a pipeline of strips: see support/strips.cl, which this follows.
//
// Registers hold G[i][j] = H[i][j] + gap * (i + j), for which gaps are free and the border is 0:
//
//   G[i][j] = max(G[i-1][j-1] + score + 2 gap, G[i-1][j], G[i][j-1])
//
// A lane's own stores would each fill half a sector. So it collects H in local memory, and when it
// has a line of BATCH columns, eight lanes store that. Four lanes finish a line in each step. A row
// of `matrix` has MARGIN words before column 1, which aligns the lines, and `pitch` in all.

#define LOOK_AT 24  // the column of a batch at which the next one's edge is fetched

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
    __local int lines[ROWS][32][BATCH] ALIGNED;
    __local int entering[BATCH] ALIGNED;
    __local uint room[ROOM_FOR(32)];
    int lane = get_local_id(0), strip = take_strip(edges + ticket, room);
    int top = (strip * 32 + lane) * ROWS;
    fill_profile(profile, ring, substitution, a, m, top, 1, 2 * gap);

    __global int *arriving = edges + (strip - 1L) * width + lane;
    __global int *leaving = edges + (long)strip * width - lane * COLUMNS;
    uint published = lane == 31 ? width : 0;
    // This lane stores one piece of the lines of eight lanes, of which `owners` is the first.
    int owners = lane / 8 * 8, piece = lane % 8 * COLUMNS, owners_top = top - lane % 8 * ROWS;
    __global int *cells = matrix + (owners_top + 1L) * pitch + MARGIN + piece;
    int left[ROWS] = {0}, above[COLUMNS] = {0}, corner = 0;
    int letter = lane < n ? b[lane] : PADDING, seen = strip ? UNSET : 0, looks = 0;

    for (int first = 0; first < width + 32 * COLUMNS; first += BATCH, leaving += BATCH) {
        while (seen == UNSET && ++looks < MOST_LOOKS) seen = look(arriving + first);
        meet();
        entering[lane] = seen;
        ring[(first + lane) % RING] = letter * PER_LETTER;
        meet();
        int next = first + BATCH, begins[BATCH], line = first - BATCH - owners * COLUMNS;
        letter = next + lane < n ? b[next + lane] : PADDING;
        UNROLLED for (int step = 0; step < BATCH; step += COLUMNS)
            read_four(begins + step, ring + ((first + step - lane * COLUMNS) & (RING - 1)));

        UNROLLED for (int step = 0; step < BATCH; step += COLUMNS) {
            if (step == LOOK_AT) seen = strip && next < width ? look(arriving + next) : 0;
            int column = first + step - lane * COLUMNS, h[ROWS][COLUMNS], done[ROWS][COLUMNS];
            hand_down(above, entering + step, room);
            UNROLLED for (int x = 0; x < COLUMNS; x++) {
                int scores[ROWS], diagonal = corner, g = corner = above[x];
                read_scores(scores, profile, begins[step + x]);
                UNROLLED for (int y = 0; y < ROWS; y++) {
                    g = max(max(diagonal + scores[y], left[y]), g);
                    diagonal = left[y];
                    left[y] = g;
                    h[y][x] = g - gap * (top + column + 2 + x + y);
                }
                above[x] = g;
            }
            publish_if((uint)column < published, leaving + step, above);

            int owner = step / COLUMNS;
            bool is_inside = (uint)line < (uint)width && owners_top + owner * ROWS < m;
            UNROLLED for (int y = 0; y < ROWS; y++) {
                read_four(done[y], &lines[y][owners + owner][piece]);
                store_if(is_inside, cells + (line + (owner * ROWS + y) * pitch), done[y]);
            }
            meet();
            UNROLLED for (int y = 0; y < ROWS; y++)
                *(__local int4 *)&lines[y][lane][column & (BATCH - 1)] =
                    (int4)(h[y][0], h[y][1], h[y][2], h[y][3]);
            meet();
        }
    }
}
