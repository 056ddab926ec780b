// Smith-Waterman as a pipeline of strips: see support/strips.cl, which this follows, and baseline.cl
// for the recurrence.
//
// Scores are kept times 16, and each term of a maximum is tagged in the four bits below. The maximum
// then says which term won, with no comparison, and breaks ties as the baseline does.
//
// `moves` has a byte a cell, whose low bits are those tags. It is stored in bands of a lane's ROWS
// rows and `width` columns, column by column, so that a step's moves lie together.

#define UNIT 16
#define E_OPENED 1
#define F_OPENED 2
#define FROM_F 0
#define FROM_E 4
#define FROM_PAIR 8
#define FROM_NOWHERE 12
#define SOURCE 12
#define NO_GAP (-(1 << 29))
#define LOOK_AT 24  // the column of a batch at which the next one's edge is fetched
#define WINDOW 128  // the side of the square of moves that the traceback holds in local memory

__kernel void prepare(__global int *edges, long ticket) { clear_edges(edges, ticket); }

// An end is a score, a row and a column. Of equal scores, the earlier row is better.
int4 better(int4 end, int4 other) {
    if (other.x > end.x || (other.x == end.x && other.y < end.y)) return other;
    return end;
}

int4 best_of_warp(int4 end, __local uint *room) {
    for (int distance = 1; distance < 32; distance *= 2) {
        int4 other = end;
        other.x = from_lane(end.x, get_local_id(0) ^ distance, room);
        other.y = from_lane(end.y, get_local_id(0) ^ distance, room);
        other.z = from_lane(end.z, get_local_id(0) ^ distance, room);
        end = better(end, other);
    }
    return end;
}

