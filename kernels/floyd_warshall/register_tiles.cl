// The tuned variant for GPUs: a work-group for each tile, and many cells in each work-item's
// registers, so that a value read from local memory serves 4 or 8 updates.
//
// A group is SIDE x SIDE. A work-item owns QUADS x QUADS squares of 4 x 4 cells, SIDE squares
// apart. A larger BLOCK moves fewer bytes for each update, but gives fewer groups.
//
// DEPTH pivots are staged at a time, in two halves of local memory by turns, and the next are
// fetched meanwhile. Once the pivot tile is closed, the cross is a plain min-plus product too.
//
// Closing a pivot tile is work for one group, and would leave the rest of the device idle. So the
// bulk starts with the next round's pivot tile, and that group goes on to close it.

typedef DIST4 quad;

#define ROWS (4 * QUADS)
#define SIDE (BLOCK / ROWS)
#define ITEMS (SIDE * SIDE)
#define GROUP __attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
#define UNROLLED _Pragma("unroll")
#define EACH_CELL UNROLLED for (int r = 0; r < ROWS; r++) UNROLLED for (int q = 0; q < QUADS; q++)
#define QUAD_AT(tile, row, index) ((__global quad *)((tile) + (size_t)(row) * n))[index]
#define OWN(tile) QUAD_AT(tile, 4 * (y + r / 4 * SIDE) + r % 4, x + q * SIDE)

// A staged pivot is its column and then its row. A spare quad spreads the columns over the banks.
#define LINE (BLOCK / 4)
#define PITCH (2 * LINE + 1)
#define STAGE (DEPTH * PITCH)
#define FETCHES ((DEPTH * LINE + ITEMS - 1) / ITEMS)
#define EACH_FETCH                                                 \
    UNROLLED for (uint f = 0, i = item; f < FETCHES; f++, i += ITEMS) \
        if (DEPTH * LINE % ITEMS == 0 || i < DEPTH * LINE)

dist lane(quad cells, int i) { return i == 0 ? cells.x : i == 1 ? cells.y : i == 2 ? cells.z : cells.w; }

// Let this work-item's paths pass through one staged pivot.
void relax(quad best[ROWS][QUADS], __local const quad *pivot, int x, int y) {
    quad to[QUADS], from[QUADS];
    UNROLLED for (int q = 0; q < QUADS; q++) {
        to[q] = pivot[y + q * SIDE];
        from[q] = pivot[LINE + x + q * SIDE];
    }
    EACH_CELL best[r][q] = min(best[r][q], lane(to[r / 4], r % 4) + from[q]);
}

// The same for two pivots. Hopper adds and takes a minimum in one instruction, or a minimum of
// three, on a unit of half rate. Its multiplier is another unit, so with SPLIT_ADDS every other row
// adds there, by multiplying with a 1 that the compiler cannot see.
void relax_twice(quad best[ROWS][QUADS], __local const quad *pivots, int x, int y) {
    dist one = get_num_groups(2);
    quad to[2][QUADS], from[2][QUADS];
    UNROLLED for (int k = 0; k < 2; k++) UNROLLED for (int q = 0; q < QUADS; q++) {
        to[k][q] = pivots[k * PITCH + y + q * SIDE];
        from[k][q] = pivots[k * PITCH + LINE + x + q * SIDE];
    }
    EACH_CELL {
        dist first = lane(to[0][r / 4], r % 4), second = lane(to[1][r / 4], r % 4);
        dist factor = SPLIT_ADDS && r % 2 == 0 ? one : 1;
        best[r][q] = min(min(best[r][q], from[0][q] * factor + first), from[1][q] * factor + second);
    }
}

// Floyd-Warshall within a tile. Unrolling lets the compiler see which registers hold the pivot.
void close_tile(quad best[ROWS][QUADS], __local quad *staged, int x, int y) {
    UNROLLED for (int square = 0; square < QUADS; square++)
        for (int owner = 0; owner < SIDE; owner++)
            UNROLLED for (int k = 0; k < 4; k++) {
                __local quad *pivot = staged + k % 2 * PITCH;
                UNROLLED for (int q = 0; q < QUADS; q++) {
                    if (x == owner)
                        pivot[y + q * SIDE] =
                            (quad)(lane(best[4 * q][square], k), lane(best[4 * q + 1][square], k),
                                   lane(best[4 * q + 2][square], k), lane(best[4 * q + 3][square], k));
                    if (y == owner) pivot[LINE + x + q * SIDE] = best[4 * square + k][q];
                }
                barrier(CLK_LOCAL_MEM_FENCE);
                relax(best, pivot, x, y);
            }
}

