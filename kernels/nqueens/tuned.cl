// The search of baseline.cl, which this follows, with a loop that all work-items go through alike.
//
// A step places one queen. It first saves the row on a stack if that has other choices, and last
// takes a row from the stack if the new one has none. So no step is spent on going back. The stack
// is in local memory, with the GROUP work-items' entries side by side. A work-item that has finished
// an opening takes the next from a queue; it looks after every BURST steps.
//
// Steps do not remember where the queens are. The few solutions that a rotation leaves as they are
// come from a search of their own.

// As in the baseline, but `taken` includes the columns off the board.
typedef struct __attribute__((aligned(16))) {
    uint taken, rising, falling, untried;
} row_state;

row_state after_queen(row_state row, uint queen) {
    row.taken += queen;
    row.rising = (row.rising + queen) << 1;
    row.falling = (row.falling + queen) >> 1;
    row.untried = ~(row.taken | row.rising | row.falling);
    return row;
}

// `tallies` has the number of openings, and then how many of them have been taken.
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void search_queue(__global uint *totals, __global int *tallies, __global const int *openings, int n,
                  int split) {
    __local row_state stacks[DEPTH * GROUP];
    int bottom = get_local_id(0), top = bottom, listed = tallies[0];
    // Under each stack lies a row that leads nowhere and is no solution, for idle steps.
    const row_state idle = {0x7fffffffu, 0x40000000u, 0, 0}, first = {~0u << n, 0, 0, 0};
    row_state row = stacks[bottom] = idle;
    ulong solutions = 0;
    while (true) {
        if (top == bottom) {
            int ticket = atomic_inc(tallies + 1);
            if (ticket >= listed) break;
            row = first;
            // The last queen of the opening is placed by a step, which may find it a solution.
            uint digits = openings[ticket];
            for (int placed = 1; placed < split; placed++, digits /= n)
                row = after_queen(row, 1u << digits % n);
            row.untried = 1u << digits;
            top += GROUP;
        }
        uint found = 0;
#pragma unroll
        for (int step = 0; step < BURST; step++) {
            uint others = row.untried & (row.untried - 1), queen = row.untried - others;
            row.untried = others;
#if GROUP == 1  // a CPU would mispredict the branches, so it always stores and loads
            stacks[top] = row;
            top += others != 0;
            row = after_queen(row, queen);
            found += row.taken == ~0u;
            stacks[top] = row;
            top -= !row.untried;
            row = stacks[top];
            if (top == bottom) break;
#else
            if (others) {
                stacks[top] = row;
                top += GROUP;
            }
            row = after_queen(row, queen);
            found += row.taken == ~0u;
            if (!row.untried) {
                top = max(top - GROUP, bottom);
                row = stacks[top];
            }
#endif
        }
        solutions += found;
    }
    if (solutions) {
        add_wide(totals, solutions);
        add_wide(totals + 2, solutions);
    }
}

// Whether a quarter turn fixes the solution that a half turn completes from these upper rows.
bool has_quarter_turn(const int *columns, int n) {
    for (int row = 0; row < n / 2; row++) {
        int column = columns[row];
        int turned = column < n / 2 ? columns[column] : n - 1 - columns[n - 1 - column];
        if (turned != n - 1 - row) return false;
    }
    return true;
}

// Adds the other rotations that fix a solution. Each queen of the upper half stands for its image
// under a half turn too, so it takes both lines at its distance from the centre, in each direction.
// Lines through the centre would hold both. A work-item's number gives its first `forced` columns.
__kernel void search_symmetric(__global uint *totals, int n, int forced, int candidates) {
    int digits = get_global_id(0), rows = n / 2, columns[MOST_ROWS / 2], last[MOST_ROWS / 2];
    if (digits >= candidates) return;
    if (n == 1) {
        add_wide(totals + 2, 3);
        return;
    }
    uint taken[MOST_ROWS / 2], rising[MOST_ROWS / 2], falling[MOST_ROWS / 2];
    taken[0] = rising[0] = falling[0] = 1;
    last[0] = digits % rows;  // the low half
    columns[0] = last[0] - 1;
    digits /= rows;
    ulong rotations = 0;
    for (int row = 0; row >= 0;) {
        int column = ++columns[row];
        if (column > last[row]) {
            row--;
            continue;
        }
        uint line = 1u << abs(2 * column - (n - 1)), up = 1u << abs(row + column - (n - 1));
        uint down = 1u << abs(row - column);
        if ((taken[row] & line) | (rising[row] & up) | (falling[row] & down)) continue;
        if (row == rows - 1) {
            rotations += has_quarter_turn(columns, n) ? 3 : 1;
            continue;
        }
        row++;
        taken[row] = taken[row - 1] | line;
        rising[row] = rising[row - 1] | up;
        falling[row] = falling[row - 1] | down;
        last[row] = row < forced ? digits % n : n - 1;
        columns[row] = row < forced ? last[row] - 1 : -1;
        digits /= n;
    }
    if (rotations) add_wide(totals + 2, rotations);
}
