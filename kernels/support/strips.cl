// Sweeps an alignment's matrix in one launch, as a pipeline of strips. It follows warps.cl.
//
// A work-group is one warp, and takes a strip of 32 * ROWS rows from left to right. A lane keeps its
// ROWS rows in registers and advances COLUMNS columns a step, one step behind the lane above, whose
// last row it gets by a shuffle. More ROWS (2 or 4) mean fewer strips, but longer steps.
//
// A strip's last row goes to the next strip through `edges`, which start as UNSET, so that each word
// is its own signal. Strips are handed out by ticket: the one waited for has always started.
//
// Outside the matrix the letter is PADDING, whose pairs score so low that they change nothing. So
// lanes that have not reached the first column, or are past the last, need no branch.

#define COLUMNS 4
#define BATCH 32  // columns that a strip fetches at a time, one to a lane
#define RING 256  // columns whose letters are at hand: those of all lanes, and the next batch
#define PADDING LETTERS
#define PADDING_SCORE (-(1 << 20))
#define UNSET INT_MIN
// Seconds of looking. After that a strip goes on without its edge, and verification fails.
#define MOST_LOOKS (1 << 25)

#define PER_LETTER (32 * ROWS)
#define PROFILE_SIZE ((LETTERS + 1) * PER_LETTER)
#define ALIGNED __attribute__((aligned(16)))

#if USE_PTX
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif

// `edges` has a word for each work-item, and the last of them is the ticket.
void clear_edges(__global int *edges, long ticket) {
    long item = get_global_id(0);
    if (item <= ticket) edges[item] = item < ticket ? UNSET : 0;
}

int take_strip(__global int *ticket, __local uint *room) {
    return from_lane(get_local_id(0) == 0 ? atomic_inc(ticket) : 0, 0, room);
}

// The scores of a lane's rows, from `top` on, against every letter: scale * score + offset.
void fill_profile(__local int *profile, __local int *ring, __global const char *substitution,
                  __global const uchar *a, int m, int top, int scale, int offset) {
    int lane = get_local_id(0);
    UNROLLED for (int row = 0; row < ROWS; row++) {
        __global const char *scores = substitution + a[min(top + row, m - 1)] * LETTERS;
        __local int *own = profile + lane * ROWS + row;
        UNROLLED for (int letter = 0; letter < LETTERS; letter++)
            own[letter * PER_LETTER] = scale * scores[letter] + offset;
        own[PADDING * PER_LETTER] = PADDING_SCORE;
    }
    for (int column = lane; column < RING; column += 32) ring[column] = PADDING * PER_LETTER;
}

// Four words, from a multiple of 16 bytes.
void read_four(int *values, __local const int *from) {
    int4 four = *(__local const int4 *)from;
    values[0] = four.x, values[1] = four.y, values[2] = four.z, values[3] = four.w;
}

// The scores of a lane's rows in one column. `ring` says where its letter's begin.
void read_scores(int *scores, __local const int *profile, int begin) {
    __local const int *own = profile + begin + (int)get_local_id(0) * ROWS;
#if ROWS == 4
    read_four(scores, own);
#else
    int2 two = *(__local const int2 *)own;
    scores[0] = two.x, scores[1] = two.y;
#endif
}

// Turns this lane's last row into that of the lane above. Lane 0 gets what is `entering` the strip.
void hand_down(int *values, __local const int *entering, __local uint *room) {
    int lane = get_local_id(0), first[COLUMNS];
    read_four(first, entering);
    UNROLLED for (int x = 0; x < COLUMNS; x++) {
        int theirs = from_lane(values[x], lane - 1, room);
        values[x] = lane ? theirs : first[x];
    }
}

int look(__global int *edge) {
#if USE_PTX
    int value;
    asm volatile("ld.volatile.global.s32 %0, [%1];" : "=r"(value) : "l"(edge));
    return value;
#else
    return atomic_or(edge, 0);
#endif
}

// Stores four words at a multiple of 16 bytes, with no branch that would end a run of steps.
void store_if(bool wanted, __global int *to, const int *words) {
#if USE_PTX
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0;"
                 "  @p st.global.v4.s32 [%1], {%2, %3, %4, %5}; }"
                 :: "r"((int)wanted), "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                    "r"(words[3]));
#else
    if (wanted) *(__global int4 *)to = (int4)(words[0], words[1], words[2], words[3]);
#endif
}

// Gives a step's last row to the next strip.
void publish_if(bool wanted, __global int *edge, const int *words) {
#if USE_PTX
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0;"
                 "  @p st.volatile.global.v4.s32 [%1], {%2, %3, %4, %5}; }"
                 :: "r"((int)wanted), "l"(edge), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                    "r"(words[3]));
#else
    for (int x = 0; wanted && x < COLUMNS; x++) atomic_xchg(edge + x, words[x]);
#endif
}

// A barrier for local memory, which costs a warp nothing.
void meet(void) {
#if USE_PTX
    asm volatile("bar.warp.sync -1;" ::: "memory");
#else
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