void min_plus(quad best[ROWS][QUADS], __global dist *to_pivot, __global dist *from_pivot, int n,
              __local quad *staged, int x, int y) {
    uint item = get_local_id(1) * SIDE + get_local_id(0);
    quad to[FETCHES], from[FETCHES];
#define FETCH(first)                                                      \
    EACH_FETCH {                                                          \
        to[f] = QUAD_AT(to_pivot + (first), i / (DEPTH / 4), i % (DEPTH / 4)); \
        from[f] = QUAD_AT(from_pivot, (first) + i / LINE, i % LINE);      \
    }
    FETCH(0)
#pragma unroll 1
    for (int next = DEPTH, turn = 0; next <= BLOCK; next += DEPTH, turn ^= STAGE) {
        __local quad *pivots = staged + turn;
        EACH_FETCH {
            UNROLLED for (int k = 0; k < 4; k++)
                ((__local dist *)(pivots + (i % (DEPTH / 4) * 4 + k) * PITCH))[i / (DEPTH / 4)] =
                    lane(to[f], k);
            pivots[i / LINE * PITCH + LINE + i % LINE] = from[f];
        }
        // The global fence orders the fetches before the cross overwrites its own operand.
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (next < BLOCK) FETCH(next)
        UNROLLED for (int k = 0; k < DEPTH; k += 2) relax_twice(best, pivots + k * PITCH, x, y);
    }
}

__kernel GROUP void diagonal(__global dist *d, int n, int pivot) {
    __local quad staged[2 * PITCH];
    int x = get_local_id(0), y = get_local_id(1);
    quad best[ROWS][QUADS];
    EACH_CELL best[r][q] = OWN(TILE(d, n, pivot, pivot));
    close_tile(best, staged, x, y);
    EACH_CELL OWN(TILE(d, n, pivot, pivot)) = best[r][q];
}

void update(__global dist *d, int n, int pivot, int2 position, bool closes, __local quad *staged) {
    int x = get_local_id(0), y = get_local_id(1);
    __global dist *tile = TILE(d, n, position.x, position.y);
    quad best[ROWS][QUADS];
    // The tile's own cells join at the end, so that the work need not wait for them.
    EACH_CELL best[r][q] = (quad)((dist)-1);
#if defined(__CUDACC__) || defined(__NV_CL_C_VERSION)  // only a hint, so a simulator may skip it
    if (x % 8 == 0) EACH_CELL asm volatile("prefetch.global.L2 [%0];" ::"l"(&OWN(tile)));
#endif
    min_plus(best, TILE(d, n, position.x, pivot), TILE(d, n, pivot, position.y), n, staged, x, y);
    EACH_CELL best[r][q] = min(best[r][q], OWN(tile));
    if (closes) {
        barrier(CLK_LOCAL_MEM_FENCE);
        close_tile(best, staged, x, y);
    }
    EACH_CELL OWN(tile) = best[r][q];
}

__kernel GROUP void cross_phase(__global dist *d, int n, int pivot) {
    __local quad staged[2 * STAGE];
    update(d, n, pivot, cross_tile(pivot), false, staged);
}

// The index-th tile after the pivot, going round.
int after(int pivot, int index, int tiles) {
    int tile = pivot + 1 + index;
    return tile < tiles ? tile : tile - tiles;
}

__kernel GROUP void bulk(__global dist *d, int n, int pivot) {
    __local quad staged[2 * STAGE];
    int row = after(pivot, get_group_id(1), n / BLOCK);
    int column = after(pivot, get_group_id(0), n / BLOCK);
    update(d, n, pivot, (int2)(row, column), row == pivot + 1 && column == row, staged);
}
