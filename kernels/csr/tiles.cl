// y = A x in tiles of equal work, however the entries are shared among the rows.
//
// A walk through the matrix takes a step to open each row and a step for each entry, so row r opens
// at step r + offsets[r] (a merge path). A tile is STEPS steps of it, and belongs to a group of
// GROUP_SIZE work-items. They read its entries side by side, DEPTH each, so that many loads of x are
// under way at once, and leave the products in local memory. Then teams add up a row each. A row
// that crosses the end of a tile is cleared beforehand, and its pieces are added atomically.
//
//   first_rows   (tiles + 1): the first row that opens in each tile or after it

#define WARP 32
#define SLOTS (GROUP_SIZE * DEPTH)
// Keeps rows of equal length from starting in the same bank.
#define PADDED(slot) ((slot) + (slot) / WARP)

// A work-item for every ROWS_PER_CUTTER of the rows + 1 offsets.
__kernel void cut_tiles(__global const int *offsets, __global int *first_rows, __global float *y,
                        uint rows) {
    uint first = get_global_id(0) * ROWS_PER_CUTTER, opens_in[ROWS_PER_CUTTER];
    if (first > rows) return;
    uint tile = first == 0 ? 0 : (first - 1 + offsets[first - 1]) / STEPS + 1;
#pragma unroll
    for (int k = 0; k < ROWS_PER_CUTTER; k++) {
        uint row = min(first + k, rows);
        opens_in[k] = (row + offsets[row]) / STEPS;
    }
#pragma unroll
    for (int k = 0; k < ROWS_PER_CUTTER; k++) {
        uint row = first + k;
        if (row > 0 && tile <= opens_in[k]) y[row - 1] = 0.0f;
        for (; tile <= opens_in[k]; tile++) first_rows[tile] = row;
        if (row == rows) first_rows[tile] = rows;
    }
}

void add_atomically(__global float *at, float value) {
#if USE_PTX
    asm volatile("red.global.add.f32 [%0], %1;" : : "l"(at), "f"(value) : "memory");
#else
    uint expected, found = 0;
    do {
        expected = found;
        found = atomic_cmpxchg((__global uint *)at, expected, as_uint(as_float(expected) + value));
    } while (found != expected);
#endif
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void multiply_tiles(__global const int *restrict offsets, __global const int *restrict columns,
                    __global const float *restrict values, __global const float *restrict x,
                    __global const int *restrict first_rows, __global float *y, uint entries) {
    __local float products[PADDED(SLOTS)];
    __local uint room[ROOM_FOR(GROUP_SIZE)];
    uint item = get_local_id(0), tile = get_group_id(0);
    int first_row = first_rows[tile], end_row = first_rows[tile + 1];
    uint first = tile * STEPS - first_row, end = min((tile + 1) * STEPS - end_row, entries);
    // Slot 0 is the start of a cache line, for which STEPS leaves room.
    uint origin = first / WARP * WARP;

    int column[DEPTH];
    float value[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
        uint entry = origin + k * GROUP_SIZE + item;
        bool is_inside = entry >= first && entry < end;
        column[k] = is_inside ? int_once(columns + entry) : -1;
        value[k] = is_inside ? float_once(values + entry) : 0.0f;
    }
#pragma unroll
    for (int k = 0; k < DEPTH; k++) value[k] *= column[k] >= 0 ? x[column[k]] : 0.0f;
#pragma unroll
    for (int k = 0; k < DEPTH; k++) products[PADDED(k * GROUP_SIZE + item)] = value[k];
    barrier(CLK_LOCAL_MEM_FENCE);

    // Piece 0 is the rest of the row that was open before this tile. Teams are as large as they can
    // be for every piece to have its own.
    int pieces = end_row - first_row + 1;
    int halvings = 31 - clz(clamp(GROUP_SIZE / pieces, 1, WARP)), team = 1 << halvings;
    int member = item & (team - 1);
    for (int done = 0; done < pieces; done += GROUP_SIZE >> halvings) {
        int piece = done + (item >> halvings), row = first_row - 1 + piece;
        bool is_row = piece < pieces && row >= 0;
        uint from = is_row ? max((uint)offsets[row], first) : end;
        uint row_end = is_row ? offsets[row + 1] : end, to = min(row_end, end);
        float sum = 0.0f;
        for (uint slot = from - origin + member; slot < to - origin; slot += team)
            sum += products[PADDED(slot)];
        for (int gap = 1; gap < team; gap *= 2) sum += float_from_lane(sum, item ^ gap, room);
        if (is_row && member == 0) {
            if (piece > 0 && row_end <= end) y[row] = sum;
            else if (from < to) add_atomically(y + row, sum);
        }
    }
}