int low_bytes(const int *four) {
#if USE_PTX
    int word;
    asm("{ .reg .b32 l, h; prmt.b32 l, %1, %2, 0x40; prmt.b32 h, %3, %4, 0x40;"
        "  prmt.b32 %0, l, h, 0x5410; }"
        : "=r"(word) : "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]));
    return word;
#else
    return as_int((uchar4)((uchar)four[0], (uchar)four[1], (uchar)four[2], (uchar)four[3]));
#endif
}

void store_moves_if(bool wanted, __global int *to, const int *tags) {
    int words[ROWS];
    UNROLLED for (int k = 0; k < ROWS; k++) words[k] = low_bytes(tags + 4 * k);
#if ROWS == 4
    store_if(wanted, to, words);
#else
    if (wanted) *(__global int2 *)to = (int2)(words[0], words[1]);
#endif
}

// `edges` has `width` words of H and as many of F for each strip, and `ends` gets its best end.
__kernel __attribute__((reqd_work_group_size(32, 1, 1)))
void fill_strips(__global uchar *moves, __global int *row_scores, __global int4 *ends,
                 __global int *edges, long ticket, __global const uchar *a, __global const uchar *b,
                 __global const char *substitution, int m, int n, int width, int gap_open,
                 int gap_extend) {
    __local int profile[PROFILE_SIZE] ALIGNED;
    __local int ring[RING] ALIGNED;
    __local int entering[2 * BATCH] ALIGNED;
    __local uint room[ROOM_FOR(32)];
    int lane = get_local_id(0), strip = take_strip(edges + ticket, room);
    int top = (strip * 32 + lane) * ROWS;
    fill_profile(profile, ring, substitution, a, m, top, SCALE * UNIT, FROM_PAIR);

    __global int *arriving = edges + 2 * (strip - 1L) * width + lane;
    // These two stay at this lane's first column of the batch.
    __global int *leaving = edges + 2L * strip * width - lane * COLUMNS;
    __global uchar *band = moves + (long)top * width - lane * COLUMNS * ROWS;
    uint stored = top < m ? width : 0, published = lane == 31 ? width : 0;
    int open_e = FROM_E + E_OPENED - UNIT * gap_open, open_f = FROM_F + F_OPENED - UNIT * gap_open;
    int extend = -UNIT * gap_extend;
    int left[ROWS] = {0}, left_e[ROWS], above[COLUMNS] = {0}, above_f[COLUMNS], corner = 0;
    // A row's best score is tagged with how many columns of its step come after it.
    int best[ROWS] = {0}, best_step[ROWS] = {0};
    UNROLLED for (int y = 0; y < ROWS; y++) left_e[y] = NO_GAP;
    UNROLLED for (int x = 0; x < COLUMNS; x++) above_f[x] = NO_GAP;
    int letter = lane < n ? b[lane] : PADDING, looks = 0;
    int seen = strip ? UNSET : 0, seen_f = strip ? UNSET : NO_GAP;

    for (int first = 0; first < width + 31 * COLUMNS; first += BATCH) {
        while ((seen == UNSET || seen_f == UNSET) && ++looks < MOST_LOOKS)
            seen = look(arriving + first), seen_f = look(arriving + width + first);
        meet();
        entering[lane] = seen;
        entering[BATCH + lane] = seen_f;
        ring[(first + lane) % RING] = letter * PER_LETTER;
        meet();
        int next = first + BATCH;
        letter = next + lane < n ? b[next + lane] : PADDING;

#if USE_PTX
#pragma unroll 4  // a whole batch would overflow the instruction cache
#endif
        for (int step = 0; step < BATCH; step += COLUMNS) {
            if (step == LOOK_AT) {
                seen = strip && next < width ? look(arriving + next) : 0;
                seen_f = strip && next < width ? look(arriving + width + next) : NO_GAP;
            }
            int column = first + step - lane * COLUMNS;
            int begins[COLUMNS], tags[COLUMNS * ROWS], most[ROWS] = {0};
            read_four(begins, ring + (column & (RING - 1)));
            hand_down(above, entering + step, room);
            hand_down(above_f, entering + BATCH + step, room);
            UNROLLED for (int x = 0; x < COLUMNS; x++) {
                int scores[ROWS], diagonal = corner, h = corner = above[x], f = above_f[x];
                read_scores(scores, profile, begins[x]);
                UNROLLED for (int y = 0; y < ROWS; y++) {
                    int e = max(left[y] + open_e, left_e[y] + extend);
                    f = max(h + open_f, f + extend);
                    h = max(max(max(diagonal + scores[y], FROM_NOWHERE), e), f);
                    tags[x * ROWS + y] = bitselect(e + f, h, SOURCE);
                    diagonal = left[y];
                    left[y] = h &= -UNIT;
                    left_e[y] = e & ~E_OPENED;
                    f &= ~F_OPENED;
                    most[y] = x ? max(most[y], h + COLUMNS - 1 - x) : h + COLUMNS - 1;
                }
                above[x] = h;
                above_f[x] = f;
            }
            publish_if((uint)column < published, leaving + step, above);
            publish_if((uint)column < published, leaving + width + step, above_f);
            store_moves_if((uint)column < stored, (__global int *)(band + step * ROWS), tags);
            UNROLLED for (int y = 0; y < ROWS; y++) {
                bool is_better = most[y] > (best[y] | (UNIT - 1));
                best[y] = is_better ? most[y] : best[y];
                best_step[y] = is_better ? column : best_step[y];
            }
        }
        leaving += BATCH, band += BATCH * ROWS;
    }

    int4 end = (int4)(0, -1, -1, 0);
    UNROLLED for (int y = 0; y < ROWS; y++) {
        if (top + y >= m) continue;
        int score = best[y] / UNIT, column = best_step[y] + COLUMNS - 1 - best[y] % UNIT;
        row_scores[top + y] = score;
        end = better(end, (int4)(score, top + y, column, 0));
    }
    end = best_of_warp(end, room);
    if (lane == 0) ends[strip] = end;
}

// One warp walks back from the best end, with the outputs of the baseline's `trace_back`. Its lanes
// look along the diagonal, row or column at once, so that a turn takes a whole run of pairs or a gap.
__kernel __attribute__((reqd_work_group_size(32, 1, 1)))
void trace_runs(__global uchar *path, __global int *summary, __global const uchar *moves,
                __global const int4 *ends, __global const uchar *a, __global const uchar *b,
                int strips, int width) {
    __local uchar window[WINDOW * WINDOW] ALIGNED;
    __local uchar of_a[WINDOW], of_b[WINDOW];
    __local uint room[ROOM_FOR(32)];
    int lane = get_local_id(0);
    int4 end = (int4)(0, -1, -1, 0);
    for (int strip = lane; strip < strips; strip += 32) end = better(end, ends[strip]);
    end = best_of_warp(end, room);

    // The cell that comes next, and what is being followed from there.
    int i = end.y, j = end.z, source = FROM_PAIR, steps = 0;
    while (i >= 0 && j >= 0 && source != FROM_NOWHERE) {
        int top = max(0, (i | (ROWS - 1)) + 1 - WINDOW), left = max(0, (j | 15) + 1 - WINDOW);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int k = 0; k < WINDOW * WINDOW / 16; k += 32) {
            int byte = 16 * (k + lane), y = byte / (WINDOW * ROWS) * ROWS;
            long band = (long)min(top + y, i & -ROWS) * width;
            int within = min(left * ROWS + byte % (WINDOW * ROWS), width * ROWS - 16);
            *(__local int4 *)(window + byte) = *(__global const int4 *)(moves + band + within);
        }
        UNROLLED for (int k = 0; k < WINDOW; k += 32) {
            of_a[k + lane] = a[min(top + k + lane, i)];
            of_b[k + lane] = b[min(left + k + lane, j)];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        while (i >= top && j >= left && source != FROM_NOWHERE) {
            int up = source != FROM_E, back = source != FROM_F;
            int y = i - top - up * lane, x = j - left - back * lane;
            bool is_seen = (y | x) >= 0 && lane < 31;
            y = max(y, 0), x = max(x, 0);
            int move = window[(y & -ROWS) * WINDOW + x * ROWS + (y & (ROWS - 1))];
            int letter_a = of_a[y], letter_b = of_b[x];
            // A gap takes in the cell that opened it; pairs stop before a cell that is not one.
            int after_gap = move & (up ? F_OPENED : E_OPENED) ? FROM_PAIR : source;
            int next = !is_seen ? source : up & back ? move & SOURCE : after_gap;
            int length = lane + (is_seen && !(up & back));
            uint stops = ballot(!is_seen || next != source, room);
            int run = from_lane(length * UNIT + next, popcount(~stops & (stops - 1)), room);
            source = run & SOURCE;
            run >>= 4;
            if (lane < run) {
                path[2 * (steps + lane)] = up ? letter_a : LETTERS;
                path[2 * (steps + lane) + 1] = back ? letter_b : LETTERS;
            }
            i -= up * run, j -= back * run, steps += run;
        }
    }
    if (lane == 0) {
        summary[0] = end.x, summary[1] = i + 1, summary[2] = j + 1;
        summary[3] = end.y + 1, summary[4] = end.z + 1, summary[5] = steps;
    }
}
