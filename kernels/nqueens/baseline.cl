// Counts the ways to put n queens on an n x n board, none attacking another, by backtracking.
//
// A row is a word with a bit for each column. `list_openings` lists the legal placements in the first
// `split` rows, and `search` gives each of them a work-item, which finishes it depth first. More
// split rows give more work-items with less to do, which evens out their loads.
//
// Only one of each two mirror images is searched: the one whose first queen off the middle column
// is in the low half. Unique solutions follow from Burnside's lemma: their number is the mean, over
// the eight symmetries of the board, of the solutions that each leaves as they are. No reflection
// does that on a board above 1 x 1, so it is enough to try the rotations.

#define MOST_ROWS 32

// An opening is a number whose digits in base n are its queens' columns, the first row's lowest.
__kernel void list_openings(__global int *openings, __global int *listed, int n, int split,
                            int candidates) {
    // The first digit runs over half the columns only.
    int index = get_global_id(0), firsts = (n + 1) / 2;
    if (index >= candidates) return;
    int opening = index % firsts + index / firsts * n;
    int first = opening % n, second = opening / n % n;
    if (2 * first == n - 1 && second > first) return;

    uint taken = 0, rising = 0, falling = 0;
    for (int row = 0, digits = opening; row < split; row++, digits /= n) {
        uint queen = 1u << digits % n;
        if (queen & (taken | rising | falling)) return;
        taken |= queen;
        rising = (rising | queen) << 1;
        falling = (falling | queen) >> 1;
    }
    openings[atomic_inc(listed)] = opening;
}

// How many of the four rotations leave a solution as it is. queens[row] has one bit.
int rotations_that_fix(const uint *queens, int n) {
    bool by_quarter = true;
    for (int row = 0; row < n; row++) {
        int column = 31 - clz(queens[row]);
        if (queens[n - 1 - row] != 1u << (n - 1 - column)) return 1;
        by_quarter = by_quarter && queens[column] == 1u << (n - 1 - row);
    }
    return by_quarter ? 4 : 2;
}

// A 64-bit sum in two words, the low one first, since 64-bit atomics are optional.
void add_wide(__global uint *total, ulong amount) {
    uint low = (uint)amount, before = atomic_add(total, low);
    uint high = (uint)(amount >> 32) + (before + low < before);
    if (high) atomic_add(total + 1, high);
}

// `totals` gets two wide sums over the searched half: solutions, and rotations that fix them.
__kernel void search(__global uint *totals, __global const int *openings, int listed, int n,
                     int split) {
    if (get_global_id(0) >= listed) return;
    // For each row: the columns attacked from above in three directions, and those left to try.
    uint taken[MOST_ROWS], rising[MOST_ROWS], falling[MOST_ROWS], untried[MOST_ROWS];
    uint queens[MOST_ROWS], board = (1u << n) - 1;
    int digits = openings[get_global_id(0)];
    ulong solutions = 0, rotations = 0;

    taken[0] = rising[0] = falling[0] = 0;
    untried[0] = 1u << digits % n;
    for (int row = 0; row >= 0;) {
        uint choices = untried[row];
        if (!choices) {
            row--;
            continue;
        }
        uint queen = choices & (0u - choices);
        queens[row] = queen;
        untried[row] = choices ^ queen;
        if (row == n - 1) {
            solutions++;
            rotations += rotations_that_fix(queens, n);
            continue;
        }
        row++;
        taken[row] = taken[row - 1] | queen;
        rising[row] = (rising[row - 1] | queen) << 1;
        falling[row] = (falling[row - 1] | queen) >> 1;
        if (row < split) {  // the opening leaves one choice
            digits /= n;
            untried[row] = 1u << digits % n;
        } else {
            untried[row] = board & ~(taken[row] | rising[row] | falling[row]);
        }
    }
    add_wide(totals, solutions);
    add_wide(totals + 2, rotations);
}
